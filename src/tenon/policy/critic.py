"""Value networks. They take normalized views."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tenon.distributions.action_coding import ActionCoding
from tenon.distributions.basic import Distribution, Product
from tenon.nn.encoders import Encoder
from tenon.nn.layers import MLP
from tenon.nn.value_heads import Returns, ValueHead
from tenon.policy.policy import Actor
from tenon.policy.trunk import Trunk
from tenon.replay.trajectory import View


class SharingCritic(NamedTuple):
    """A critic of V(s) that takes the actor's features, and so shares its encoders and memory."""

    context: Encoder
    """The encoder for the inputs that the actor doesn't see."""
    torso: MLP

    def __call__(self, view: View, features: Array) -> Array:
        return self.torso(self.context(view.context + view.observation, features))[:, 0]


class SeparateCritic(NamedTuple):
    """A critic of V(s) with its own encoder."""

    encoder: Trunk
    torso: MLP

    def __call__(self, view: View, features: Array | None = None) -> Array:
        return self.torso(self.encoder(view))[:, 0]


VCritic = SharingCritic | SeparateCritic


class ActorCritic(NamedTuple):
    actor: Actor
    critic: VCritic

    def __call__(self, view: View) -> tuple[Distribution, Array]:
        features = self.actor.encoder(view)
        return self.actor.from_features(features, view.mask), self.critic(view, features)


def lowest(values: Array) -> Array:
    return values.min(axis=0)


class QCritic(eqx.Module):
    """One or more estimates of Q(s, a), for any action space. They share an encoder."""

    encoder: Trunk
    torsos: Sequence[MLP]
    coding: ActionCoding = eqx.field(static=True)
    head: ValueHead = eqx.field(static=True)

    def loss(self, view: View, action: Array, target: Returns | Array) -> tuple[Array, Array]:
        """Returns each row's loss, averaged over estimates, and the values `[estimate, row]`."""
        outputs = self._of_action(view, action)
        target = target if isinstance(target, Returns) else self.head.around(target)
        for_each = Returns(target.atoms[None], target.chances[None])
        return self.head.loss(outputs, for_each).mean(0), self.head.value(outputs)

    def values(self, view: View, action: Array) -> Array:
        """Returns Q(s, a) as `[estimate, row]`."""
        return self.head.value(self._of_action(view, action))

    def returns(self, view: View, policy: Product, noise: Array) -> tuple[Returns, Array]:
        """Returns the return distribution whose mean `expected` gives, and the entropies.

        The distribution is used to build a target.
        """
        inputs, chances, entropies = self.coding.of_policy(policy, noise)
        outputs = self._outputs(view, inputs)
        which = self.head.value(outputs).argmin(0)[..., None]
        lower = jax.lax.select_n(jnp.broadcast_to(which, outputs.shape[1:]), *outputs)
        return self.head.mixture(lower, chances), entropies

    def expected(
        self, view: View, policy: Product, noise: Array, combine: Callable[[Array], Array] = lowest
    ) -> tuple[Array, Array]:
        """Returns E[Q(s, a)] under `policy`, and each action part's entropy as `[row, part]`.

        Both have gradients for the policy. `combine` reduces the first axis, the estimates, to one.
        """

        def value(noise: Array) -> tuple[Array, Array]:
            inputs, chances, entropies = self.coding.of_policy(policy, noise)
            values = combine(self.head.value(self._outputs(view, inputs)))
            return self.coding.expectation(policy, chances, values), entropies

        return self.coding.averaged(value, policy, noise)

    def expectations(self, view: View, policy: Product, noise: Array) -> Array:
        """Returns each estimate's E[Q(s, a)] under `policy`, as `[estimate, row]`.

        The estimates are not combined, because they are of different quantities, such as costs.
        """

        def values(noise: Array) -> tuple[Array, Array]:
            inputs, chances, entropies = self.coding.of_policy(policy, noise)
            return (chances[None] * self.head.value(self._outputs(view, inputs))).sum(-1), entropies

        return self.coding.averaged(values, policy, noise)[0]

    def _of_action(self, view: View, action: Array) -> Array:
        inputs, taken = self.coding.taken(action)
        return (self._outputs(view, inputs) * taken[None, :, :, None]).sum(-2)

    def _outputs(self, view: View, inputs: Array) -> Array:
        features = self.encoder(view, inputs)
        outputs = jnp.stack([torso(features) for torso in self.torsos])
        return outputs.reshape(*outputs.shape[:2], -1, self.head.size)
