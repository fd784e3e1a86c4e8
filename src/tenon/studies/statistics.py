"""The statistics that Agarwal et al. (2021) recommend for scores on several tasks.

`Scores` has an array for each task, with the runs on its last axis. Any axes before that one are
kept, so a statistic takes all of a bootstrap's resamples at once.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Scores = Sequence[np.ndarray]

_RESAMPLES, _AT_ONCE = 10_000, 250


class Estimate(NamedTuple):
    """A statistic, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Returns the last axis's mean, without its lowest and highest quarters (rounded down)."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def iqm(scores: Scores) -> np.ndarray:
    return interquartile_mean(np.concatenate(scores, axis=-1))


def median(scores: Scores) -> np.ndarray:
    return np.median([task.mean(-1) for task in scores], axis=0)


def mean(scores: Scores) -> np.ndarray:
    return np.mean([task.mean(-1) for task in scores], axis=0)


def optimality_gap(scores: Scores) -> np.ndarray:
    """Returns how far the runs fall short of a normalized score of 1, on average."""
    return 1 - mean([np.minimum(task, 1) for task in scores])


def improvement(first: Scores, second: Scores) -> np.ndarray:
    """Returns the chance that a run of `first` beats one of `second`. A tie counts as half."""
    signs = (np.sign(x[..., None] - y[..., None, :]) for x, y in zip(first, second, strict=True))
    return np.mean([0.5 + each.mean((-2, -1)) / 2 for each in signs], axis=0)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """Returns the share of the runs that score above each threshold, along a last axis."""
    return mean([task[..., None, :] > thresholds[:, None] for task in scores])


def bootstrapped(statistic: Callable[..., np.ndarray], *methods: Scores) -> np.ndarray:
    """Returns `[value, low, high]`, by the percentile bootstrap, stratified by task.

    Each method's runs are resampled within each task, independently of all others.
    """
    rng = np.random.default_rng(0)

    def resampled(scores: Scores) -> Scores:
        return [rng.choice(task, (_AT_ONCE, len(task))) for task in scores]

    values = [statistic(*map(resampled, methods)) for _ in range(_RESAMPLES // _AT_ONCE)]
    return np.array([statistic(*methods), *np.percentile(np.concatenate(values), [2.5, 97.5], 0)])
