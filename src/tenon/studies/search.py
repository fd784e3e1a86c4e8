"""Searches for good settings with Optuna, through its ask-and-tell interface.

The Optuna study lives in memory. A JSON journal is saved, and the study is rebuilt from it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from tenon.errors import TenonError, fault, warn
from tenon.storage.files import despite_readers, replacing
from tenon.studies.design import Trial, Variant, shown
from tenon.studies.runner import Job, Prepare, Scoring
from tenon.studies.search_space import Space, settings_at
from tenon.studies.supervisor import Machines, Supervisor
from tenon.training.score import Score

JOURNAL = "trials.json"

_STAGES = (0.25, 0.5, 1.0)
"""The fractions of a trial's steps after which it is scored, and perhaps pruned."""
_RANDOM_TRIALS, _UNPRUNED_TRIALS = 8, 4
_BELOW_ANY_RETURN = -1e30


@dataclass
class Attempt:
    """A trial as recorded in the journal. The first trial uses the default settings."""

    number: int
    drawn: dict[str, Any]
    settings: dict[str, Any]
    state: str = "running"
    """One of "running", "complete", "pruned" and "failed"."""
    scores: list[Score] = field(default_factory=list)
    """The score after each finished stage."""
    steps: list[int] = field(default_factory=list)
    """The step of each score. It is past the stage's end, if a rollout didn't end there."""

    @property
    def label(self) -> str:
        return " ".join(f"{name}={shown(x)}" for name, x in self.settings.items()) or "the defaults"

    @property
    def objective(self) -> float:
        return _objective(self.scores[-1]) if self.state != "failed" else 1e3 * _BELOW_ANY_RETURN


def _is_behind(attempt: Attempt, others: Sequence[Attempt]) -> bool:
    """Returns whether a trial's best score is below the finished trials' median at its step.

    Their scores are interpolated, since a stage ends later for a trial with longer rollouts.
    """
    step = attempt.steps[-1]
    theirs = [
        np.interp(step, other.steps, [_objective(x) for x in other.scores])
        for other in others
        if other.state == "complete" and other.steps[0] <= step
    ]
    best = max(map(_objective, attempt.scores))
    return len(theirs) >= _UNPRUNED_TRIALS and bool(best < np.median(theirs))


def _objective(score: Score) -> float:
    """Returns a number that sorts like `Score.rank`. The sampler uses only the order."""
    return _BELOW_ANY_RETURN * (1 + score.excess) if score.excess else score.value


