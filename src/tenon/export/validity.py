"""The checks that `act` makes of its inputs, written in JAX so that they can be exported."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.spaces import tree
from tenon.spaces.actions import ActionLeaf, Unbounded
from tenon.spaces.leaves import _LARGEST, Choices, Flags, Leaf, MaskEntries

SOUND, UNFAMILIAR, INVALID = 0, 1, 2
"""The values of an export's status."""

# A stacked frame is an observation minus its offset, and each of those is below `_LARGEST`.
_LARGEST_IN_A_STATE = 4 * _LARGEST
_LARGEST_ACTION = 2**62


def all_of(checks: Iterable[Array]) -> Array:
    """Returns whether every element of every check is true."""
    return reduce(jnp.logical_and, (check.all() for check in checks), jnp.asarray(True))


def is_observation(leaf: Leaf, x: Array) -> Array:
    """Returns, for each element of a raw leaf, whether `Leaf.convert` would accept it."""
    if isinstance(leaf, Choices):
        return _is_whole_within(x, *tree.bounds(leaf.space))
    if isinstance(leaf, Flags):
        return _is_whole_within(x, 0, _largest_flag(leaf))
    if x.dtype.kind == "f":
        return jnp.abs(x.astype(np.promote_types(x.dtype, np.float32))) < _LARGEST
    if x.dtype.itemsize < 8:
        return jnp.asarray(True)
    # The graph holds a uint64 as an int64, in which the largest ones are negative.
    most = int(_LARGEST) - 1
    return _is_whole_within(x, 0 if x.dtype.kind == "u" else -most, most)


def is_state(leaf: Leaf | None, x: Array) -> Array:
    """Returns whether each value is valid in a leaf's frame stack, or in the memory if no leaf."""
    if leaf is None or leaf.dtype.kind == "f":
        return jnp.abs(x) < _LARGEST_IN_A_STATE
    if isinstance(leaf, Choices):
        return _is_whole_within(x, 0, np.array(leaf.sizes, np.float32) - 1)
    if isinstance(leaf, Flags):
        return _is_whole_within(x, 0, _largest_flag(leaf))
    return _is_whole_within(x, *map(float, (np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)))


def is_moderate(normalized: Any) -> Array:
    """Returns whether a normalized observation is far from overflowing a network."""
    arrays = (x for x in jax.tree.leaves(normalized) if x.dtype.kind == "f")
    return all_of(jnp.abs(x) < _LARGEST for x in arrays)


def within_dtype(leaf: ActionLeaf, x: Array) -> Array:
    """Clips an action that lacks a bound to what its dtype holds, as `act` does."""
    if not any(isinstance(part, Unbounded) for part in leaf.parts):
        return x
    is_real = x.dtype.kind == "f"
    limits: Any = (np.finfo if is_real else np.iinfo)(x.dtype)
    wide = np.promote_types(x.dtype, np.float32) if is_real else np.dtype(np.int64)
    number = float if is_real else int
    ends = max(number(limits.min), -_LARGEST_ACTION), min(number(limits.max), _LARGEST_ACTION)
    low, high = (np.clip(bound, *ends).astype(wide) for bound in tree.bounds(leaf.space))
    return jnp.clip(x.astype(wide), low, high).astype(x.dtype)


def convertible(row: Array) -> Array:
    """Clips an action row, so that no element overflows an int64."""
    return jnp.clip(row, -float(_LARGEST_ACTION), float(_LARGEST_ACTION))


def _largest_flag(leaf: Flags) -> int:
    return 2 if isinstance(leaf, MaskEntries) else 1


def _is_whole_within(x: Array, low: Any, high: Any) -> Array:
    if x.dtype.kind != "f":
        x = x.astype(np.int64)
        return (x >= np.asarray(low, np.int64)) & (x <= np.asarray(high, np.int64))
    x = x.astype(np.promote_types(x.dtype, np.float32))
    return (x >= low) & (x <= high) & (x == jnp.floor(x))
