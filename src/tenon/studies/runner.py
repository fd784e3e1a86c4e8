"""A process that trains a study's runs one after another, and reports their progress."""

import math
import os
import time
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tenon.errors import TenonError, TenonWarning
from tenon.processes import Child
from tenon.studies.design import Trial
from tenon.training.score import Score

if TYPE_CHECKING:
    from tenon.agent import Agent

Prepare = Callable[[dict[str, Any]], tuple["Agent", dict[str, Any]]]
"""An importable function that turns a config into an agent and the arguments of its `learn`."""

_OF_THE_SCORE = ("evaluate_env", "evaluate_opponents")
_SECONDS_TO_SAVE = 120.0
_SECONDS_BETWEEN_EVENTS = 1.0


class Scoring(NamedTuple):
    episodes: int | None = None
    """By default, as many as an evaluation during training has."""
    seed: int = 0
    """The seed that chooses the episodes, which are the same for all runs."""
    at: int | None = None
    """The step at which the run pauses to be scored. By default it is scored at its end."""
    passed_over: int = 0
    """The number of episodes to skip first, if the environment walks through its own data."""


class Job(NamedTuple):
    prepare: Prepare
    trial: Trial
    folder: Path
    scoring: Scoring = Scoring()


class Event(NamedTuple):
    kind: Literal["steps", "warning", "score", "error", "lost", "of a run", "all ended"]
    """The event's type. "lost" means that the run's machine was lost.

    The last two come from runs that share a process. "of a run" carries a run's name and its event,
    and "all ended" says that all of those runs have ended.
    """
    value: Any

    @property
    def is_final(self) -> bool:
        return self.kind in ("score", "error", "lost", "all ended")


class Runner(ABC):
    @abstractmethod
    def start(self, job: Job) -> None: ...

    @abstractmethod
    def events(self) -> list[Event]:
        """Returns the events since the last call, without blocking."""

    @abstractmethod
    def hang_up(self) -> None:
        """Tells the run to save and stop."""

    @abstractmethod
    def close(self) -> None: ...


class LocalRunner(Runner):
    """A runner whose child process is reused across jobs, which keeps its compiled code."""

    def __init__(self, threads: int, working_folder: Path, work: Any = None) -> None:
        """Sets up the runner. `work` replaces `train` for jobs of another kind."""
        self._arguments = threads, working_folder, work or train
        self._child: Child | None = None

    def start(self, job: Any) -> None:
        self._child = self._child or Child(_serve, *self._arguments)
        with suppress(ConnectionError):
            self._child.connection.send(job)

    def events(self) -> list[Event]:
        child, events = self._child, []
        assert child is not None
        is_gone = not child.is_alive
        try:
            while child.connection.poll():
                events.append(child.connection.recv())
        except (EOFError, ConnectionError):
            is_gone = True
        if is_gone:
            if not any(each.is_final for each in events):
                events.append(Event("error", f"Its process ended with {child.how_it_ended()}."))
            self.close()
        return events

    def hang_up(self) -> None:
        if self._child is not None:
            self._child.connection.close()

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.stop(_SECONDS_TO_SAVE)


def _serve(connection: Any, threads: int, working_folder: Path, work: Any) -> None:
    # Otherwise XLA would use every core in each process.
    os.environ.setdefault("PJRT_NPROC", str(threads))
    if working_folder.is_dir():
        os.chdir(working_folder)
    warnings.simplefilter("always", TenonWarning)
    warnings.showwarning = lambda text, *_, **__: connection.send(Event("warning", str(text)))
    while True:
        work(connection.recv(), connection.send)


def for_training(config: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's config without the options that are only for the study's own score."""
    if config.get("evaluate_every"):
        return config
    return {key: value for key, value in config.items() if key not in _OF_THE_SCORE}


def _score(agent: "Agent", job: Job, opponents: Any) -> Score:
    from tenon.envs.own_reward import leaving_the_reward
    from tenon.training.scoring import evaluation_score

    scoring, variant, environments = job.scoring, job.trial.variant, agent._environments
    where = environments.named(variant.config.get("evaluate_env"))
    against = agent._opened(opponents)
    if variant.has_own_wrappers:
        # A method that shapes its rewards would otherwise win by paying itself.
        where = (where or environments.own).twin()
        where.wrappers = leaving_the_reward(where.wrappers)
    episodes = scoring.episodes or agent._usual_episodes
    metrics = agent._scored(episodes, where, scoring.seed, scoring.passed_over, against)
    return evaluation_score(agent._run.seating, metrics)


def train(job: Job, tell: Callable[[Event], None], learning: Any = None) -> None:
    """Trains and scores one run, and reports its progress and outcome through `tell`.

    Once the study has hung up, `tell` raises, which makes the run save and stop. Everything but the
    scoring happens inside the context manager `learning`.
    """
    due, trial, until = 0.0, job.trial, job.scoring.at or math.inf

    def report(metrics: dict[str, float]) -> bool:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_EVENTS
            tell(Event("steps", metrics["steps"]))
        return metrics["steps"] < until

    ours = {"seed": trial.seed, "out": str(job.folder / trial.name), "resume": True, "quiet": True}
    try:
        with ExitStack() as stack:
            with learning or nullcontext():
                agent, arguments = job.prepare(trial.variant.config | ours)
                if stack.enter_context(agent).steps < until:
                    agent.learn(**for_training(arguments), callback=report)
            tell(Event("steps", agent.steps))
            outcome = Event("score", _score(agent, job, arguments.get("evaluate_opponents")))
    except TenonError as error:
        outcome = Event("error", str(error))
    except (Exception, SystemExit):
        outcome = Event("error", traceback.format_exc().rstrip())
    with suppress(ConnectionError):
        tell(outcome)
