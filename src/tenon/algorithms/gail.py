"""GAIL's discriminator. Its output is the logarithm of how much likelier the expert is than the
policy to take a step, and it reads observations and actions as SAC's critic does.
"""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.data.dataset import Dataset
from tenon.networks.action_coding import ActionCoding
from tenon.networks.layers import MLP
from tenon.networks.normalization import ObservationNormalizer
from tenon.networks.optimizer import all_finite, descend
from tenon.networks.trunk import Purpose, Trunk
from tenon.settings import GAIL
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Numbers

# Any two categories' features lie close together. Under the full penalty the reward would hardly
# depend on the category, and a policy would take the expert's commonest action in all of them.
_SMOOTHING_OF_CATEGORIES = 0.01


class Network(eqx.Module):
    encoder: Trunk
    torso: MLP
    coding: ActionCoding = eqx.field(static=True)
    smoothing: tuple[float, ...] = eqx.field(static=True)
    """For each feature, the share of the gradient penalty that it bears."""

    def __init__(self, interface: Interface, settings: GAIL, rng: np.random.Generator) -> None:
        self.encoder = Trunk(Purpose.ACTION_VALUE, interface, settings.learner, rng)
        self.coding = coding = ActionCoding.of(interface.actions)
        inputs = self.encoder.size + coding.input_size
        self.torso = MLP(
            inputs, settings.discriminator_hidden, coding.output_size, "tanh", rng, output_gain=0.0
        )
        self.smoothing = tuple(_smoothing(self.encoder, interface) + [1.0] * coding.input_size)

    def features(self, normalizer: ObservationNormalizer, steps: Dataset) -> tuple[Array, Array]:
        """The torso's inputs, and the one-hot output that belongs to each action."""
        inputs, taken = self.coding.taken(self.coding.effective(steps.action))
        view = steps.view._replace(observation=normalizer(steps.view.observation))
        return self.encoder(view, inputs), taken

    def logits(self, features: Array, taken: Array) -> Array:
        return (self.torso(features) * taken).sum(-1)

    def squared_slope(self, features: Array, taken: Array) -> Array:
        slope = jax.grad(lambda features: self.logits(features, taken).sum())(features)
        return (slope**2 * np.array(self.smoothing)[None]).sum(-1)


def _smoothing(trunk: Trunk, interface: Interface) -> list[float]:
    """Only quantities bear the whole penalty. Learnt features could outgrow it anyway."""

    def of_leaves(seen: bool) -> list[float]:
        return [
            1.0 if isinstance(leaf, Numbers) else _SMOOTHING_OF_CATEGORIES
            for leaf, encoder, sees in zip(interface.leaves, trunk.leaves, trunk.sees, strict=True)
            if encoder is not None and sees == seen
            for _ in range(encoder.size)
        ]

    first, last = [] if trunk.own_torso else of_leaves(seen=True), of_leaves(seen=False)
    return first + [_SMOOTHING_OF_CATEGORIES] * (trunk.size - len(first) - len(last)) + last


class Discriminator(NamedTuple):
    network: Network
    normalizer: ObservationNormalizer
    """Its own, over the expert's steps and the policy's alike."""
    optimizer: Any


@jax.jit
def logits(network: Network, normalizer: ObservationNormalizer, steps: Dataset) -> Array:
    """For batches `[batch, step]`."""
    return jax.lax.map(lambda batch: network.logits(*network.features(normalizer, batch)), steps)


def _loss(
    network: Network,
    normalizer: ObservationNormalizer,
    pair: tuple[Dataset, Dataset],
    mix: Array,
    penalty: float | None,
) -> tuple[Array, dict[str, Array]]:
    expert, own = (network.features(normalizer, steps) for steps in pair)
    of_expert, of_own = network.logits(*expert), network.logits(*own)
    loss = (jax.nn.softplus(-of_expert) + jax.nn.softplus(of_own)).mean() / 2
    metrics = {
        "discriminator_loss": loss,
        "discriminator_accuracy": ((of_expert > 0).mean() + (of_own < 0).mean()) / 2,
    }
    if penalty:
        # Centred on zero, between the two kinds of step (Thanh-Tung et al., 2019), so that the
        # reward slopes toward the expert even where the two are easily told apart.
        between, taken = jax.tree.map(lambda a, b: a + mix[:, None] * (b - a), expert, own)
        loss += penalty * network.squared_slope(between, taken).mean()
    return loss, metrics


@partial(jax.jit, static_argnames="penalty")
def train(
    discriminator: Discriminator,
    pairs: tuple[Dataset, Dataset],
    mixes: Array,
    rate: Array,
    penalty: float | None,
) -> tuple[Discriminator, dict[str, Array]]:
    """A gradient step on each pair of batches `[step, row]`: the expert's, and the policy's."""
    network, normalizer, optimizer = discriminator
    seen = jax.tree.map(lambda a, b: jnp.concatenate([a[0], b[0]]), *(x.view[0] for x in pairs))
    normalizer = normalizer.fold(seen, jnp.ones(len(seen[0]), bool))

    def step(carry: tuple[Network, Any], batch: Any) -> tuple[tuple[Network, Any], Any]:
        gradient, metrics = jax.grad(_loss, has_aux=True)(carry[0], normalizer, *batch, penalty)
        return descend(carry[0], gradient, carry[1], rate, None), metrics

    (network, optimizer), metrics = jax.lax.scan(step, (network, optimizer), (pairs, mixes))
    trained = Discriminator(network, normalizer, optimizer)
    return trained, jax.tree.map(jnp.mean, metrics) | {"finite": all_finite((trained, metrics))}
