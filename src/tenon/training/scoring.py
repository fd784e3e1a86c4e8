"""A policy's score, from an evaluation or from the metrics of its training."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

import numpy as np

from tenon.errors import TenonError, warn
from tenon.learners.learner import Metrics
from tenon.rollout.evaluation import Evaluation, mean_of
from tenon.rollout.seats.learning import LearningSeat
from tenon.rollout.seats.seating import Seating
from tenon.settings import core
from tenon.settings.players import listed
from tenon.training.score import Score

EVALUATION_RETURN = "evaluation_return"


def of_learners(seating: Seating, evaluation: Evaluation) -> Evaluation:
    """In a game, their opponents' returns might always cancel theirs."""
    names = [name for seat in seating.learning for name in seat.place.agents]
    if not (names and seating.is_game):
        return evaluation
    own = mean_of({name: evaluation.by_agent[name] for name in names})
    largest = max(np.abs(evaluation.by_agent[name].returns).max() for name in names)
    if np.abs(own.returns).max() < 1e-6 * largest:
        warn(
            "The learners' returns cancel in every episode, so their mean, which is the score, "
            "says nothing of their skill. Score the agent against a fixed player, with "
            "evaluate(opponents=...) or tenon evaluate --seat."
        )
    return own


def evaluation_metrics(seating: Seating, evaluation: Evaluation) -> Metrics:
    metrics = {EVALUATION_RETURN: of_learners(seating, evaluation).mean}
    for seat in seating.learning:
        own = mean_of({x: evaluation.by_agent.get(x, evaluation) for x in seat.place.agents})
        for key in core(seat.settings).totalled_keys:
            if key not in own.totals:
                raise TenonError(
                    f"The evaluation's info has no number {key!r}. Its numbers are: "
                    f"{listed(own.totals) or 'none'}. Evaluate in an environment that has it."
                )
            metrics[f"{_prefix(seat)}evaluation_total/{key}"] = fmean(own.totals[key])
    return metrics


def evaluation_score(seating: Seating, metrics: Metrics) -> Score:
    return _score(seating, metrics, EVALUATION_RETURN, "evaluation_total")


def training_score(seating: Seating, metrics: Metrics) -> Score:
    return _score(seating, metrics, "episode_return", "total")


def limits_in(seating: Seating) -> Iterator[tuple[str, Any]]:
    """Those of each learner that has any, with what its metrics begin with."""
    for seat in seating.learning:
        if limits := getattr(core(seat.settings), "limits", None):
            yield _prefix(seat), limits


def _score(seating: Seating, metrics: Mapping[str, float], value: str, total: str) -> Score:
    """The lowest there is, if the metrics lack a part of it."""
    try:
        excess = sum(
            limits.excess({key: metrics[f"{prefix}{total}/{key}"] for key in limits})
            for prefix, limits in limits_in(seating)
        )
        return Score(metrics[value], excess)
    except KeyError:
        return Score()


def _prefix(seat: LearningSeat) -> str:
    return f"{seat.place.key}/" if seat.place.key else ""
