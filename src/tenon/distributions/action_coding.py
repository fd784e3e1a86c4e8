"""Encodes any action for a Q-network, and computes the entropy of each part of the action.

The network has one output for each combination of the *enumerated* choices, so the expectation over
them is exact. The rest of the action is an input to the network. Continuous values go in unchanged.
Choices with too many combinations to enumerate go in as one-hot vectors, which take the gradient of
their probabilities (a straight-through estimator).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from tenon.distributions.basic import ILLEGAL, Product, stretches
from tenon.distributions.remedies import Remedies, gradient_only, pull_to_best, saturation_push
from tenon.spaces.actions import ActionSpace, Bounded, Choice, Ordinal
from tenon.spaces.alternatives import Condition, in_use
from tenon.spaces.items import NO_ITEM, Items, picks

MAX_COMBINATIONS = 128
_DRAWS = 4


class _Coded(NamedTuple):
    """One part of the policy's action in a batch of states, encoded for a Q-network."""

    inputs: Array
    chances: Array
    """`[row, output]`: the probability of each of the network's outputs."""
    entropy: Array
    overshoot: Array


@dataclass(frozen=True)
class _Part(ABC):
    count: int

    @abstractmethod
    def inputs(self, action: Array) -> Array: ...

    @abstractmethod
    def of_policy(self, distribution: Any, draw: Array, action: Array) -> _Coded:
        """Encodes the policy's action, given this part's columns of a draw and of its action."""

    @abstractmethod
    def entropy_target(self, distribution: Any, continuous: Any, discrete: Any) -> Array: ...

    def outputs(self, action: Array) -> Array:
        """Returns a one-hot array `[batch, output]` that selects the action's output."""
        return jnp.ones((len(action), 1))


@dataclass(frozen=True)
class _Continuous(_Part):
    bounded: bool

    def inputs(self, action: Array) -> Array:
        return jnp.clip(action, -1, 1) if self.bounded else action

    def of_policy(self, distribution: Any, draw: Array, action: Array) -> _Coded:
        inputs, entropy = self.inputs(action), -distribution.log_prob(draw)
        return _Coded(inputs, self.outputs(action), entropy, distribution.action(draw) - inputs)

    def entropy_target(self, distribution: Any, continuous: Any, discrete: Any) -> Array:
        return jnp.mean(distribution.elements_used) * continuous


@dataclass(frozen=True)
class _Sampled(_Part):
    options: int

    def inputs(self, action: Array) -> Array:
        return jax.nn.one_hot(action.astype(jnp.int32), self.options).reshape(len(action), -1)

    def of_policy(self, distribution: Any, draw: Array, action: Array) -> _Coded:
        chances = jnp.exp(distribution.log_probs).reshape(len(action), -1)
        inputs = self.inputs(action) + gradient_only(chances)
        return _Coded(inputs, self.outputs(action), distribution.entropy(), action[:, :0])

    def entropy_target(self, distribution: Any, continuous: Any, discrete: Any) -> Array:
        legal = (distribution.log_probs > ILLEGAL / 2).sum(-1)
        return discrete * jnp.log(legal).sum(-1).mean()


class _Quantities(_Sampled):
    """Ordered integers, which the critic takes as inputs in the same way as continuous values."""

    def inputs(self, action: Array) -> Array:
        return action * (2 / (self.options - 1)) - 1

    def of_policy(self, distribution: Any, draw: Array, action: Array) -> _Coded:
        inputs, chances = self.inputs(action), jnp.exp(distribution.log_probs)
        values = self.inputs(jnp.arange(self.options))[None, None]
        mean = (chances * values).sum(-1)
        spread = jnp.sqrt((chances * (values - mean[..., None]) ** 2).sum(-1) + 1e-8)
        # This gives the input the gradient of a reparameterized sample.
        inputs += gradient_only(mean + spread * stop_gradient((inputs - mean) / spread))
        return _Coded(inputs, self.outputs(action), distribution.entropy(), action[:, :0])


class _Enumerated(_Sampled):
    def inputs(self, action: Array) -> Array:
        return action[:, :0]

    def outputs(self, action: Array) -> Array:
        return _joint(list(jax.nn.one_hot(action.astype(jnp.int32), self.options).swapaxes(0, 1)))

    def of_policy(self, distribution: Any, draw: Array, action: Array) -> _Coded:
        chances = _joint(list(jnp.exp(distribution.log_probs).swapaxes(0, 1)))
        return _Coded(action[:, :0], chances, distribution.entropy(), action[:, :0])


