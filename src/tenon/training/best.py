"""Decides which policy a run folder keeps as `best.tenon`."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from tenon.errors import warn
from tenon.learners.additions import Metrics
from tenon.training.run import Run
from tenon.training.score import Score
from tenon.training.scoring import (
    EVALUATION_RETURN,
    evaluation_score,
    limits_in,
    mean_rating,
    plays_itself,
    training_score,
)

_NOISE = 50.0
"""Elo points. It is about twice a rating's standard error."""


@dataclass
class Best:
    score: Score = field(default_factory=Score)
    measure: Any = None
    """The evaluation options and limits under which `score` was measured, as plain data."""
    _terms: Any = None

    def begin(self, run: Run) -> None:
        """Prepares for a `learn` call, and resets the score if it will be measured differently."""
        limits = [[prefix, *map(list, own.items())] for prefix, own in limits_in(run.seating)]
        config = run.evaluation.config() if run.evaluation else {}
        episodes = config and [config["evaluate_episodes"], config.get("evaluate_env")]
        episodes = episodes and [*episodes, *config.get("evaluate_opponents", ())]
        measure = {"evaluation": episodes, "limits": limits} if episodes or limits else None
        self._terms = run.env_record.log.terms if self._terms is None else self._terms
        if self.is_evaluated and not episodes:
            warn(
                "best.tenon was chosen by evaluation, and stays as it is while training goes on "
                "without. Pass evaluate_every to have it replaced."
            )
        elif measure != self.measure:
            self.score, self.measure = Score(), measure

    def is_beaten(self, run: Run, metrics: Metrics) -> bool:
        if (
            self.is_evaluated
            and EVALUATION_RETURN in metrics
            and self._terms != run.env_record.log.terms
        ):
            # `call_env` has changed the task, so the earlier scores aren't comparable.
            self.score, self._terms = Score(), run.env_record.log.terms
        if plays_itself(run.seating, metrics) and not self._has_opponents:
            return self._is_rated_best(run, metrics)
        score = (evaluation_score if self.is_evaluated else training_score)(run.seating, metrics)
        # Without evaluation, an offline learner's latest policy counts as its best.
        is_unmeasured = run.trainer.is_offline and not self.is_evaluated
        if score.rank > self.score.rank or is_unmeasured:
            self.score = score
            return True
        return False

    def _is_rated_best(self, run: Run, metrics: Metrics) -> bool:
        """Judges learners that only win from each other, so that their returns show no progress.

        The latest policy counts as the best, unless it breaks a limit or its rating has fallen.
        """
        score = (evaluation_score if self.is_evaluated else training_score)(run.seating, metrics)
        rated = Score(mean_rating(run.seating, metrics), score.excess)
        if not score.rank[0] or rated._replace(value=rated.value + _NOISE).rank < self.score.rank:
            return False
        self.score = max(self.score, rated, key=lambda each: each.rank)
        return True

    @property
    def _has_opponents(self) -> bool:
        return self.is_evaluated and len(self.measure["evaluation"]) > 2

    def snapshot(self) -> dict[str, Any]:
        value, excess = self.score
        return {"best_return": value, "best_excess": excess, "best_measure": self.measure}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        score = Score(saved.get("best_return", -math.inf), saved.get("best_excess", 0.0))
        return cls(score, saved.get("best_measure"))

    @property
    def is_evaluated(self) -> bool:
        return bool(self.measure and self.measure["evaluation"])
