"""Two departures from the papers, for actors that are trained through a critic.

Each has a setting of the same name that turns it off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tenon.networks.distributions import ILLEGAL, Distribution

# How far past a bound a Gaussian's draw goes before it has cost half a nat.
_OVERSHOOT = 0.25


class Remedies(NamedTuple):
    pull_to_best: bool = False
    saturation_push: bool = False


def gradient_only(value: Array) -> Array:
    """Zero, with the gradient of `value`."""
    return value - jax.lax.stop_gradient(value)


def pull_to_best(log_chances: Array, values: Array) -> Array:
    """Zero, with a gradient toward the best combination of choices, by its lead over the mode.

    Choices are drawn independently, so the expected value's own gradient can't leave a combination
    whose neighbours are all worse, however good the critic knows another to be.
    """
    rows = jnp.arange(len(values))
    values = jax.lax.stop_gradient(jnp.where(log_chances > ILLEGAL / 2, values, -jnp.inf))
    lead = values.max(-1) - values[rows, log_chances.argmax(-1)]
    return lead * gradient_only(log_chances[rows, values.argmax(-1)])


def saturation_push(distribution: Distribution, overshoot: Array) -> Array:
    """What to take off the entropy of a distribution that is going where it gets no gradient.

    `overshoot` is what clipping removes from a draw, which would otherwise be free entropy.
    """
    return 0.5 * ((overshoot / _OVERSHOOT) ** 2).sum(-1) + gradient_only(distribution.saturation())
