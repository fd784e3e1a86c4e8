"""Finds the readings that follow exactly from other columns, such as a copy of the last action.

They need no fitting. Left among a model's inputs, an error column would also bring its setpoint in.
"""

from typing import Any, NamedTuple

import numpy as np

from tenon.datasets.held_out import evenly
from tenon.dynamics.rows import Rows

_PROBES, _CHECKED = 8, 20_000


class Identity(NamedTuple):
    """A column's next value as a signed sum. `sources` count through a row and then the next."""

    column: int
    sources: list[int]
    signs: list[int]

    def __call__(self, row: Any, after: Any) -> Any:
        size = row.shape[-1]
        return sum(
            sign * (row[..., x] if x < size else after[..., x - size])
            for x, sign in zip(self.sources, self.signs, strict=True)
        )

    def holds_in(self, rows: Rows) -> bool:
        steps = evenly(np.flatnonzero(rows.is_followed), _CHECKED)
        row, after = (rows.values[x].astype(float) for x in (steps, steps + 1))
        target = after[:, self.column]
        return bool(
            (np.abs(self(row, after) - target) <= _tolerance(target, row[:, self.column])).all()
        )

    @property
    def is_a_sum_over_time(self) -> bool:
        """Whether it adds something up, as a valve's position adds up its moves."""
        return self.column in self.sources and len(self.sources) > 1


def identities_in(rows: Rows, readings: list[int], observed: int) -> list[Identity]:
    """Returns the identities, in an order in which each needs only the ones before it."""
    steps, size = evenly(np.flatnonzero(rows.is_followed), _CHECKED), rows.values.shape[1]
    both = np.hstack([rows.values[steps], rows.values[steps + 1, :observed]], dtype=float)
    # Of a reading and its distance from a setpoint, the derived one jumps more.
    jumps = {x: (both[:, size + x] - both[:, x]).std() for x in readings}
    found: list[Identity] = []
    for column in sorted(readings, key=lambda x: -jumps[x]):
        barred = {size + column, *(size + x.column for x in found)}
        sources = [x for x in range(both.shape[1]) if x not in barred and np.ptp(both[:, x])]
        if len(found) < len(readings) - 1 and (own := _identity(both, column, size, sources)):
            found.append(own)
    return found[::-1]


def _tolerance(values: np.ndarray, before: np.ndarray) -> float:
    """Returns how far off an identity may be: a trace of the changes, or float32's rounding."""
    return 1e-3 * (values - before).std() + 5e-7 * np.abs(values).max()


def _identity(both: np.ndarray, column: int, size: int, sources: list[int]) -> Identity | None:
    target = both[:, size + column]
    if not (changes := np.flatnonzero(target != both[:, column])).size:
        return Identity(column, [column], [1])
    tolerance = _tolerance(target, both[:, column])
    probes = evenly(changes, _PROBES)
    # The first term is nothing, so that a single source is tried before any pair.
    terms = np.c_[np.zeros(len(probes)), both[probes][:, sources], -both[probes][:, sources]]
    misses = terms[:, :, None] + terms[:, None, :] - target[probes, None, None]
    for pair in np.argwhere((np.abs(misses) <= tolerance).all(0))[:64].tolist():
        signs, places = np.transpose([divmod(x - 1, len(sources)) for x in pair if x] or [(0, 0)])
        own = Identity(column, [sources[x] for x in places], (1 - 2 * signs).tolist())
        if (np.abs(own(both[:, :size], both[:, size:]) - target) <= tolerance).all():
            return own
    return None
