"""Hooks, which run between iterations: health checks, the run folder, progress and callbacks."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from tenon.learners.additions import Metrics
from tenon.training.trainer import INTERIM, Trainer

Callback = Callable[[Metrics], object]
"""A function of each iteration's metrics. It may add to them, or return False to stop the run."""

Hook = Callable[[int], AbstractContextManager[Callback]]
"""A function from a `learn` call's target step to a context manager that spans the call."""


def stops(verdict: object) -> bool:
    return verdict is False or verdict is np.False_


def calling(callback: Callback) -> Hook:
    """Returns a hook that calls `callback` after each iteration, skipping interim reports."""
    return lambda target: nullcontext(lambda metrics: INTERIM in metrics or callback(metrics))


def warn_of_idle_seats(trainer: Trainer, metrics: Metrics) -> None:
    for seat in trainer.lagging:
        if not seat.policy.has_seen_anything:
            seat.learner.health.warn_once(
                "idle",
                f"In {trainer.steps:,} steps, {seat.place.key} has not moved often enough for one "
                "update. Lower its rollout_steps, or check that the game gives it turns.",
            )
