"""A process that trains one batch of a study's runs after another, and tells how they go."""

import os
import threading
import time
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tenon.errors import TenonError, TenonWarning
from tenon.processes import Child
from tenon.studies.design import Trial

if TYPE_CHECKING:
    from tenon.agent import Agent

Prepare = Callable[[dict[str, Any]], tuple["Agent", int]]
"""From a config, to an agent and the steps that it has left. It must be importable."""

_SECONDS_TO_SAVE = 120.0
_SECONDS_BETWEEN_EVENTS = 1.0


class Batch(NamedTuple):
    """Several runs are mapped in one program."""

    prepare: Prepare
    trials: list[Trial]
    folder: Path


class Event(NamedTuple):
    trial: str
    kind: Literal["steps", "warning", "score", "error", "lost"]
    """A run is lost when its machine is, through no fault of its own."""
    value: Any


class Runner(ABC):
    @abstractmethod
    def start(self, batch: Batch) -> None: ...

    @abstractmethod
    def events(self) -> list[Event]:
        """What has happened since the last call. It doesn't wait."""

    @abstractmethod
    def hang_up(self) -> None:
        """Tells the runs to save and stop."""

    @abstractmethod
    def close(self) -> None: ...


class LocalRunner(Runner):
    """Its process lasts from batch to batch, and with it what has been compiled."""

    def __init__(self, threads: int, working_folder: Path) -> None:
        self._arguments = threads, working_folder
        self._child: Child | None = None
        self._open: set[str] = set()

    def start(self, batch: Batch) -> None:
        self._child = self._child or Child(_serve, *self._arguments)
        self._open = {trial.name for trial in batch.trials}
        with suppress(ConnectionError):
            self._child.connection.send(batch)

    def events(self) -> list[Event]:
        child, events = self._child, []
        assert child is not None
        is_gone = not child.is_alive
        try:
            while child.connection.poll():
                events.append(child.connection.recv())
        except (EOFError, ConnectionError):
            is_gone = True
        self._open -= {each.trial for each in events if each.kind in ("score", "error")}
        if is_gone:
            fault = f"Its process ended with {child.how_it_ended()}."
            events += [Event(name, "error", fault) for name in sorted(self._open)]
            self.close()
        return events

    def hang_up(self) -> None:
        if self._child is not None:
            self._child.connection.close()

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.stop(_SECONDS_TO_SAVE)


_TRIAL: ContextVar[str] = ContextVar("trial")


def _serve(connection: Any, threads: int, working_folder: Path) -> None:
    # XLA would take every core, and most of a GPU's memory, in each process.
    os.environ.setdefault("PJRT_NPROC", str(threads))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if working_folder.is_dir():
        os.chdir(working_folder)
    lock = threading.Lock()

    def tell(kind: Any, value: Any) -> None:
        with lock:
            connection.send(Event(_TRIAL.get(""), kind, value))

    warnings.simplefilter("always", TenonWarning)
    warnings.showwarning = lambda message, *_, **__: tell("warning", str(message))
    while True:
        batch = connection.recv()
        if len(batch.trials) == 1:
            _train(batch, batch.trials[0], nullcontext(), tell)
            continue
        from tenon.envs.jax_envs.mapping import Convoy
        from tenon.networks.devices import default_device

        convoy = Convoy(len(batch.trials), side_by_side=default_device().platform != "cpu")
        members = [
            threading.Thread(target=_train, args=(batch, trial, convoy.joined(), tell))
            for trial in batch.trials
        ]
        for member in members:
            member.start()
        for member in members:
            member.join()


def _score(agent: "Agent") -> float:
    """In a game, that of the agents who learn. With their opponents' it might always be zero."""
    result, seating = agent.evaluate(), agent._run.seating
    names = [name for seat in seating.learning for name in seat.place.agents]
    return fmean(result.by_agent.get(name, result).mean for name in names)


def _train(batch: Batch, trial: Trial, company: Any, tell: Callable[[str, Any], None]) -> None:
    """Once the study has hung up, `tell` raises, which makes the run save and stop."""
    due = 0.0

    def report(metrics: dict[str, float]) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_EVENTS
            tell("steps", metrics["steps"])

    _TRIAL.set(trial.name)
    ours = {
        "seed": trial.seed,
        "out": str(batch.folder / trial.name),
        "resume": True,
        "quiet": True,
    }
    try:
        with ExitStack() as stack:
            with company:
                agent, steps = batch.prepare(trial.variant.config | ours)
                stack.enter_context(agent).learn(steps, callback=report)
            outcome: tuple[str, Any] = "score", _score(agent)
    except TenonError as error:
        outcome = "error", str(error)
    except (Exception, SystemExit):
        outcome = "error", traceback.format_exc().rstrip()
    with suppress(ConnectionError):
        tell(*outcome)
