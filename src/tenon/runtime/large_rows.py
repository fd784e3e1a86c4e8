"""Runs networks over a rollout whose observations may be large, such as large images."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.replay.trajectory import View
from tenon.runtime.devices import default_device

T = TypeVar("T")

# On a CPU, a chunk holds about 32 large images. The activations then fit in the cache and in memory
# that the allocator reuses. Larger arrays would have their pages mapped again at every call.
_ELEMENTS_AT_ONCE = 2**20
_ELEMENTS_ON_AN_ACCELERATOR = 2**25
_LARGE_ROW = 2**12
_ROWS_FOR_AN_ESTIMATE = 128


def _rows_and_width(view: View) -> tuple[int, int]:
    leaves = view.observation + view.context
    return len(leaves[0]), sum(math.prod(leaf.shape[1:]) for leaf in leaves)


def _take(tree: T, chosen: Array | np.ndarray) -> T:
    return jax.tree.map(lambda array: array[chosen], tree)


def rows_for_an_estimate(view: View) -> int:
    count, width = _rows_and_width(view)
    return count if width < _LARGE_ROW else min(count, _ROWS_FOR_AN_ESTIMATE)


def thinned(tree: T, view: View) -> T:
    """Returns the rows to estimate a mean from: all, or an even sample if `view`'s are large."""
    count, wanted = len(view.observation[0]), rows_for_an_estimate(view)
    return (
        tree if wanted == count else _take(tree, np.linspace(0, count - 1, wanted).astype(np.int32))
    )


def chunks_for(count: int, view: View) -> int:
    """Returns the number of chunks to split `count` rows of `view` into."""
    on_a_cpu = default_device().platform == "cpu"
    most = _ELEMENTS_AT_ONCE if on_a_cpu else _ELEMENTS_ON_AN_ACCELERATOR
    return min(math.ceil(count * _rows_and_width(view)[1] / most), count) or 1


def in_chunks(function: Callable[[View], T], view: View) -> T:
    """Returns `function(view)`, computed in chunks if all rows at once would take much memory."""
    count = len(view.observation[0])
    if (chunks := chunks_for(count, view)) == 1:
        return function(view)
    size = math.ceil(count / chunks)
    numbers = jnp.minimum(jnp.arange(chunks * size), count - 1).reshape(chunks, size)
    results = jax.lax.map(lambda chunk: function(_take(view, chunk)), numbers)
    return jax.tree.map(lambda x: x.reshape(chunks * size, *x.shape[2:])[:count], results)


def completed(
    values: Array, missing: Array, value_of: Callable[[View], Array], view: View
) -> Array:
    """Returns `value_of(view)`, given `values` that are right except in a few `missing` rows."""
    count, width = _rows_and_width(view)
    if width < _LARGE_ROW:
        return in_chunks(value_of, view)
    size, order = min(count, 16), jnp.argsort(~missing)

    def fill(index: Array, values: Array) -> Array:
        chosen = jax.lax.dynamic_slice_in_dim(order, index * size, size)
        return values.at[chosen].set(value_of(_take(view, chosen)))

    return jax.lax.fori_loop(0, -(-missing.sum() // size), fill, values)
