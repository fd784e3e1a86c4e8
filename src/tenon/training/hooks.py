"""What runs between iterations: health checks, the run's folder, progress and the callback."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from tenon.learners.learner import Metrics
from tenon.training.trainer import INTERIM, Trainer

Callback = Callable[[Metrics], object]
"""Gets each iteration's metrics, and may add to them for later hooks. False stops the run."""

Hook = Callable[[int], AbstractContextManager[Callback]]
"""Spans a `learn` call that aims at the given step."""


def stops(verdict: object) -> bool:
    return verdict is False or verdict is np.False_


def calling(callback: Callback) -> Hook:
    """After whole iterations alone, which have the learners' metrics."""
    return lambda target: nullcontext(lambda metrics: INTERIM in metrics or callback(metrics))


def warn_of_idle_seats(trainer: Trainer, metrics: Metrics) -> None:
    for seat in trainer.lagging:
        if not seat.policy.has_seen_anything:
            seat.learner.health.warn_once(
                "idle",
                f"In {trainer.steps:,} steps, {seat.place.key} has not moved often enough for one "
                "update. Lower its rollout_steps, or check that the game gives it turns.",
            )
