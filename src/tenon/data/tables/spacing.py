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
    # The mean evens out jitter.
    return float(near.mean())
