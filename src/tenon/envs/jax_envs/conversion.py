"""Converts observations and actions inside a compiled program, as `spaces` does on the host.

Nothing here checks a value.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.spaces import tree
from tenon.spaces.actions import ActionLeaf, ActionSpace, Bounded, Choice, Part
from tenon.spaces.leaves import Choices, Leaf


def stored(leaf: Leaf, batch: Array) -> Array:
    if isinstance(leaf, Choices):
        batch = batch - tree.bounds(leaf.space)[0].astype(batch.dtype)[None]
    return batch.astype(jax.dtypes.canonicalize_dtype(leaf.host_dtype))


def action_leaves(actions: ActionSpace, row: Array) -> list[Array]:
    """Converts a flat action to the space's leaves, in the declared dtypes if JAX has them."""
    stretches = _split(row, [leaf.width for leaf in actions.leaves])
    return list(map(_action, actions.leaves, stretches))


def _split(row: Array, widths: list[int]) -> list[Array]:
    return jnp.split(row, np.cumsum(widths, dtype=int)[:-1].tolist()) if widths else []


def _action(leaf: ActionLeaf, stretch: Array) -> Array:
    dtype, low = jax.dtypes.canonicalize_dtype(leaf.space.dtype), tree.bounds(leaf.space)[0]
    # An element that no part covers has low == high.
    sources: list[Any] = [np.ravel(low).astype(dtype)]
    places = np.arange(low.size)
    for part, inner in zip(leaf.parts, _split(stretch, [x.count for x in leaf.parts]), strict=True):
        places[part.elements] = sum(map(len, sources)) + np.arange(part.count)
        sources.append(_values(part, inner, dtype).astype(dtype))
    return jnp.concatenate(sources)[places].reshape(low.shape)


def _values(part: Part, inner: Array, dtype: np.dtype[Any]) -> Array:
    if isinstance(part, Choice):
        whole = jax.dtypes.canonicalize_dtype(np.int64)
        return inner.astype(whole) + part.low.astype(whole)
    # A bound of 0.1 in float32 lies outside the same bound in float64.
    real = jax.dtypes.canonicalize_dtype(np.promote_types(dtype, np.float32))
    inner, low, high = inner.astype(real), part.low.astype(real), part.high.astype(real)
    if isinstance(part, Bounded):
        values = jnp.clip((low + high) / 2 + (high - low) / 2 * inner, low, high)
    else:
        values = jnp.where(np.isfinite(low), low + jax.nn.softplus(inner), inner)
        values = jnp.where(np.isfinite(high), high - jax.nn.softplus(-inner), values)
    return values if dtype.kind == "f" else jnp.rint(values)
