"""Choosing the part of a dataset that only judges what was learnt from the rest."""

import math

import numpy as np

_STRETCHES = 20


def held_out_rows(count: int, share: float | None) -> np.ndarray:
    """Flags stretches that are spread over the rows, since neighbouring steps are nearly alike."""
    period = count / _STRETCHES
    if share is None or count * share < _STRETCHES:
        # So few rows couldn't judge a policy, and each may be the only one of its kind.
        return np.zeros(count, bool)
    # The golden ratio staggers the stretches, which would otherwise be the same part of each of
    # a set of equally long episodes.
    stretch, place = np.divmod(np.arange(count) / period, 1)
    return (place + stretch * (math.sqrt(5) - 1) / 2) % 1 >= 1 - share


def held_out_episodes(start: np.ndarray, share: float | None) -> np.ndarray:
    """Flags whole episodes' rows, or stretches if episodes are too few to make up the share."""
    stretches = held_out_rows(len(start), share)
    if share is None or not stretches.any():
        return stretches
    lengths = np.diff(np.flatnonzero(start), append=len(start))
    counted = np.floor(share * np.arange(len(lengths) + 1) + 0.5)
    episodes = np.repeat(np.diff(counted) > 0, lengths)
    return episodes if 0.5 * share <= episodes.mean() <= 1.5 * share else stretches


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of them, so that work on a sample doesn't grow with the data."""
    if len(rows) <= most:
        return rows
    # Random and not regular, which could be in step with a daily cycle.
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
