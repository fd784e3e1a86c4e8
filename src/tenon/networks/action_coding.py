"""How any action meets a Q-network, and the entropy of each of its parts.

The network has an output for each combination of the *enumerated* choices, so that the expectation
over them is exact. The rest of the action is its input: continuous values as they are, and choices
too many to enumerate as one-hot rows, whose gradient is that of their probabilities.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array

from tenon.networks.distributions import ILLEGAL, Product, stretches
from tenon.spaces.actions import ActionSpace, Bounded, Choice
from tenon.spaces.alternatives import Condition, in_use

MAX_COMBINATIONS = 128

# How far past a bound a Gaussian's draw goes before it has cost half a nat.
_OVERSHOOT = 0.25


class CriticInputs(NamedTuple):
    """What a policy will do in a batch of states, in the terms of a Q-network."""

    inputs: Array
    chances: Array
    """`[batch, output]`: the probability of each of the network's outputs."""
    entropies: Array
    """`[batch, part]`"""


class Targets(NamedTuple):
    continuous: float
    discrete: float


@dataclass(frozen=True)
class _Part(ABC):
    count: int

    @abstractmethod
    def inputs(self, action: Array) -> Array: ...

    @abstractmethod
    def critic_inputs(self, distribution: Any, noise: Array) -> CriticInputs: ...

    @abstractmethod
    def entropy_target(self, distribution: Any, targets: Targets) -> Array: ...

    def outputs(self, action: Array) -> Array:
        """`[batch, output]`, with a 1 for the action's own."""
        return jnp.ones((len(action), 1))


@dataclass(frozen=True)
class _Continuous(_Part):
    bounded: bool

    def inputs(self, action: Array) -> Array:
        return jnp.clip(action, -1, 1) if self.bounded else action

    def critic_inputs(self, distribution: Any, noise: Array) -> CriticInputs:
        draw = distribution.sample(noise)
        action = distribution.action(draw)
        inputs = self.inputs(action)
        # Randomness that clipping removes would be free entropy, and a mean that had drifted past
        # a bound would feel no gradient to bring it back.
        overshoot = 0.5 * (((action - inputs) / _OVERSHOOT) ** 2).sum(-1)
        entropy = -distribution.log_prob(draw) - overshoot - _as_a_push(distribution.saturation())
        return CriticInputs(inputs, self.outputs(action), entropy)

    def entropy_target(self, distribution: Any, targets: Targets) -> Array:
        return jnp.asarray(self.count * targets.continuous)


@dataclass(frozen=True)
class _Sampled(_Part):
    options: int

    def inputs(self, action: Array) -> Array:
        return jax.nn.one_hot(action.astype(jnp.int32), self.options).reshape(len(action), -1)

    def critic_inputs(self, distribution: Any, noise: Array) -> CriticInputs:
        action = distribution.sample(noise)
        chances = jnp.exp(distribution.log_probs).reshape(len(action), -1)
        inputs = self.inputs(action) + _as_a_push(chances)
        return CriticInputs(inputs, self.outputs(action), self.entropy(distribution))

    def entropy(self, distribution: Any) -> Array:
        return distribution.entropy() - _as_a_push(distribution.saturation())

    def entropy_target(self, distribution: Any, targets: Targets) -> Array:
        legal = (distribution.log_probs > ILLEGAL / 2).sum(-1)
        return targets.discrete * jnp.log(legal).sum(-1).mean()


class _Enumerated(_Sampled):
    def inputs(self, action: Array) -> Array:
        return action[:, :0]

    def outputs(self, action: Array) -> Array:
        return _joint(list(jax.nn.one_hot(action.astype(jnp.int32), self.options).swapaxes(0, 1)))

    def critic_inputs(self, distribution: Any, noise: Array) -> CriticInputs:
        chances = _joint(list(jnp.exp(distribution.log_probs).swapaxes(0, 1)))
        return CriticInputs(self.inputs(noise), chances, self.entropy(distribution))


