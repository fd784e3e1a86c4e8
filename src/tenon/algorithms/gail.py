"""The discriminator of generative adversarial imitation learning (Ho and Ermon, 2016).

It encodes observations and actions in the same way as a Q-network.
"""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Algorithm, Metrics
from tenon.distributions.action_coding import ActionCoding
from tenon.losses.adversarial import discriminator_loss
from tenon.nn.items import ItemTorso, Torso
from tenon.nn.layers import MLP
from tenon.nn.optimizer import Adam
from tenon.nn.recurrent import shortened
from tenon.normalization.observations import ObservationNormalizer
from tenon.policy.builder import Networks
from tenon.policy.trunk import Purpose, Trunk
from tenon.replay.batch import Batch
from tenon.settings import imitation
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Numbers


class Discriminator(eqx.Module):
    encoder: Trunk
    torso: Torso
    coding: ActionCoding = eqx.field(static=True)
    is_quantity: tuple[bool, ...] = eqx.field(static=True)
    """Whether each torso input is a numeric quantity, rather than a category or a learnt feature.
    """
    is_bounded: tuple[bool, ...] = eqx.field(static=True)
    """Whether each torso input is limited in size.

    Learnt features would otherwise grow to evade the gradient penalty, and saturate every tanh.
    """

    def features(self, normalizer: ObservationNormalizer, batch: Batch) -> tuple[Array, Array]:
        """Returns the torso's inputs, and a one-hot selector of each action's output."""
        inputs, taken = self.coding.taken(self.coding.effective(batch.action))
        view = batch.view._replace(observation=normalizer(batch.view.observation))
        features = self.encoder(view, inputs)
        if any(self.is_bounded):
            flags = np.array([self.is_bounded])
            features = jnp.where(flags, shortened(features * flags), features)
        return features, taken

    def logits(self, features: Array, taken: Array) -> Array:
        return (self.torso(features) * taken).sum(-1)


class State(NamedTuple):
    network: Discriminator
    normalizer: ObservationNormalizer
    """The discriminator's own normalizer, fitted to both the expert's and the policy's steps."""
    optimizer: Any


class GAIL(imitation.GAIL, Algorithm):
    gradient_penalty: Any

    @classmethod
    def of(cls, settings: Any) -> Self:
        # The discriminator doesn't depend on the inner learner's settings.
        return cls.made_of(vars(super().of(settings)) | {"learner": None})

    @property
    def optimizer(self) -> Adam:
        return Adam(self.discriminator_learning_rate)

    def init(self, networks: Networks) -> State:
        interface, encoder = networks.interface, networks.trunk(Purpose.ACTION_VALUE)
        coding, hidden = ActionCoding.of(interface.actions), self.discriminator_hidden
        inputs = encoder.size + coding.input_size

        def mlp(inputs: int, outputs: int) -> MLP:
            return MLP(inputs, hidden, outputs, "tanh", networks.rng, output_gain=0.0)

        wiring = networks.wiring_for(coding, 1)
        torso = (
            ItemTorso(inputs, wiring, mlp, networks.rng)
            if wiring
            else mlp(inputs, coding.output_size)
        )
        kinds = _kinds_of_feature(encoder, interface) + [(True, False)] * coding.input_size
        is_quantity = tuple(quantity for quantity, _ in kinds)
        is_bounded = tuple(learnt and self.bound_features for _, learnt in kinds)
        network = Discriminator(encoder, torso, coding, is_quantity, is_bounded)
        normalizer = ObservationNormalizer.of(interface.leaves, networks.settings)
        return State(network, normalizer, self.optimizer.init(network))

    def update(self, state: State, batch: tuple[Batch, Batch], key: Array) -> tuple[State, Metrics]:
        """Takes one gradient step on a pair of batches: the expert's and the policy's.

        The policy batch's `noise` interpolates between the two for the gradient penalty.
        """

        def loss(network: Discriminator) -> tuple[Array, Metrics]:
            expert, own = (network.features(state.normalizer, each) for each in batch)
            of_expert, of_own = network.logits(*expert), network.logits(*own)
            loss = discriminator_loss(of_expert, of_own)
            accuracy = ((of_expert > 0).mean() + (of_own < 0).mean()) / 2
            metrics = {"discriminator_loss": loss, "discriminator_accuracy": accuracy}
            if self.gradient_penalty is not None:
                between = jax.tree.map(lambda a, b: a + batch[1].noise * (b - a), expert, own)
                loss += self.gradient_penalty * self._squared_slope(network, *between).mean()
            return loss, metrics

        network, moments, metrics = self.optimizer.minimize(loss, state.network, state.optimizer)
        return State(network, state.normalizer, moments), metrics

    def _squared_slope(self, network: Discriminator, features: Array, taken: Array) -> Array:
        """Returns the zero-centred gradient penalty (Thanh-Tung et al., 2019).

        It is applied between expert and policy steps, so the reward slopes toward the expert even
        where the two are easy to tell apart. Categorical features get only a share of it, because
        any two categories lie close together. Under the full penalty the reward would hardly depend
        on the category, and the policy would take the most common action in all of them.
        """
        slope = jax.grad(lambda features: network.logits(features, taken).sum())(features)
        return slope**2 @ jnp.where(np.array(network.is_quantity), 1, self.category_penalty_share)


def has_several_choices(interface: Interface) -> bool:
    """Returns whether an action consists of more than one discrete choice.

    Independent choices can't represent a mixture of two expert actions. They settle on the most
    common one, unless the reward distinguishes observations early in training and the policy keeps
    exploring until it distinguishes them too.
    """
    return ActionCoding.of(interface.actions).choices > 1


def _kinds_of_feature(trunk: Trunk, interface: Interface) -> list[tuple[bool, bool]]:
    """Returns for each feature whether it is of a leaf of numbers, and whether weights made it."""

    def of_leaves(seen: bool) -> list[tuple[bool, bool]]:
        return [
            (isinstance(leaf, Numbers), bool(jax.tree.leaves(encoder)))
            for leaf, encoder, sees in zip(interface.leaves, trunk.leaves, trunk.sees, strict=True)
            if encoder is not None and sees == seen
            for _ in range(encoder.size)
        ]

    first, last = [] if trunk.own_torso else of_leaves(seen=True), of_leaves(seen=False)
    # The items' features come first, and their encoder has already limited their size.
    first = [(False, False)] * (trunk.items.size if trunk.items else 0) + first
    is_the_users = bool(trunk.own_encoder or trunk.own_torso)
    return first + [(False, is_the_users)] * (trunk.size - len(first) - len(last)) + last