def _joint(chances: list[Array], combine: Callable[..., Array] = jnp.multiply) -> Array:
    """Returns the probability of each combination of independent choices `[batch, option]`."""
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
    remedies: Remedies
    choices_compete: bool = False
    """True if a discrete choice shares a budget with other elements of the action."""

    @classmethod
    def of(cls, actions: ActionSpace, remedies: Remedies | None = None) -> Self:
        parts: list[_Part] = []
        inputs, outputs, are_independent = 0, 1, actions.loads is None or actions.width == 1
        references = actions.items.of_parts if actions.items else [()] * len(actions.parts)
        for part, items in zip(actions.parts, references, strict=True):
            # Which choices are enumerated must not depend on the number of items.
            may_join = not items or (picks(items) and outputs == 1)
            if not isinstance(part, Choice):
                parts.append(_Continuous(part.count, isinstance(part, Bounded)))
                inputs += part.count
            elif isinstance(part, Ordinal):
                parts.append(_Quantities(part.count, part.options))
                inputs += part.count
            # A single choice is enumerated at any size, since the actor has as many outputs.
            elif (
                are_independent
                and may_join
                and (
                    outputs * part.options**part.count <= MAX_COMBINATIONS
                    or outputs == part.count == 1
                )
            ):
                parts.append(_Enumerated(part.count, part.options))
                outputs *= part.options**part.count
            else:
                parts.append(_Sampled(part.count, part.options))
                inputs += part.count * part.options
        loads, compete = actions.loads, False
        if loads is not None and np.count_nonzero(loads.slopes) > 1:
            compete = any(loads.slopes[column] for column in loads.choices)
        remedies = remedies or Remedies()
        return cls(tuple(parts), inputs, outputs, actions.conditions, remedies, compete)

    def items_of(self, items: Items) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns the item that each input belongs to, and that of each output."""
        inputs: list[int] = []
        outputs: tuple[int, ...] = (NO_ITEM,)
        for part, references in zip(self.parts, items.of_parts, strict=True):
            if isinstance(part, _Enumerated):
                (outputs,) = references
            else:
                inputs += (
                    x for row in references for x in row[: None if type(part) is _Sampled else 1]
                )
        return tuple(inputs), outputs

    @property
    def choices(self) -> int:
        return sum(part.count for part in self.parts if isinstance(part, _Sampled))

    def effective(self, action: Array) -> Array:
        """Returns the action with zeros for the alternatives of a OneOf that weren't chosen."""
        shares = stretches(action, [part.count for part in self.parts])
        used = [jnp.reshape(in_use(condition, action), (-1, 1)) for condition in self.conditions]
        return jnp.hstack([jnp.where(*pair, 0) for pair in zip(used, shares, strict=True)])

    def taken(self, action: Array) -> tuple[Array, Array]:
        """Returns the network's inputs and a one-hot output selector for actions already taken."""
        shares = stretches(action, [part.count for part in self.parts])
        pairs = list(zip(self.parts, shares, strict=True))
        inputs = jnp.concatenate([part.inputs(share) for part, share in pairs], axis=-1)
        return inputs, _joint([part.outputs(share) for part, share in pairs])

    def of_policy(self, policy: Product, noise: Array) -> tuple[Array, Array, Array]:
        """Returns the network's inputs, each output's probability, and entropies `[row, part]`."""
        draw, counts = policy.sample(noise), [part.count for part in self.parts]
        shares = stretches(draw, counts), stretches(policy.action(draw), counts)
        by_part: Any = zip(self.parts, policy.given(draw).factors, *shares, strict=True)
        inputs, chances, entropies, overshoots = zip(
            *(part.of_policy(*own) for part, *own in by_part), strict=True
        )
        if self.choices_compete:
            pairs = zip(self.parts, inputs, strict=True)
            inputs = tuple(stop_gradient(x) if isinstance(p, _Sampled) else x for p, x in pairs)
        entropy = jnp.stack(entropies, -1)
        if self.remedies.saturation_push:
            entropy -= jnp.stack(list(map(saturation_push, policy.factors, overshoots)), -1)
        return jnp.concatenate(inputs, -1), _joint(list(chances)), entropy

    def averaged(
        self, value_of: Callable[[Array], tuple[Array, Array]], policy: Product, noise: Array
    ) -> tuple[Array, Array]:
        """Returns the values and entropies from `value_of`, with the full policy gradient.

        The critic's gradient doesn't show how much of a budget a choice takes from the other
        elements. Such choices get the likelihood-ratio gradient, averaged over several draws, with
        the other draws as a baseline (Kool et al., 2019).
        """
        if not self.choices_compete:
            return value_of(noise)

        def draw_with(noise: Array) -> tuple[Array, Array, Array]:
            draw, (value, entropies) = policy.sample(noise), value_of(noise)
            shares = stretches(stop_gradient(draw), [part.count for part in self.parts])
            by_part = zip(self.parts, policy.given(draw).factors, shares, strict=True)
            log_chance = sum(x.log_prob(own) for p, x, own in by_part if isinstance(p, _Sampled))
            return value, jnp.broadcast_to(log_chance, value.shape), entropies

        # Rows have independent noise, so shifting the rows gives further independent draws.
        noises = jnp.stack([jnp.roll(noise, shift, 0) for shift in range(_DRAWS)])
        values, log_chances, entropies = jax.vmap(draw_with)(noises)
        leads = stop_gradient(values - values.mean(0, keepdims=True)) * (_DRAWS / (_DRAWS - 1))
        return (values + leads * gradient_only(log_chances)).mean(0), entropies.mean(0)

    def expectation(self, policy: Product, chances: Array, values: Array) -> Array:
        """Returns the expected value over the enumerated choices."""
        choices = [
            choice
            for part, factor in zip(self.parts, policy.factors, strict=True)
            if isinstance(part, _Enumerated)
            for choice in cast(Any, factor).log_probs.swapaxes(0, 1)
        ]
        expected = (chances * values).sum(-1)
        if self.remedies.pull_to_best and len(choices) > 1:
            expected += pull_to_best(_joint(choices, jnp.add), values)
        return expected

    def entropy_targets(self, policy: Product, continuous: Any, discrete: Any) -> Array:
        """Returns each part's target entropy, averaged over the batch's action masks."""
        pairs = zip(self.parts, policy.given(policy.mode()).factors, strict=True)
        return jnp.stack([part.entropy_target(x, continuous, discrete) for part, x in pairs])
