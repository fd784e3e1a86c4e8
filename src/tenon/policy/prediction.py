"""An auxiliary task for Q critics: predicting the next observation and the reward.

A return is one noisy number, whereas a transition shows how the action changed every reading.
Features that predict those changes make the values easier to learn (Fujimoto et al., 2025).
"""

from collections.abc import Sequence
from typing import Self, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn.layers import MLP, Dense
from tenon.policy.critic import QCritic
from tenon.replay.batch import Batch

# Without a floor, rounding errors in a constant reading would count as much as a real change.
_LEAST_SCALE = 0.03


class OutcomePredictor(eqx.Module):
    """A linear layer on the last hidden layer of each of a critic's estimates."""

    layers: Sequence[Dense]

    @classmethod
    def of(cls, critic: QCritic, rng: np.random.Generator) -> Self:
        widths = (len(cast(MLP, torso).output.weight) for torso in critic.torsos)
        return cls([Dense(width, critic.encoder.size + 1, rng, gain=0.0) for width in widths])

    def losses(self, hidden: Sequence[Array], wanted: Array) -> Array:
        """Returns each row's Huber loss, which is the squared error up to an error of 1."""
        errors = jnp.abs(
            jnp.stack([layer(x) - wanted for layer, x in zip(self.layers, hidden, strict=True)])
        )
        return jnp.where(errors < 1, errors**2, 2 * errors - 1).mean((0, 2))


def outcomes(critic: QCritic, batch: Batch) -> Array:
    """Returns the change of the critic's inputs in each row's first step, and the row's reward.

    Each column is divided by its size in the batch.
    """
    following = batch.between[0][0] if batch.between else batch.next_view
    change = critic.encoder(following) - critic.encoder(batch.view)
    columns = jnp.concatenate([change, batch.reward[:, None]], axis=1)
    return columns / (jnp.sqrt((columns**2).mean(0, keepdims=True)) + _LEAST_SCALE)
