"""Chooses the validation rows of a dataset, which are held out from training."""

import math

import numpy as np

_STRETCHES = 20


def held_out_rows(count: int, share: float | None) -> np.ndarray:
    """Flags held-out rows in blocks spread over the data, since adjacent steps are nearly alike."""
    period = count / _STRETCHES
    if share is None or count * share < _STRETCHES:
        # So few rows couldn't validate a policy, and training may need every one of them.
        return np.zeros(count, bool)
    # The golden ratio staggers the blocks. Otherwise, with episodes of equal length, they could all
    # cover the same part of an episode.
    stretch, place = np.divmod(np.arange(count) / period, 1)
    return (place + stretch * (math.sqrt(5) - 1) / 2) % 1 >= 1 - share


def held_out_episodes(start: np.ndarray, share: float | None) -> np.ndarray:
    """Flags whole held-out episodes, or blocks of rows if episodes can't make up the share."""
    stretches = held_out_rows(len(start), share)
    if share is None or not stretches.any():
        return stretches
    lengths = np.diff(np.flatnonzero(start), append=len(start))
    counted = np.floor(share * np.arange(len(lengths) + 1) + 0.5)
    episodes = np.repeat(np.diff(counted) > 0, lengths)
    return episodes if 0.5 * share <= episodes.mean() <= 1.5 * share else stretches


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """Returns a fixed random sample of at most `most` rows, to bound the work on large data."""
    if len(rows) <= most:
        return rows
    # Regularly spaced rows could fall in step with a daily cycle in the data.
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