class Search(Supervisor):
    def __init__(
        self,
        config: dict[str, Any],
        space: Space,
        defaults: Mapping[str, Any],
        folder: Path,
        prepare: Prepare,
        say: Callable[[str], None],
        scoring: Scoring,
        seed: int,
        opening: Sequence[dict[str, Any]] = (),
    ) -> None:
        """Loads the journal. All trials share `config`, and `defaults` are the algorithm's own.

        `opening` has the draws of the trials that follow the defaults' trial.
        """
        super().__init__(say)
        self._config, self._space, self._defaults, self._folder = config, space, defaults, folder
        self._prepare, self._scoring, self._seed = prepare, scoring, seed
        self._opening = dict(enumerate(opening, start=1))
        self._distributions = {name: each.distribution for name, each in space.items()}
        self.attempts = _read(folder / JOURNAL)
        self._wanted = len(self.attempts)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(direction="maximize")
        self._open: dict[int, optuna.Trial] = {}
        for attempt in self.attempts:
            self._recall(attempt)

    def run(self, trials: int, machines: Machines) -> None:
        self._wanted = trials
        left = len(self._waiting) + max(trials - len(self.attempts), 0)
        self._say(
            f"{trials} trials of {self._config['steps']:,} steps, {left} of them to run, "
            f"{machines.described(jobs := min(machines.jobs, left))}. They vary "
            f"{', '.join(self._space)}."
        )
        self._supervise(machines.runners(jobs))

    def finalists(self, count: int) -> list[Attempt]:
        """Returns the default settings' trial, then the best `count` other completed trials."""
        defaults, *others = self.attempts
        complete = (x for x in others if x.state == "complete")
        return [defaults, *sorted(complete, key=lambda x: -x.objective)[:count]]

    def variant(self, attempt: Attempt) -> Variant:
        return Variant({"trial": attempt.number}, self._config | attempt.settings)

    def _recall(self, attempt: Attempt) -> None:
        # Earlier releases didn't record the steps.
        attempt.steps += map(self._end_of, range(len(attempt.steps), len(attempt.scores)))
        if attempt.number:
            trial = self._ask(attempt.number, attempt.drawn)
            for stage, score in enumerate(attempt.scores):
                trial.report(_objective(score), stage)
        if attempt.state == "running":
            self._go_on(attempt)
        else:
            self._tell(attempt)

    def _ask(self, number: int, drawn: dict[str, Any] | None = None) -> optuna.Trial:
        """Opens a trial, whose proposal depends only on the seed, its number and the journal.

        Each trial has a new sampler, since the state of one sampler would be lost on resuming.
        If `drawn` is given, the trial varies only those settings.
        """
        seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        if drawn:
            self._study.enqueue_trial(drawn)
        varied = {x: each for x, each in self._distributions.items() if not drawn or x in drawn}
        self._open[number] = self._study.ask(varied)
        return self._open[number]

    def _refill(self) -> None:
        if (number := len(self.attempts)) >= self._wanted:
            return
        drawn = self._ask(number, self._opening.get(number)).params if number else {}
        attempt = Attempt(number, drawn, settings_at(self._space, drawn, self._defaults))
        self.attempts.append(attempt)
        self._save()
        self._go_on(attempt)

    def _go_on(self, attempt: Attempt) -> None:
        """Queues a trial's next stage, which resumes with the schedules of the full run."""
        until = self._end_of(len(attempt.scores))
        trial, scoring = Trial(self.variant(attempt), self._seed), self._scoring._replace(at=until)
        self._waiting.append(Job(self._prepare, trial, self._folder.absolute(), scoring))

    def _end_of(self, stage: int) -> int:
        return round(_STAGES[stage] * self._config["steps"])

    def _scored(self, job: Job, score: Score) -> None:
        attempt = self.attempts[job.trial.variant.values["trial"]]
        if trial := self._open.get(attempt.number):
            trial.report(_objective(score), len(attempt.scores))
        attempt.steps.append(self._reached[job.trial.name])
        attempt.scores.append(score)
        if len(attempt.scores) == len(_STAGES):
            self._end(attempt, "complete", str(score))
        elif trial and _is_behind(attempt, self.attempts):
            self._end(attempt, "pruned", f"pruned at step {attempt.steps[-1]:,}, with {score}")
        else:
            self._save()
            self._go_on(attempt)

    def _failed(self, job: Job, error: str) -> None:
        attempt = self.attempts[job.trial.variant.values["trial"]]
        if not attempt.number:
            raise TenonError(f"The trial with the defaults failed: {error}")
        warn(f"{job.trial.name} failed: {error}")
        self._end(attempt, "failed", "failed")

    def _end(self, attempt: Attempt, state: str, outcome: str) -> None:
        attempt.state = state
        self._save()
        self._tell(attempt)
        self._say(f"trial {attempt.number}: {outcome}  {attempt.label}")

    def _tell(self, attempt: Attempt) -> None:
        """Reports a trial to Optuna. A failure gets the worst score, or Optuna would retry it."""
        if trial := self._open.pop(attempt.number, None):
            if attempt.state == "pruned":
                self._study.tell(trial, state=TrialState.PRUNED)
            else:
                self._study.tell(trial, attempt.objective)

    def _save(self) -> None:
        with despite_readers(), replacing(self._folder / JOURNAL) as partial:
            partial.write_text(
                json.dumps(list(map(asdict, self.attempts)), indent=1) + "\n", "utf-8"
            )

    def _progress(self) -> str:
        done = sum(attempt.state != "running" for attempt in self.attempts)
        return f"{done}/{self._wanted} trials"


def _read(file: Path) -> list[Attempt]:
    try:
        saved = json.loads(file.read_bytes()) if file.exists() else []
        return [Attempt(**x | {"scores": [Score(*each) for each in x["scores"]]}) for x in saved]
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise TenonError(f"{file} is damaged: {fault(error)}. Choose another --out.") from None
