"""The objectives of on-policy algorithms. Every array has a value for each row."""

from typing import Any

import jax.numpy as jnp
from jax import Array


def weighted_mean(values: Array, weight: Array) -> Array:
    """Returns the weighted mean. Rows of weight 0 are padding, and may hold anything."""
    return jnp.where(weight, weight * values, 0).sum() / jnp.maximum(weight.sum(), 1)


def variance(values: Array, weight: Array) -> Array:
    return weighted_mean((values - weighted_mean(values, weight)) ** 2, weight)


def standardized(values: Array, weight: Array) -> Array:
    return (values - weighted_mean(values, weight)) / (jnp.sqrt(variance(values, weight)) + 1e-8)


def probability_ratio(log_prob: Array, old_log_prob: Array) -> Array:
    """Returns r = π(a|s) / π_old(a|s)."""
    # A ratio above e**20 only means that the update has failed, and its gradient would overflow.
    return jnp.exp(jnp.minimum(log_prob - old_log_prob, 20))


def clipped_objective(ratio: Array, advantage: Array, clip: Any) -> Array:
    """Returns min(r A, clip(r, 1 - ε, 1 + ε) A), equation 7 of Schulman et al., 2017."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def adapted_penalty(factor: Array, kl: Array, target: Any) -> Array:
    """Returns the next coefficient of the KL penalty, as in section 4 of Schulman et al., 2017.

    The coefficient is clipped, so that it can recover after a long time on one side of the target.
    """
    change = jnp.where(kl > 1.5 * target, 2.0, jnp.where(kl < target / 1.5, 0.5, 1.0))
    return jnp.clip(factor * change, 2.0**-10, 2.0**16)