def _as_a_push(value: Array) -> Array:
    """Zero, with the gradient of `value`."""
    return value - jax.lax.stop_gradient(value)


def _joint(chances: list[Array], combine: Callable[..., Array] = jnp.multiply) -> Array:
    """The probability of each combination of independent events `[batch, option]`."""
    joint = chances[0]
    for each in chances[1:]:
        joint = combine(joint[:, :, None], each[:, None, :]).reshape(len(each), -1)
    return joint


@dataclass(frozen=True)
class ActionCoding:
    parts: tuple[_Part, ...]
    input_size: int
    output_size: int
    conditions: tuple[Condition, ...]

    @classmethod
    def of(cls, actions: ActionSpace) -> Self:
        parts: list[_Part] = []
        inputs, outputs = 0, 1
        for part in actions.parts:
            if not isinstance(part, Choice):
                parts.append(_Continuous(part.count, isinstance(part, Bounded)))
                inputs += part.count
            # One choice of any size costs the critic no more than it costs the actor.
            elif (
                outputs * part.options**part.count <= MAX_COMBINATIONS or outputs == part.count == 1
            ):
                parts.append(_Enumerated(part.count, part.options))
                outputs *= part.options**part.count
            else:
                parts.append(_Sampled(part.count, part.options))
                inputs += part.count * part.options
        return cls(tuple(parts), inputs, outputs, actions.conditions)

    @property
    def choices(self) -> int:
        return sum(part.count for part in self.parts if isinstance(part, _Sampled))

    def effective(self, action: Array) -> Array:
        """With zeros for the alternatives of a OneOf that weren't chosen."""
        shares = stretches(action, [part.count for part in self.parts])
        used = [jnp.reshape(in_use(condition, action), (-1, 1)) for condition in self.conditions]
        return jnp.hstack([jnp.where(*pair, 0) for pair in zip(used, shares, strict=True)])

    def taken(self, action: Array) -> tuple[Array, Array]:
        """The inputs and the one-hot output of actions that were taken."""
        shares = stretches(action, [part.count for part in self.parts])
        pairs = list(zip(self.parts, shares, strict=True))
        inputs = jnp.concatenate([part.inputs(share) for part, share in pairs], axis=-1)
        return inputs, _joint([part.outputs(share) for part, share in pairs])

    def critic_inputs(self, policy: Product, noise: Array) -> CriticInputs:
        shares = stretches(noise, [factor.noise_size for factor in policy.factors])
        triples = zip(self.parts, policy.factors, shares, strict=True)
        inputs, chances, entropies = zip(
            *(p.critic_inputs(d, n) for p, d, n in triples), strict=True
        )
        return CriticInputs(
            jnp.concatenate(inputs, -1), _joint(list(chances)), jnp.stack(entropies, -1)
        )

    def pull_to_best(self, policy: Product, values: Array) -> Array:
        """Zero, with a gradient toward the best of `values` by as much as it beats the mode.

        Choices are drawn independently, so the expected value's own gradient can't leave a
        combination whose neighbours are all worse, however good the critic knows another to be.
        """
        choices = [
            choice
            for part, factor in zip(self.parts, policy.factors, strict=True)
            if isinstance(part, _Enumerated)
            for choice in cast(Any, factor).log_probs.swapaxes(0, 1)
        ]
        if len(choices) < 2:
            return jnp.zeros(len(values))
        log_chances, rows = _joint(choices, jnp.add), jnp.arange(len(values))
        values = jax.lax.stop_gradient(jnp.where(log_chances > ILLEGAL / 2, values, -jnp.inf))
        lead = values.max(-1) - values[rows, log_chances.argmax(-1)]
        return lead * _as_a_push(log_chances[rows, values.argmax(-1)])

    def entropy_targets(self, policy: Product, targets: Targets) -> Array:
        """For each part, averaged over the batch's masks."""
        pairs = zip(self.parts, policy.factors, strict=True)
        return jnp.stack([part.entropy_target(factor, targets) for part, factor in pairs])
