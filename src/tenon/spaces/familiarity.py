"""A compact record of what a policy trained on, which says whether an observation is like that.

Its *features* are the readings, and then the last action if the policy sees it.
"""

from typing import Any, NamedTuple, Self

import numpy as np

_MOST_ROWS, _MOST_NUMBERS = 8192, 2**17
_LEAST_ROWS = 1000
_MOST_IN_COMBINATION = 64
_MARGIN = 0.25
"""How far a feature or a combination may pass its range in training, as a share of that range."""
_WILD, _DEAD = 100, 2
"""How far from the middle a value is a glitch, in half widths of the usual range."""
_SHORTEST_OUTAGE = 20
_GOLDEN = (5**0.5 - 1) / 2


class Record(NamedTuple):
    """The ranges of the features, and of their principal components."""

    low: Any
    high: Any
    centre: Any
    axes: Any
    """`[feature, component]`. Times a distance from `centre`, it gives the components."""
    middle: Any
    """A familiar component lies within 1 of this."""
    start: Any
    """A linear fit of the last action to the readings' distances from `centre`."""

    @classmethod
    def of(cls, rows: np.ndarray, readings: int) -> Self:
        rows = _without_glitches(rows.astype(float))
        centre, spread = rows.mean(0), rows.std(0)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=np.ptp(rows, axis=0) > 0)
        standard = (rows - centre) * scale
        axes = np.zeros((len(centre), 1))
        if 1 < len(centre) <= _MOST_IN_COMBINATION:
            axes = np.linalg.eigh(standard.T @ standard)[1]
        # A combination that never varied is allowed what rounding and a little noise would add.
        least, most = _widened(standard @ axes, 0.01 + 1e-6 * np.abs(centre * scale).sum())
        radius = (most - least) / 2
        known, last = standard[:, :readings], (rows - centre)[:, readings:]
        ridge = known.T @ known + 1e-4 * len(rows) * np.eye(readings)
        start = scale[:readings, None] * np.linalg.solve(ridge, known.T @ last)
        ranges = _widened(rows, 1e-6 * np.abs(centre))
        combinations = scale[:, None] * axes / radius, (least + most) / 2 / radius
        return cls(*(np.float32(x) for x in (*ranges, centre, *combinations, start)))

    def is_in_range(self, features: Any) -> Any:
        """Returns whether each feature of each row is within its own range."""
        return (features >= self.low[None]) & (features <= self.high[None])

    def seen_range(self, feature: int) -> tuple[float, float]:
        """Returns a feature's range in training, without the margin."""
        low, high = float(self.low[feature]), float(self.high[feature])
        margin = (high - low) * _MARGIN / (1 + 2 * _MARGIN)
        return low + margin, high - margin

    def is_familiar(self, features: Any) -> Any:
        components = (features - self.centre[None]) @ self.axes - self.middle[None]
        return self.is_in_range(features).all(-1) & (abs(components) <= 1).all(-1)

    def usual_positions(self, readings: Any) -> Any:
        """Returns where the actuators usually were at such readings."""
        size, front = readings.shape[-1], (None,) * (readings.ndim - 1)
        return self.centre[size:][front] + (readings - self.centre[:size][front]) @ self.start


def _widened(rows: np.ndarray, at_least: Any) -> tuple[np.ndarray, np.ndarray]:
    margin = np.maximum(_MARGIN * np.ptp(rows, axis=0), at_least)
    return rows.min(0) - margin, rows.max(0) + margin


def _without_glitches(rows: np.ndarray) -> np.ndarray:
    """Drops the few rows that lie far outside all others, as a code such as -9999 does."""
    low, high = np.quantile(rows, [0.05, 0.95], axis=0)
    distance = np.abs(rows - (low + high) / 2) / np.where(high > low, (high - low) / 2, np.inf)
    is_wild = distance > _WILD
    # A sensor that was dead for a while gives one run of zeros. A real zero comes again and again.
    for column, is_zero in enumerate(((rows == 0) & (distance > _DEAD)).T):
        places = np.flatnonzero(is_zero)
        if len(places) >= _SHORTEST_OUTAGE and places[0] and np.ptp(places) < 1.5 * len(places):
            is_wild[places, column] = True
    return rows if is_wild.any(1).mean() > 0.5 else rows[~is_wild.any(1)]


class Experience:
    """An even sample of all the features that a policy has trained on, and its `Record`."""

    def __init__(self, readings: int, actuators: int) -> None:
        self._readings = readings
        self._most = min(_MOST_ROWS, max(_MOST_NUMBERS // (readings + actuators + 1), 2048))
        # A row's last column is its rank, from 0 to 1. Those below `_share` are in the sample.
        self._parts = [np.zeros((0, readings + actuators + 1), np.float32)]
        self._count, self._seen, self._share = 0, 0, 1.0
        self._record: Record | None = None
        self._is_stale = False
        self._least = _LEAST_ROWS

    @property
    def record(self) -> Record | None:
        """The record, or None until there have been enough steps to judge by."""
        if self._is_stale and self._count >= self._least:
            self._record = Record.of(self._rows()[:, :-1], self._readings)
            self._is_stale = False
        return self._record

    def picks(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns which of `count` new rows belong in the sample, and their ranks for `add`."""
        # Ranks from the golden ratio are even, and never in step with a task's own period.
        ranks = (np.arange(self._seen, self._seen + count) * _GOLDEN % 1).astype(np.float32)
        self._seen += count
        picked = np.flatnonzero(ranks < self._share)
        return picked, ranks[picked]

    def add(self, features: np.ndarray, ranks: np.ndarray) -> None:
        self._parts.append(np.column_stack([features, ranks]))
        self._count, self._is_stale = self._count + len(ranks), features.shape[1] > 0
        if self._count > 1.5 * self._most:
            self._rows()

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        """Returns the record. Only a whole checkpoint gets the sample, which is the user's data."""
        record = self.record and tuple(self.record)
        sample = self._rows(), self._seen, self._share, self._least
        return {"record": record, "sample": None if policy_only else sample}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._record = snapshot["record"] and Record(*snapshot["record"])
        if snapshot["sample"]:
            rows, self._seen, self._share, self._least = snapshot["sample"]
            self._parts, self._count = [rows], len(rows)
        else:
            # A few new steps would give a far narrower record than all the earlier ones.
            self._least = int(0.7 * self._most)

    def _rows(self) -> np.ndarray:
        """Thins the sample to the rows of lowest rank, and returns it."""
        rows = np.concatenate(self._parts)
        if len(rows) > self._most:
            self._share = float(np.partition(rows[:, -1], self._most)[self._most])
            rows = rows[rows[:, -1] < self._share]
        self._parts, self._count = [rows], len(rows)
        return rows
