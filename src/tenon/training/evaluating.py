"""The hook that evaluates during training, and may end it."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tenon.envs.failures import TooManyFailuresError
from tenon.errors import warn
from tenon.learners.additions import Metrics
from tenon.settings.evaluating import EvaluationSchedule
from tenon.training.hooks import Callback
from tenon.training.run import Run
from tenon.training.scoring import evaluation_score
from tenon.training.trainer import INTERIM


@contextmanager
def evaluating(
    run: Run, schedule: EvaluationSchedule, evaluate: Callable[[int], Metrics], target: int
) -> Iterator[Callback]:
    """Evaluates at each multiple of the interval, and at the end of training.

    Using multiples keeps the schedule the same in a resumed run.
    """
    before = run.trainer.steps

    def report(metrics: Metrics) -> bool:
        nonlocal before
        if INTERIM in metrics:
            return True
        steps, every = run.trainer.steps, schedule.evaluate_every
        is_due, before = steps // every > before // every, steps
        if is_due or steps >= target or run.trainer.is_finished:
            try:
                with _global_generators_kept():
                    metrics |= (scores := evaluate(schedule.evaluate_episodes))
                run.evaluated = scores | {"steps": steps}
            except TooManyFailuresError as error:
                warn(f"The evaluation at step {steps:,} is left out. {error}")
        return not schedule.stops_at(*evaluation_score(run.seating, metrics))

    run.evaluation = schedule
    try:
        yield report
    finally:
        run.evaluation = None


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    """Restores the global random generators on exit, as training environments may use them."""
    states: Any = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
