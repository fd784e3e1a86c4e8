"""Value networks. They take normalized views."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tenon.distributions.action_coding import ActionCoding
from tenon.distributions.basic import Distribution, Product
from tenon.nn.encoders import Encoder
from tenon.nn.items import Torso
from tenon.nn.value_heads import Returns, ValueHead
from tenon.policy.policy import Actor
from tenon.policy.trunk import Trunk
from tenon.replay.trajectory import View


class SharingCritic(NamedTuple):
    """A critic of V(s) that takes the actor's features, and so shares its encoders and memory."""

    context: Encoder
    """The encoder for the inputs that the actor doesn't see."""
    torso: Torso

    def __call__(self, view: View, features: Array) -> Array:
        return self.torso(self.context(view.context + view.observation, features))[:, 0]


class SeparateCritic(NamedTuple):
    """A critic of V(s) with its own encoder."""

    encoder: Trunk
    torso: Torso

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
    torsos: Sequence[Torso]
    coding: ActionCoding = eqx.field(static=True)
    head: ValueHead = eqx.field(static=True)

    def loss(
        self,
        view: View,
        action: Array,
        target: Returns | Array,
        auxiliary: Callable[[Sequence[Array]], Array] | None = None,
    ) -> tuple[Array, Array]:
        """Returns each row's loss, averaged over estimates, and the values `[estimate, row]`.

        `auxiliary` gives a further loss for each row, from the estimates' last hidden layers.
        """
        outputs, hidden = self._of_action(view, action)
        target = target if isinstance(target, Returns) else self.head.around(target)
        for_each = Returns(target.atoms[None], target.chances[None])
        losses = self.head.loss(outputs, for_each).mean(0)
        return losses + auxiliary(hidden) if auxiliary else losses, self.head.value(outputs)

    def values(self, view: View, action: Array) -> Array:
        """Returns Q(s, a) as `[estimate, row]`."""
        return self.head.value(self._of_action(view, action)[0])

    def advantages(self, view: View, action: Array, policy: Product, noise: Array) -> Array:
        """Returns Q(s, a) - E[Q(s, ·)] under `policy`, as `[estimate, row]`."""
        inputs, chances, _ = self.coding.of_policy(policy, noise)
        usual = (chances[None] * self.head.value(self._outputs(view, inputs))).sum(-1)
        return self.values(view, action) - usual

    def only(self, estimate: int) -> "QCritic":
        """Returns a critic with one of the estimates, counted round and round."""
        return replace(self, torsos=[self.torsos[estimate % len(self.torsos)]])

    def returns(
        self, view: View, policy: Product, noise: Array, averages: bool = False
    ) -> tuple[Returns, Array]:
        """Returns the distribution of returns that a target is built from, and the entropies.

        It is the lowest estimate's, or if `averages` is true, an even mixture of all.
        """
        inputs, chances, entropies = self.coding.of_policy(policy, noise)
        outputs, count = self._outputs(view, inputs), len(self.torsos)
        is_lowest = jax.nn.one_hot(self.head.value(outputs).argmin(0), count, axis=0)
        weights = jnp.where(averages, 1 / count, is_lowest) * chances[None]
        joined = (jnp.concatenate(list(each), axis=1) for each in (outputs, weights))
        return self.head.mixture(*joined), entropies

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

    def _of_action(self, view: View, action: Array) -> tuple[Array, list[Any]]:
        """Returns the outputs for the action that was taken, and the last hidden layers."""
        inputs, taken = self.coding.taken(action)
        hidden = self._hidden(view, inputs)
        return (self._read_out(hidden) * taken[None, :, :, None]).sum(-2), hidden

    def _outputs(self, view: View, inputs: Array) -> Array:
        return self._read_out(self._hidden(view, inputs))

    def _hidden(self, view: View, inputs: Array) -> list[Any]:
        features = self.encoder(view, inputs)
        return [torso.features(features) for torso in self.torsos]

    def _read_out(self, hidden: Sequence[Any]) -> Array:
        outputs = jnp.stack([torso.output(x) for torso, x in zip(self.torsos, hidden, strict=True)])
        return outputs.reshape(*outputs.shape[:2], -1, self.head.size)
