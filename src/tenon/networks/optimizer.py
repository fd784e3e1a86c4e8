"""Gradient steps.

Adam sees a network's gradient as one vector. With small networks a step's cost is the
number of kernels that it runs, and this way it takes one instead of several for each array.
"""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

T = TypeVar("T")

_ADAM = optax.scale_by_adam(eps=1e-5)


def new_optimizer(weights: Any) -> optax.ScaleByAdamState:
    """Adam's first state, built without compiling a program for each shape."""

    zeros = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(weights)), np.float32)
    return jax.device_put(optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros.copy()))


def descend(
    weights: T, gradient: T, optimizer: Any, learning_rate: Array | float, max_norm: float | None
) -> tuple[T, Any]:
    vector, unravel = ravel_pytree(gradient)
    if max_norm is not None:
        vector *= max_norm / jnp.maximum(jnp.linalg.norm(vector), max_norm)
    direction, optimizer = _ADAM.update(vector, optimizer)
    return jax.tree.map(jnp.subtract, weights, unravel(learning_rate * direction)), optimizer


def all_finite(tree: Any) -> Array:
    return jnp.isfinite(jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])).all()


def shuffled_minibatches(
    valid: np.ndarray, size: int, epochs: int, rng: np.random.Generator
) -> np.ndarray:
    """Row numbers `[minibatch, row]` in which each epoch holds each valid row once.

    Where `size` doesn't divide the rows, the minibatches are made equal: 65 rows go as 33 and 32.
    They are padded with -1 to a shape that doesn't depend on which rows are valid.
    """
    most = math.ceil(len(valid) / size)
    size = math.ceil(len(valid) / most)
    rows = np.flatnonzero(valid)
    count = math.ceil(len(rows) / size)
    order = np.full((epochs, size * count), -1, np.int32)
    for epoch in order:
        epoch[: len(rows)] = rng.permutation(rows)
    order = order.reshape(epochs, size, count).swapaxes(1, 2).reshape(epochs * count, size)
    return np.pad(order, [(0, epochs * (most - count)), (0, 0)], constant_values=-1)


def shuffled_sequences(
    sequences: np.ndarray, valid: np.ndarray, size: int, epochs: int, rng: np.random.Generator
) -> np.ndarray:
    """As `shuffled_minibatches`, but `[minibatch, time, sequence]` of whole `sequences`."""
    is_used = (valid[sequences] & (sequences >= 0)).any(axis=0)
    chosen = shuffled_minibatches(is_used, size // len(sequences), epochs, rng)
    return np.where(chosen[:, None] >= 0, sequences[:, chosen].swapaxes(0, 1), -1)


def number_of(minibatches: Array) -> Array:
    """How many of `shuffled_minibatches` are more than padding."""
    return (minibatches.reshape(len(minibatches), -1)[:, 0] >= 0).sum()
