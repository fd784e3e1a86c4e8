"""The spaces that columns of logged values suggest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.spaces import tree
from tenon.spaces.tree import Space

MOST_LEVELS = 16
"""An action of whole numbers is a choice if it takes every value in a range of at most so many."""

# In a column's own ranges. Beyond it, float32 keeps under four digits of the signal.
_LARGE_OFFSET = 1024


def keyed(by_key: Any) -> Space:
    return spaces.Dict(by_key)


def observation_space(
    columns: Sequence[np.ndarray], options: Sequence[int], is_scalar: bool
) -> Space:
    """`options` counts each column's choices, and is 0 for numbers. Those get no bounds."""
    if all(options):
        return _choices(options, [0] * len(options), is_scalar)
    return spaces.Box(-np.inf, np.inf, () if is_scalar else (len(columns),), _dtype(columns))


def action_space(columns: Sequence[np.ndarray], options: Sequence[int], is_scalar: bool) -> Space:
    """Numbers are bounded by the log's least and greatest, since it says nothing beyond those."""
    if all(options):
        return _choices(options, [0] * len(options), is_scalar)
    low, high = (np.array([bound(x) for x in columns]) for bound in (np.min, np.max))
    if (high - low < MOST_LEVELS).all() and all(map(_takes_each_whole_number, columns)):
        return _choices((high - low + 1).astype(int).tolist(), low.astype(int).tolist(), is_scalar)
    dtype, shape = _dtype(columns), () if is_scalar else (len(columns),)
    low, high = (bound.astype(dtype).reshape(shape) for bound in (low, high))
    return spaces.Box(low, high, shape, dtype)


def serves_as_observation(ours: Space, theirs: Space) -> bool:
    """Whether a leaf that was inferred can take an environment's, whatever its bounds."""
    return _are_alike(ours, theirs) and not any(tree.is_limit(x).any() for x in tree.bounds(ours))


def serves_as_action(ours: Space, theirs: Space) -> bool:
    """Whether every action of a leaf that was inferred is one of an environment's."""
    return _are_alike(ours, theirs) and all(map(theirs.contains, tree.bounds(ours)))


def _are_alike(ours: Space, theirs: Space) -> bool:
    are_boxes = isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box)
    return are_boxes and ours.shape == theirs.shape and np.dtype(ours.dtype).kind == "f"


def _takes_each_whole_number(column: np.ndarray) -> bool:
    return bool((column == column.round()).all() and len(np.unique(column)) == np.ptp(column) + 1)


def _choices(options: Sequence[int], starts: Sequence[int], is_scalar: bool) -> Space:
    if is_scalar:
        return spaces.Discrete(options[0], start=starts[0])
    return spaces.MultiDiscrete(list(options), start=list(starts))


def _dtype(columns: Sequence[np.ndarray]) -> Any:
    is_wide = any(0 < _LARGE_OFFSET * np.ptp(x) < abs(x[0]) for x in columns)
    return np.float64 if is_wide else np.float32
