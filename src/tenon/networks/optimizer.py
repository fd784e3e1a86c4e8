"""Gradient steps.

Adam sees a network's gradient as one vector. With small networks a step's cost is the
number of kernels that it runs, and this way it takes one instead of several for each array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from tenon.networks.devices import on_the_host
from tenon.networks.layers import MLP

T = TypeVar("T")

_BETAS = (0.9, 0.999)
_EPSILON = 1e-5


class AdamState(NamedTuple):
    count: Any
    mu: Any
    nu: Any


class Adam(NamedTuple):
    """Kingma and Ba, 2015."""

    learning_rate: Any
    max_grad_norm: Any = None
    penalty: Callable[[Any], Any] | None = None
    """Added to each loss that `minimize` is given."""

    def init(self, weights: Any) -> AdamState:
        """Built without compiling a program for each shape."""
        zeros = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(weights)), np.float32)
        return on_the_host(AdamState(np.zeros((), np.int32), zeros, zeros.copy()))

    def minimize(
        self, loss: Callable[[T], tuple[Array, Any]], weights: T, state: Any
    ) -> tuple[T, Any, Any]:
        """One step. `loss` gives a number and anything else, which is handed on as the third."""

        def penalized(weights: T) -> tuple[Array, Any]:
            value, rest = loss(weights)
            return value + self.penalty(weights) if self.penalty else value, rest

        gradient, rest = jax.grad(penalized, has_aux=True)(weights)
        return *self.descend(weights, gradient, state), rest

    def descend(self, weights: T, gradient: Any, state: Any) -> tuple[T, Any]:
        vector, unravel = ravel_pytree(gradient)
        if self.max_grad_norm is not None:
            vector *= self.max_grad_norm / jnp.maximum(jnp.linalg.norm(vector), self.max_grad_norm)
        (first, second), count = _BETAS, state.count + (state.count < np.iinfo(np.int32).max)
        mu = first * state.mu + (1 - first) * vector
        nu = second * state.nu + (1 - second) * vector**2
        # With the bias corrections in two numbers, a weight takes one division instead of three.
        root = jnp.sqrt(1 - second**count)
        rate = self.learning_rate * root / (1 - first**count)
        step = rate * mu / (jnp.sqrt(nu) + _EPSILON * root)
        stepped = jax.tree.map(jnp.subtract, weights, unravel(step))
        return _projected(stepped), AdamState(count, mu, nu)


def _projected(weights: T) -> T:
    def is_mlp(node: Any) -> bool:
        return isinstance(node, MLP)

    return jax.tree.map(lambda x: x.projected() if is_mlp(x) else x, weights, is_leaf=is_mlp)


def all_finite(tree: Any) -> Array:
    return jnp.isfinite(jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])).all()
