"""Infers spaces from columns of logged values."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from tenon.spaces import tree
from tenon.spaces.tree import Space

MOST_LEVELS = 16
"""The most values in a range of integers that, if all occur, make an action column discrete."""

# Beyond an offset of this many times a column's range, float32 keeps under four digits of the
# signal.
_LARGE_OFFSET = 1024


class Values(NamedTuple):
    """A summary of a numeric column, from which its space is inferred."""

    low: float
    high: float
    are_levels: bool
    """Whether the column takes every integer in a small range, and no other value."""

    @classmethod
    def of(cls, column: np.ndarray) -> Self:
        low, high = column.min(), column.max()
        are_few = high - low < MOST_LEVELS and (column == column.round()).all()
        return cls(low, high, bool(are_few and len(np.unique(column)) == high - low + 1))


def keyed(by_key: Any) -> Space:
    return spaces.Dict(by_key)


def observation_space(columns: Sequence[Values], options: Sequence[int], is_scalar: bool) -> Space:
    """Returns the observation space for some columns. Numeric columns get no bounds.

    `options` has each column's number of choices, or 0 for a numeric column.
    """
    if all(options):
        return _choices(options, [0] * len(options), is_scalar)
    return spaces.Box(-np.inf, np.inf, () if is_scalar else (len(columns),), _dtype(columns))


def action_space(
    columns: Sequence[Values],
    options: Sequence[int],
    bounds: Sequence[Sequence[float] | None],
    is_scalar: bool,
) -> Space:
    """Returns the action space for some columns. Missing bounds default to the log's range."""
    if all(options):
        return _choices(options, [0] * len(options), is_scalar)
    low, high = np.transpose([x or (y.low, y.high) for x, y in zip(bounds, columns, strict=True)])
    are_whole = (low == low.round()).all() and (high == high.round()).all()
    if are_whole and (high - low < MOST_LEVELS).all() and all(x.are_levels for x in columns):
        return _choices((high - low + 1).astype(int).tolist(), low.astype(int).tolist(), is_scalar)
    dtype, shape = _dtype(columns), () if is_scalar else (len(columns),)
    low, high = (bound.astype(dtype).reshape(shape) for bound in (low, high))
    return spaces.Box(low, high, shape, dtype)


def serves_as_observation(ours: Space, theirs: Space) -> bool:
    """Returns whether an inferred leaf accepts an environment's leaf, whatever its bounds."""
    return _are_alike(ours, theirs) and not any(tree.is_limit(x).any() for x in tree.bounds(ours))


def serves_as_action(ours: Space, theirs: Space) -> bool:
    """Returns whether every action of an inferred leaf is valid in an environment's leaf."""
    return _are_alike(ours, theirs) and all(map(theirs.contains, tree.bounds(ours)))


def _are_alike(ours: Space, theirs: Space) -> bool:
    are_boxes = isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box)
    return are_boxes and ours.shape == theirs.shape and np.dtype(ours.dtype).kind == "f"


def _choices(options: Sequence[int], starts: Sequence[int], is_scalar: bool) -> Space:
    if is_scalar:
        return spaces.Discrete(options[0], start=starts[0])
    return spaces.MultiDiscrete(list(options), start=list(starts))


def _dtype(columns: Sequence[Values]) -> Any:
    is_wide = any(0 < _LARGE_OFFSET * (x.high - x.low) < abs(x.low) for x in columns)
    return np.float64 if is_wide else np.float32
