"""The Adam optimizer.

Adam treats a network's whole gradient as one vector. For small networks, the cost of a step depends
on the number of kernels that it runs, and this needs one kernel instead of several per array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from tenon.nn.layers import MLP
from tenon.runtime.devices import on_the_host

T = TypeVar("T")

_BETAS = (0.9, 0.999)
_EPSILON = 1e-5


class AdamState(NamedTuple):
    count: Any
    mu: Any
    nu: Any


class Adam(NamedTuple):
    """Adam (Kingma and Ba, 2015), with optional clipping of the gradient's norm."""

    learning_rate: Any
    max_grad_norm: Any = None
    penalty: Callable[[Any], Any] | None = None
    """A function of the weights that `minimize` adds to the loss."""

    def init(self, weights: Any) -> AdamState:
        """Returns the initial state. NumPy builds it, to avoid compiling a program per shape."""
        zeros = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(weights)), np.float32)
        return on_the_host(AdamState(np.zeros((), np.int32), zeros, zeros.copy()))

    def minimize(
        self, loss: Callable[[T], tuple[Array, Any]], weights: T, state: Any
    ) -> tuple[T, Any, Any]:
        """Takes one step on `loss`, which gives `(value, aux)`. Returns `(weights, state, aux)`."""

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
        # Folding the bias corrections into two scalars leaves one division per weight, not three.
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
