"""A policy's score, from an evaluation or from the metrics of its training."""

from collections.abc import Collection, Iterator, Mapping
from statistics import fmean
from typing import Any

import numpy as np

from tenon.dynamics.objective import UNSUPPORTED
from tenon.errors import TenonError, warn
from tenon.evaluation.scores import Evaluation, mean_of
from tenon.learners.additions import Metrics
from tenon.seats.learning import LearningSeat
from tenon.seats.seating import Seating
from tenon.settings import core
from tenon.settings.groups import RewardGroup, group
from tenon.settings.players import Name, listed
from tenon.training.score import Score

EVALUATION_RETURN = "evaluation_return"
EVALUATION_DOUBT = "evaluation_doubt"
"""In a fitted model, 1 if the model can't tell the return. That ranks like an exceeded limit."""


def own_seats(seating: Seating, played: Seating) -> list[Name]:
    """Returns the agents whose mean return is the score, given an evaluation's seating.

    Opponents are left out, because in a game their returns may always cancel the learners'.
    """
    learners = [name for seat in seating.learning for name in seat.place.agents]
    kept = [name for name in seating.names if played.seat_of[name] is seating.seat_of[name]]
    return [name for name in learners if name in kept] or learners or kept or seating.names


def warn_if_returns_cancel(seating: Seating, evaluation: Evaluation) -> None:
    names = [name for seat in seating.learning for name in seat.place.agents]
    if not (names and seating.is_game):
        return
    largest = max(np.abs(evaluation.by_agent[name].returns).max() for name in names)
    if np.abs(evaluation.returns).max() < 1e-6 * largest:
        warn(
            "The learners' returns cancel in every episode, so their mean, which is the score, "
            "says nothing of their skill. Score the agent against a fixed player, with "
            "evaluate(opponents=...), evaluate_opponents or tenon evaluate --seat."
        )


def evaluation_metrics(
    seating: Seating, evaluation: Evaluation, known_keys: Collection[str] = ()
) -> Metrics:
    """Returns an evaluation's mean return and `info` totals as metrics.

    `known_keys` are keys that the environment is known to report. If absent, they count as 0.
    """
    warn_if_returns_cancel(seating, evaluation)
    metrics = {EVALUATION_RETURN: evaluation.mean}
    if UNSUPPORTED in evaluation.totals:
        metrics[EVALUATION_DOUBT] = float(bool(evaluation.doubt))
    for seat in seating.learning:
        own = mean_of({x: evaluation.by_agent.get(x, evaluation) for x in seat.place.agents})
        for key in core(seat.settings).totalled_keys:
            if key not in own.totals and key not in known_keys:
                raise TenonError(
                    f"The evaluation's info has no number {key!r}. Its numbers are: "
                    f"{listed(own.totals) or 'none'}. Evaluate in an environment that has it, and "
                    "returns it as 0 where there is nothing to report."
                )
            metrics[f"{_prefix(seat)}evaluation_total/{key}"] = fmean(own.totals.get(key, [0]))
    return metrics


def evaluation_score(seating: Seating, metrics: Metrics) -> Score:
    value, excess = _score(seating, metrics, EVALUATION_RETURN, "evaluation_total")
    return Score(value, excess + metrics.get(EVALUATION_DOUBT, 0))


def training_score(seating: Seating, metrics: Metrics) -> Score:
    return _score(seating, metrics, "episode_return", "total")


def plays_itself(seating: Seating, metrics: Metrics) -> bool:
    """Returns whether the learners only play each other, judging by the training returns."""
    names = [name for seat in seating.learning for name in seat.place.agents]
    if not seating.is_game or len(names) < len(seating.names):
        return False
    returns = [metrics.get(f"{name}/episode_return", 0.0) for name in names]
    do_cancel = abs(sum(returns)) < 1e-6 * max(map(abs, returns))
    return do_cancel or any(seat.pool for seat in seating.learning)


def mean_rating(seating: Seating, metrics: Metrics) -> float:
    """Returns the mean rating of the seats in self-play, or 0 if there are none."""
    return fmean(
        [metrics.get(f"{_prefix(x)}rating", 0.0) for x in seating.learning if x.pool] or [0]
    )


def limits_in(seating: Seating) -> Iterator[tuple[str, Any]]:
    """Yields the metric prefix and the limits of each learner that has limits."""
    for seat in seating.learning:
        if limits := group(RewardGroup, seat.settings).limits:
            yield _prefix(seat), limits


def _score(seating: Seating, metrics: Mapping[str, float], value: str, total: str) -> Score:
    """Returns the score in `metrics`, or the lowest possible score if a part is missing."""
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
