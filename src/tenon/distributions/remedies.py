"""Two additions to the published algorithms, for actors that are trained through a critic.

Each has a setting of the same name that turns it off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tenon.distributions.basic import ILLEGAL, Distribution

# A Gaussian's draw that lies this far past a bound is penalized by half a nat.
_OVERSHOOT = 0.25


class Remedies(NamedTuple):
    pull_to_best: bool = False
    saturation_push: bool = False


def gradient_only(value: Array) -> Array:
    """Returns zero, with the gradient of `value`."""
    return value - jax.lax.stop_gradient(value)


def pull_to_best(log_chances: Array, values: Array) -> Array:
    """Returns zero, with a gradient that pulls the policy toward the best combination of choices.

    The pull is proportional to that combination's lead in value over the mode. Choices are drawn
    independently, so the gradient of the expected value alone can't leave a combination whose
    neighbours are all worse, even if the critic knows a much better one.
    """
    rows = jnp.arange(len(values))
    values = jax.lax.stop_gradient(jnp.where(log_chances > ILLEGAL / 2, values, -jnp.inf))
    lead = values.max(-1) - values[rows, log_chances.argmax(-1)]
    return lead * gradient_only(log_chances[rows, values.argmax(-1)])


def saturation_push(distribution: Distribution, overshoot: Array) -> Array:
    """Returns a penalty on the entropy of a distribution that is moving where it gets no gradient.

    `overshoot` is the part of a draw that clipping removes, which would otherwise be free entropy.
    """
    return 0.5 * ((overshoot / _OVERSHOOT) ** 2).sum(-1) + gradient_only(distribution.saturation())
