"""The natural gradient, and a step along it within a KL limit (Schulman et al., 2015)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from tenon.losses.policy_gradient import weighted_mean
from tenon.policy.policy import Actor
from tenon.replay.trajectory import View

_BACKTRACK = 0.8
_MOST_BACKTRACKS = 30


def conjugate_gradient(multiply: Callable[[Array], Array], b: Array, iterations: Any) -> Array:
    """Solves Ax = b for a positive definite A, given only the function `multiply`, v -> Av."""

    def iterate(carry: Any) -> Any:
        count, x, residual, direction = carry
        product, size = multiply(direction), residual @ residual
        length = size / (direction @ product)
        residual -= length * product
        return (
            count + 1,
            x + length * direction,
            residual,
            residual + (residual @ residual) / size * direction,
        )

    def unsolved(carry: Any) -> Array:
        return (carry[0] < iterations) & (carry[2] @ carry[2] > 1e-10 * (b @ b))

    return jax.lax.while_loop(unsolved, iterate, (0, jnp.zeros_like(b), b, b))[1]


def fisher_product(actor: Actor, view: View, weight: Array) -> Callable[[Array], Array]:
    """Returns the function v -> Fv, where F is the Fisher matrix of the actor's flattened weights.

    F is the Hessian of the mean KL from `actor`. The KL's gradient is zero at `actor`, so F = JᵀHJ,
    where J is the Jacobian of the head's inputs and H is the KL's Hessian with respect to them. The
    network is then differentiated once instead of twice.
    """
    weights, unravel = ravel_pytree(actor)

    def to_head(weights: Array) -> Any:
        moved = unravel(weights)
        return moved.head, moved.torso(moved.encoder(view))

    def kl(moved: Any) -> Array:
        return weighted_mean(here[0](here[1], view.mask).kl(moved[0](moved[1], view.mask)), weight)

    here, forward = jax.linearize(to_head, weights)
    backward = jax.linear_transpose(forward, weights)
    _, curvature = jax.linearize(jax.grad(kl), here)
    return lambda vector: backward(curvature(forward(vector)))[0]


def line_search(is_acceptable: Callable[[Array], Array]) -> Array:
    """Backtracks to the largest acceptable fraction of a step. Returns 0 if it finds none."""

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        share = _BACKTRACK ** carry[0]
        return carry[0] + 1, jnp.where(is_acceptable(share), share, 0)

    def goes_on(carry: tuple[Array, Array]) -> Array:
        return (carry[0] < _MOST_BACKTRACKS) & (carry[1] == 0)

    return jax.lax.while_loop(goes_on, attempt, (jnp.zeros(()), jnp.zeros(())))[1]
