"""The time between a log's rows."""

import numpy as np

JITTER = 0.2
"""How far the time between two rows may be from the period, as a share of it."""

_SAMPLE = 200_000


def usual_spacing(spacing: np.ndarray) -> float:
    """Returns the commonest of the times between rows, or 1 if no two rows are apart."""
    sample = spacing[:: max(len(spacing) // _SAMPLE, 1) | 1]
    if not len(sample := sample[(sample > 0) & (sample < np.inf)]):
        return 1.0
    candidates = np.quantile(sample, np.arange(1, 10) / 10, method="nearest")
    near = max((sample[np.abs(sample - x) <= JITTER * x] for x in candidates), key=len)
    # The mean evens out jitter, and is needless where most rows are exactly as far apart.
    middle = np.median(near)
    return float(middle if np.isclose(near, middle, 1e-6, 0).mean() > 0.5 else near.mean())


def is_regular(spacing: np.ndarray, usual: float) -> bool:
    """Says whether nine in ten rows follow the one before by the usual time."""
    spacing = spacing[(spacing > 0) & (spacing < np.inf)]
    return bool(np.sum(np.abs(spacing - usual) <= JITTER * usual) > 0.9 * len(spacing))


def in_a_repeated_hour(time: np.ndarray, is_same_series: np.ndarray) -> np.ndarray:
    """Marks the local times, given in the file's order, in an hour that the clocks went back over.

    Clocks go back on a Sunday in spring or autumn, between one and four in the morning.
    """
    jumps, hours = np.diff(time)[is_same_series], time // 3600
    is_back = (jumps < 0) if np.sign(jumps).sum() >= 0 else (jumps > 0)
    found = hours[1:][is_same_series][is_back & (np.diff(hours)[is_same_series] == 0)]
    month = found.astype("datetime64[h]").astype("datetime64[M]").astype(int) % 12 + 1
    # 1970 began on a Thursday.
    fits = (
        (found // 24 % 7 == 3) & np.isin(found % 24, (1, 2, 3)) & np.isin(month, (3, 4, 9, 10, 11))
    )
    return np.isin(hours, found[fits]) & (is_back.sum() <= 1 + len(jumps) / 10)
