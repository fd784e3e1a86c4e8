"""Value networks that have an encoder of their own."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from tenon.policy.encoders import Encoder
from tenon.policy.layers import MLP
from tenon.spaces.observations import Observation


class Critic(eqx.Module):
    encoder: Encoder
    torsos: Sequence[MLP]

    def __call__(self, observation: Observation, *inputs: Array) -> Array:
        """`[torso, batch, output]`, from a normalized observation and any further inputs."""
        features = self.encoder(observation, *inputs)
        return jnp.stack([torso(features) for torso in self.torsos])
