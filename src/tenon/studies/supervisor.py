"""Distributes runs among runners until each run has a score or an error."""

import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tenon.envs.workers.cluster import cores_of
from tenon.errors import warn
from tenon.processes import cores
from tenon.studies.cluster import cluster_runners
from tenon.studies.runner import Event, Job, LocalRunner, Runner
from tenon.studies.together import MOST_RUNS, runners_in_one_process
from tenon.training.score import Score

_MOST_LOSSES = 3
_SECONDS_BETWEEN_LINES = 10.0


class Machines(NamedTuple):
    jobs: int
    """The number of runs that train at once."""
    ray: str | None
    together: bool = False
    """If true, runs are threads of one process, and a grid point's seeds are compiled as one."""

    def runners(self, count: int) -> list[Runner]:
        if self.ray:
            return cluster_runners(self.ray, count)
        if self.together:
            return runners_in_one_process(count)
        return [LocalRunner(max(cores() // count, 1), Path.cwd()) for _ in range(count)]

    def described(self, jobs: int) -> str:
        if self.together:
            return f"{jobs} at a time, together on the accelerator"
        where = f"on the cluster at {self.ray}" if self.ray else "on this machine"
        return f"in {jobs} process{'es' * (jobs != 1)} {where}"


def machines_for(jobs: int | None, ray: str | None, may_batch: bool = False) -> Machines:
    """Chooses where to train, by default with one job per core. Raises if Ray is unreachable."""
    if may_batch and not (jobs or ray):
        from tenon.runtime.devices import default_device, host

        # Batching seeds gains nothing on a CPU, where each process gets a core instead.
        if default_device() != host():
            return Machines(MOST_RUNS, None, together=True)
    available = cores_of(ray) if ray else cores()
    return Machines(jobs or available, ray)


class Supervisor(ABC):
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._waiting: deque[Job] = deque()
        self._reached: dict[str, int] = {}
        """The number of steps that each run has reached."""
        self._losses: Counter[str] = Counter()

    def _refill(self) -> None:  # noqa: B027
        """Lets a subclass queue another job when a runner is idle and the queue is empty."""

    @abstractmethod
    def _scored(self, job: Job, score: Score) -> None: ...

    @abstractmethod
    def _failed(self, job: Job, error: str) -> None: ...

    @abstractmethod
    def _progress(self) -> str: ...

    def _supervise(self, runners: list[Runner]) -> None:
        try:
            self._keep_busy(runners)
        finally:
            for runner in runners:
                runner.hang_up()
            for runner in runners:
                runner.close()

    def _keep_busy(self, runners: list[Runner]) -> None:
        busy: dict[Runner, Job] = {}
        due = time.monotonic() + _SECONDS_BETWEEN_LINES
        while True:
            for runner in runners:
                for event in runner.events() if runner in busy else ():
                    self._note(busy.pop(runner) if event.is_final else busy[runner], event)
                    if event.is_final:
                        break
                if runner not in busy and not self._waiting:
                    self._refill()
                if runner not in busy and self._waiting:
                    busy[runner] = self._waiting.popleft()
                    runner.start(busy[runner])
                elif runner not in busy:
                    # Free this runner's core, since on a cluster that has shrunk another may be
                    # waiting for it.
                    runner.close()
            if not busy:
                return
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
                self._say(self._progress())
            time.sleep(0.05)

    def _note(self, job: Job, event: Event) -> None:
        (kind, value), name = event, job.trial.name
        if kind == "steps":
            self._reached[name] = value
        elif kind == "warning":
            warn(f"{name}: {value}")
        elif kind == "score":
            self._scored(job, value)
        elif kind == "lost" and self._losses[name] < _MOST_LOSSES:
            self._losses[name] += 1
            self._waiting.appendleft(job)
            warn(f"{name} lost its node, and goes on from its last checkpoint.")
        else:
            self._failed(job, value)
