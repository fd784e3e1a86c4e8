"""Trains several runs in one process, with each grid point's seeds compiled as one program."""

import signal
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from tenon.envs.code import FILES_RUN
from tenon.processes import cores
from tenon.studies.runner import Event, Job, LocalRunner, Runner, train

MOST_RUNS = 16

_RUN: ContextVar[str] = ContextVar("run")


def runners_in_one_process(count: int) -> list[Runner]:
    process = _Process()
    return [_Member(process) for _ in range(count)]


class _Process:
    """The shared training process. New jobs start together once the current runs have ended."""

    def __init__(self) -> None:
        self.runner = LocalRunner(cores(), Path.cwd(), _train_together)
        self.waiting: list[Job] = []
        self.events: dict[str, list[Event]] = {}
        """The undelivered events of each run whose final event hasn't been delivered yet."""
        self._is_training = False

    def poll(self) -> None:
        if not (self._is_training or self.events):
            self.events = {job.trial.name: [] for job in self.waiting}
            self.runner.start(self.waiting)
            self.waiting, self._is_training = [], True
        for event in self.runner.events() if self._is_training else ():
            if event.kind == "of a run":
                name, own = event.value
                self.events.get(name, []).append(own)
            else:
                self._is_training &= not event.is_final
                for events in self.events.values() if event.kind != "all ended" else ():
                    events.append(event)


class _Member(Runner):
    def __init__(self, process: _Process) -> None:
        self._process, self._name = process, ""

    def start(self, job: Job) -> None:
        self._process.waiting.append(job)
        self._name = job.trial.name

    def events(self) -> list[Event]:
        self._process.poll()
        if not (events := self._process.events.get(self._name)):
            return []
        self._process.events[self._name] = []
        if any(event.is_final for event in events):
            del self._process.events[self._name]
        return events

    def hang_up(self) -> None:
        self._process.events, self._process.waiting = {}, []
        self._process.runner.hang_up()

    def close(self) -> None:
        if not (self._process.events or self._process.waiting):
            self._process.runner.close()


def _train_together(jobs: list[Job], tell: Callable[[Event], None]) -> None:
    from tenon.runtime.seed_batcher import SeedBatcher

    # Ignore SIGTERM, since a thread can't defer it. The study also receives it and hangs up, which
    # makes the runs save.
    signal.signal(signal.SIGTERM, lambda *_: None)
    files: dict[str, ModuleType] = {}
    lock, sizes = threading.Lock(), Counter(job.trial.variant.folder for job in jobs)
    batchers = {point: SeedBatcher(size) for point, size in sizes.items()}

    def tell_of_the_run(event: Event) -> None:
        name = _RUN.get(None)
        with lock:
            tell(event if name is None else Event("of a run", (name, event)))

    def one(number: int, job: Job) -> None:
        _RUN.set(job.trial.name)
        FILES_RUN.set(files)
        train(job, tell_of_the_run, batchers[job.trial.variant.folder].joined(number))

    warnings.showwarning = lambda text, *_, **__: tell_of_the_run(Event("warning", str(text)))
    threads = [threading.Thread(target=one, args=each) for each in enumerate(jobs)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    tell(Event("all ended", None))
