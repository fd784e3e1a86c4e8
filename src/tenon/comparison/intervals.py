"""Computes the 95% interval of the difference between two players on the same episodes."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Difference(NamedTuple):
    mean: float
    low: float
    high: float


def paired_difference(first: np.ndarray, second: np.ndarray) -> Difference:
    """Returns the mean difference of two score arrays, `[run, episode]`, and its 95% interval.

    With one run each, this is Student's paired interval. Several runs are a sample of what their
    training produces, so the variance between runs is added. It is estimated by a two-way analysis
    of variance, with Satterthwaite's degrees of freedom.
    """
    gaps = first.mean(0) - second.mean(0)
    mean, episodes = float(gaps.mean()), len(gaps)
    if episodes < 2:
        return Difference(mean, -math.inf, math.inf)
    terms = [(gaps.var(ddof=1) / episodes, episodes - 1)]
    for scores in (x for x in (first, second) if len(x) > 1):
        runs, by_run = len(scores), scores.mean(1, keepdims=True)
        residuals = scores - by_run - scores.mean(0) + scores.mean()
        # The runs' means also differ by episode noise, which the first term already covers.
        luck = (residuals**2).sum() / ((runs - 1) * (episodes - 1)) / episodes
        if (spread := by_run.var(ddof=1)) > luck:
            terms += [(spread / runs, runs - 1), (-luck / runs, (runs - 1) * (episodes - 1))]
    if not (variance := sum(term for term, _ in terms)) > 0:
        return Difference(mean, mean, mean)
    freedom = 1 / sum((term / variance) ** 2 / count for term, count in terms)
    radius = float(stdtrit(max(freedom, 1), 0.975) * math.sqrt(variance))
    return Difference(mean, mean - radius, mean + radius)
