"""Drawing rows in proportion to their priorities."""

import itertools

import numpy as np

_BRANCHES = 32


class SumTree:
    """Each level sums 32 entries of the one below, so a million rows are four NumPy steps deep.

    Sums are recomputed rather than adjusted. They can't drift, and the priorities restore them all.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // _BRANCHES)
            self._levels.append(np.zeros((size, _BRANCHES)))
        self.priorities = self._levels[0].reshape(-1)

    def set(self, rows: np.ndarray, priorities: np.ndarray | float) -> None:
        self.priorities[rows] = priorities
        for below, above in itertools.pairwise(self._levels):
            rows = np.unique(rows // _BRANCHES)
            above.reshape(-1)[rows] = below[rows].sum(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        rows = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            # A fresh number at each level, so that rounding can't land on a priority of zero.
            sums = level[rows].cumsum(axis=1)
            rows = rows * _BRANCHES + (sums <= rng.random((count, 1)) * sums[:, -1:]).sum(axis=1)
        return rows
