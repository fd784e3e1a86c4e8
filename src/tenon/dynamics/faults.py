"""Finds the rows in which a sensor had dropped to zero or frozen, which would mislead a model."""

import math

import numpy as np

from tenon.dynamics.columns import Columns
from tenon.dynamics.rows import Rows

_RARE = 0.05
"""What a column does in more than this share of the rows is its way, and no fault."""
_SHORTEST_FREEZE, _BY_CHANCE = 10, 1e-3


def without_faults(rows: Rows, columns: Columns, disturbances: list[int]) -> tuple[Rows, list[str]]:
    """Returns the sound rows, and a sentence for each fault. An episode ends at a fault."""
    is_faulty, notes = np.zeros(len(rows.first), bool), []
    for column in (x for x in range(columns.observed) if columns.options[x] is None):
        values = rows.values[:, column]
        found = {"read 0, far from its other values,": _dropouts(values)}
        if column not in disturbances:
            found["froze while the actions moved,"] = _freezes(values, rows, columns)
        for what, is_own in found.items():
            if 0 < is_own.mean() < _RARE:
                is_faulty |= is_own
                notes.append(
                    f"{columns.names[column]} {what} in {is_own.sum():,} rows. That looks like a "
                    "sensor's fault, so those rows are left out."
                )
    return rows.only(~is_faulty) if notes else rows, notes


def _dropouts(values: np.ndarray) -> np.ndarray:
    is_zero = values == 0
    if not 0 < is_zero.mean() < _RARE:
        return np.zeros_like(is_zero)
    others = np.abs(values[~is_zero])
    # A real zero is reached through smaller values. A column that is only on or off has none.
    return is_zero & bool(others.min() > np.ptp(others) / 2 > 0)


def _freezes(values: np.ndarray, rows: Rows, columns: Columns) -> np.ndarray:
    repeats = (values == np.roll(values, 1)) & (rows.places > rows.first)
    run = np.cumsum(~repeats)
    lengths, actions = np.bincount(run)[run], rows.values[:, columns.actions]
    chance = max(repeats[lengths < _SHORTEST_FREEZE].sum() / len(values), 1e-9)
    unlikely = max(math.log(_BY_CHANCE / len(values)) / math.log(chance), _SHORTEST_FREEZE)
    moves = repeats & (actions != np.roll(actions, 1, axis=0)).any(1)
    is_driven = np.bincount(run, moves)[run] > lengths / 2
    # A reading at its limit is saturated, and one that equals an action is its position.
    is_explained = np.isin(values, [values.min(), values.max()])
    is_explained |= (np.roll(actions, 1, axis=0) == values[:, None]).any(1)
    # A value at which it rests again and again is one that something holds it at.
    rests, times = np.unique(values[~repeats & (lengths >= unlikely / 2)], return_counts=True)
    is_explained |= np.isin(values, rests[times > 1])
    return repeats & (lengths >= unlikely) & is_driven & ~is_explained
