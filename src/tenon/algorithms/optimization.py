"""Gradient steps."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

T = TypeVar("T")

_ADAM = optax.scale_by_adam(eps=1e-5)


def new_optimizer(weights: Any) -> optax.ScaleByAdamState:
    """Adam's first state, built without compiling a program for each shape."""

    zeros = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(weights)), np.float32)
    return jax.device_put(optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros.copy()))


def descend(
    weights: T, gradient: T, optimizer: Any, learning_rate: Array, max_norm: float | None
) -> tuple[T, Any]:
    if max_norm is not None:
        shrink = max_norm / jnp.maximum(optax.tree.norm(gradient), max_norm)
        gradient = jax.tree.map(lambda leaf: leaf * shrink, gradient)
    direction, optimizer = _ADAM.update(gradient, optimizer)
    return jax.tree.map(lambda w, d: w - learning_rate * d, weights, direction), optimizer


def all_finite(tree: Any) -> Array:
    return jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])).all()


def shuffled_minibatches(rows: int, size: int, epochs: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers `[minibatch, row]` in which each epoch holds each row once, padded with -1.

    Where `size` doesn't divide the rows, the minibatches are made equal: 65 rows go as 33 and 32.
    """
    count = -(-rows // size)
    order = np.full((epochs, count * -(-rows // count)), -1, np.int32)
    for epoch in order:
        epoch[:rows] = rng.permutation(rows)
    return order.reshape(epochs, -1, count).swapaxes(1, 2).reshape(epochs * count, -1)
