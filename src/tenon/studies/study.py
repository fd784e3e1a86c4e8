"""Sharing a study's runs among runners, until each has a score or an error."""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from tenon.envs.environment import Environment
from tenon.envs.workers.cluster import cores_of
from tenon.errors import warn
from tenon.processes import cores
from tenon.studies import table
from tenon.studies.cluster import ClusterRunner
from tenon.studies.design import Trial
from tenon.studies.folder import StudyFolder
from tenon.studies.runner import Batch, Event, LocalRunner, Prepare, Runner

_MOST_MAPPED = 64
_MOST_LOSSES = 3
_SECONDS_BETWEEN_LINES = 10.0


class Machines(NamedTuple):
    jobs: int
    """How many processes train at once."""
    ray: str | None


def machines_for(jobs: int | None, ray: str | None, mapped: set[str]) -> Machines:
    """By default there is a job for each core. A cluster that can't be reached shows here."""
    available = cores_of(ray) if ray else _local_jobs(mapped)
    return Machines(jobs or available, ray)


def compiling_variants(trials: list[Trial]) -> set[str]:
    """The folders of those in a JAX environment. A faulty environment shows here, only once."""
    compiles: dict[str, bool] = {}
    variants = {trial.variant.folder: trial.variant.config for trial in trials}
    names = {name: repr((x["env"], x.get("env_kwargs"))) for name, x in variants.items()}
    for folder, config in variants.items():
        if names[folder] not in compiles:
            with closing(Environment(config["env"], config.get("env_kwargs"))) as environment:
                compiles[names[folder]] = environment.compiles
    return {folder for folder in variants if compiles[names[folder]]}


class Study:
    def __init__(
        self,
        trials: list[Trial],
        steps: int,
        folder: StudyFolder,
        prepare: Prepare,
        say: Callable[[str], None],
    ) -> None:
        self._trials = {trial.name: trial for trial in trials}
        self._steps, self._folder, self._prepare, self._say = steps, folder, prepare, say
        saved = {name: folder.score(name, steps) for name in self._trials}
        self.scores = {name: score for name, score in saved.items() if score is not None}
        self.errors: dict[str, str] = {}
        self._reached = dict.fromkeys(self.scores, steps)
        self._losses: Counter[str] = Counter()
        self._waiting: deque[list[Trial]] = deque()

    def run(self, machines: Machines, mapped: set[str]) -> list[dict[str, Any]]:
        """Returns the summary. `mapped` has the variants whose seeds can share a program."""
        left = [trial for name, trial in self._trials.items() if name not in self.scores]
        runners = self._runners(machines, left, mapped) if left else []
        runs = len(self._trials)
        where = f"on the cluster at {machines.ray}" if machines.ray else "on this machine"
        self._say(
            f"{runs} run{'s' * (runs != 1)} of {self._steps:,} steps, {len(left)} of them to "
            f"train, in {len(runners)} process{'es' * (len(runners) != 1)} {where}."
        )
        try:
            self._supervise(runners)
        finally:
            for runner in runners:
                runner.hang_up()
            for runner in runners:
                runner.close()
        entries = table.summary([*self._trials.values()], self.scores, self.errors)
        self._folder.keep_results(entries)
        return entries

    def _runners(self, machines: Machines, left: list[Trial], mapped: set[str]) -> list[Runner]:
        """Also divides the runs into batches, so that each runner has some."""
        jobs = machines.jobs
        variants = [list(own) for _, own in itertools.groupby(left, lambda x: x.variant.folder)]
        for own in variants:
            parts = max(math.ceil(jobs / len(variants)), math.ceil(len(own) / _MOST_MAPPED))
            size = math.ceil(len(own) / parts) if own[0].variant.folder in mapped else 1
            self._waiting.extend(own[first : first + size] for first in range(0, len(own), size))
        jobs = min(jobs, len(self._waiting))
        threads = max(cores() // jobs, 1)
        return [
            ClusterRunner(machines.ray) if machines.ray else LocalRunner(threads, Path.cwd())
            for _ in range(jobs)
        ]

    def _supervise(self, runners: list[Runner]) -> None:
        busy: dict[Runner, set[str]] = {runner: set() for runner in runners}
        due = time.monotonic() + _SECONDS_BETWEEN_LINES
        while self._waiting or any(busy.values()):
            for runner, running in busy.items():
                if running:
                    running -= {each.trial for each in runner.events() if self._is_the_end(each)}
                if not running and self._waiting:
                    trials = self._waiting.popleft()
                    running |= {trial.name for trial in trials}
                    runner.start(Batch(self._prepare, trials, self._folder.path.absolute()))
                elif not running:
                    # On a cluster that has shrunk, another runner may be waiting for its core.
                    runner.close()
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
                self._say(
                    f"{sum(self._reached.values()):,}/{self._steps * len(self._trials):,} steps"
                )
            time.sleep(0.05)

    def _is_the_end(self, events: Event) -> bool:
        """Takes the news in, and says whether the run has left its runner."""
        name, kind, value = events
        if kind == "steps":
            self._reached[name] = min(value, self._steps)
        elif kind == "warning":
            warn(f"{name}: {value}")
        elif kind == "score":
            self.scores[name], self._reached[name] = value, self._steps
            self._folder.keep_score(name, self._steps, value)
            self._say(f"{name}: return {value:.5g}")
        elif kind == "lost" and self._losses[name] < _MOST_LOSSES:
            self._losses[name] += 1
            self._waiting.appendleft([self._trials[name]])
            warn(f"{name} lost its node, and goes on from its last checkpoint.")
        else:
            self.errors[name] = value
            warn(f"{name} failed: {value}")
        return kind not in ("steps", "warning")


def _local_jobs(mapped: set[str]) -> int:
    if mapped:
        import jax

        # An accelerator is at its best with all seeds in one program.
        if jax.default_backend() != "cpu":
            return 1
    return cores()
