"""Value networks that have an encoder of their own."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from tenon.data.trajectory import View
from tenon.networks.layers import MLP
from tenon.networks.trunk import Trunk


class Critic(eqx.Module):
    encoder: Trunk
    torsos: Sequence[MLP]

    def __call__(self, view: View, *inputs: Array) -> Array:
        """`[torso, batch, output]`, from a normalized view and any further inputs."""
        features = self.encoder(view, *inputs)
        return jnp.stack([torso(features) for torso in self.torsos])
