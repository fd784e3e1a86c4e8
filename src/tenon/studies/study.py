"""A study, which trains and scores a run for each seed at each point of a grid of settings."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from tenon.envs.environment import Environment
from tenon.envs.single_agent import BatchedEnv
from tenon.errors import warn
from tenon.studies import table
from tenon.studies.design import Trial
from tenon.studies.folder import StudyFolder
from tenon.studies.runner import Job, Prepare, Scoring
from tenon.studies.supervisor import Machines, Supervisor
from tenon.training.score import Score


def require_environments(variants: list[dict[str, Any]]) -> bool:
    """Makes each environment once, to report errors only once. Returns True if all are JAX."""
    recipes = [(x["env"], x["env_kwargs"], x.get("wrappers", ())) for x in variants]
    compiles = []
    for recipe in {repr(each): each for each in recipes}.values():
        with closing(Environment(*recipe)) as environment:
            compiles.append(isinstance(env := environment.first(), BatchedEnv) and env.compiles)
    return all(compiles)


class Study(Supervisor):
    def __init__(
        self,
        trials: list[Trial],
        steps: int,
        folder: StudyFolder,
        prepare: Prepare,
        say: Callable[[str], None],
        scoring: Scoring = Scoring(),  # noqa: B008
    ) -> None:
        super().__init__(say)
        self._trials, self._steps, self._folder = trials, steps, folder
        saved = {x.name: folder.score(x.name, steps, x.variant.has_own_wrappers) for x in trials}
        self.scores = {name: score for name, score in saved.items() if score is not None}
        self.errors: dict[str, str] = {}
        self._reached |= dict.fromkeys(self.scores, steps)
        left = (trial for trial in trials if trial.name not in self.scores)
        self._waiting.extend(Job(prepare, x, folder.path.absolute(), scoring) for x in left)

    def run(self, machines: Machines) -> list[dict[str, Any]]:
        """Trains the remaining runs, saves the summary and returns it."""
        runs, left = len(self._trials), len(self._waiting)
        self._say(
            f"{runs} run{'s' * (runs != 1)} of {self._steps:,} steps, {left} of them to "
            f"train, {machines.described(jobs := min(machines.jobs, left))}."
        )
        self._supervise(machines.runners(jobs))
        entries = table.summary(self._trials, self.scores, self.errors)
        self._folder.keep_results(entries)
        return entries

    def _scored(self, job: Job, score: Score) -> None:
        name = job.trial.name
        self.scores[name], self._reached[name] = score, self._steps
        self._folder.keep_score(name, self._steps, score, job.trial.variant.has_own_wrappers)
        self._say(f"{name}: {score}")

    def _failed(self, job: Job, error: str) -> None:
        self.errors[job.trial.name] = error
        warn(f"{job.trial.name} failed: {error}")

    def _progress(self) -> str:
        done = sum(min(steps, self._steps) for steps in self._reached.values())
        return f"{done:,}/{self._steps * len(self._trials):,} steps"
