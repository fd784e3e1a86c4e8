"""Converts trees of JAX arrays to and from the named NumPy arrays that checkpoints hold."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from tenon.runtime.devices import on_the_host

T = TypeVar("T")


def to_arrays(tree: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(leaf) for name, leaf in named(tree).items()}


def from_arrays(like: T, arrays: Mapping[str, np.ndarray]) -> T:
    """Returns the tree `like` filled from `arrays`. Raises ValueError if they don't fit it."""
    expected = named(like)
    for name in expected.keys() ^ arrays.keys():
        raise ValueError(f"{name} is {'missing' if name in expected else 'unexpected'}")
    for name, leaf in expected.items():
        if (arrays[name].shape, arrays[name].dtype) != (leaf.shape, leaf.dtype):
            raise ValueError(f"{name} has the wrong shape or dtype")
        if not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} is not finite")
    return jax.tree.unflatten(
        jax.tree.structure(like), on_the_host([arrays[name] for name in expected])
    )


def named(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
