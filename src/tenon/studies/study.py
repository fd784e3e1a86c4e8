"""Sharing a study's runs among runners, until each has a score or an error."""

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
from tenon.studies.cluster import cluster_runners
from tenon.studies.design import Trial
from tenon.studies.folder import StudyFolder
from tenon.studies.runner import Event, Job, LocalRunner, Prepare, Runner

_MOST_LOSSES = 3
_SECONDS_BETWEEN_LINES = 10.0


class Machines(NamedTuple):
    jobs: int
    """How many processes train at once."""
    ray: str | None


def machines_for(jobs: int | None, ray: str | None) -> Machines:
    """By default there is a job for each core. A cluster that can't be reached shows here."""
    available = cores_of(ray) if ray else cores()
    return Machines(jobs or available, ray)


def require_environments(variants: list[dict[str, Any]]) -> None:
    """So that a faulty environment shows only once."""
    recipes = [(x["env"], x["env_kwargs"], x.get("wrappers", ())) for x in variants]
    for recipe in {repr(each): each for each in recipes}.values():
        with closing(Environment(*recipe)) as environment:
            environment.first()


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
        self._waiting = deque(x for name, x in self._trials.items() if name not in self.scores)

    def run(self, machines: Machines) -> list[dict[str, Any]]:
        """Returns the summary."""
        jobs, left = min(machines.jobs, len(self._waiting)), len(self._waiting)
        threads = max(cores() // max(jobs, 1), 1)
        runners: list[Runner] = (
            cluster_runners(machines.ray, jobs)
            if machines.ray
            else [LocalRunner(threads, Path.cwd()) for _ in range(jobs)]
        )
        runs = len(self._trials)
        where = f"on the cluster at {machines.ray}" if machines.ray else "on this machine"
        self._say(
            f"{runs} run{'s' * (runs != 1)} of {self._steps:,} steps, {left} of them to "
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

    def _supervise(self, runners: list[Runner]) -> None:
        busy: dict[Runner, str] = {}
        due = time.monotonic() + _SECONDS_BETWEEN_LINES
        while self._waiting or busy:
            for runner in runners:
                for event in runner.events() if runner in busy else ():
                    self._note(busy.pop(runner) if event.is_final else busy[runner], event)
                    if event.is_final:
                        break
                if runner not in busy and self._waiting:
                    trial = self._waiting.popleft()
                    busy[runner] = trial.name
                    runner.start(Job(self._prepare, trial, self._folder.path.absolute()))
                elif runner not in busy:
                    # On a cluster that has shrunk, another runner may be waiting for its core.
                    runner.close()
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
                self._say(
                    f"{sum(self._reached.values()):,}/{self._steps * len(self._trials):,} steps"
                )
            time.sleep(0.05)

    def _note(self, name: str, event: Event) -> None:
        kind, value = event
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
            self._waiting.appendleft(self._trials[name])
            warn(f"{name} lost its node, and goes on from its last checkpoint.")
        else:
            self.errors[name] = value
            warn(f"{name} failed: {value}")
