"""The policy, which holds everything needed to turn a raw observation into an action."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import Distribution
from tenon.distributions.budgeted import Allowance
from tenon.distributions.heads import Head
from tenon.normalization.observations import ObservationNormalizer
from tenon.normalization.rewards import RewardNormalizer
from tenon.policy.trunk import Trunk
from tenon.replay.trajectory import View
from tenon.settings.algorithm import PolicySettings
from tenon.settings.groups import RewardGroup, group
from tenon.spaces.budget import Capacity
from tenon.spaces.interface import Interface
from tenon.spaces.items import Items


class Actor(eqx.Module):
    """The trained part of a policy. It sees normalized observations."""

    encoder: Trunk
    torso: Any
    """An `MLP`, or with items an `ItemTorso`."""
    head: Head
    rest: tuple[tuple[bool, ...], tuple[bool, ...]] | None = eqx.field(
        static=True, default=None, kw_only=True
    )
    """With `setpoints`, which features are no deviations, and which outputs are locations."""

    @property
    def products(self) -> int:
        """The approximate number of multiplications per observation."""
        return self.torso.products + self.encoder.products

    def exploring(self, amount: Any) -> "Actor":
        """Returns the actor with a new value, such as epsilon, for its head's `exploration`."""
        return eqx.tree_at(lambda actor: actor.head.exploration, self, jnp.asarray(amount))

    def from_features(self, features: Array, mask: Array | None) -> Distribution:
        return self.from_outputs(self.torso(features), features, mask)

    def from_outputs(self, outputs: Array, features: Array, mask: Array | None) -> Distribution:
        """Returns the distribution for `outputs`, which the torso computed from `features`."""
        if self.rest is not None:
            # Taking off what the network would do at rest makes it rest only on the setpoint,
            # whatever the other readings are. That is integral action, which leaves no offset.
            levels, locations = (np.array([x], np.float32) for x in self.rest)
            outputs -= locations * self.torso(features * levels)
        return self.head(outputs, mask)

    def __call__(self, view: View) -> Any:
        """Returns the action distribution, whose type depends on the head."""
        return self.from_features(self.encoder(view), view.mask)


class Policy(eqx.Module):
    observations: ObservationNormalizer
    context: ObservationNormalizer
    rewards: RewardNormalizer
    actor: Actor
    capacity: Capacity | None = eqx.field(static=True, default=None)
    """The source of the budget's capacity, or None without a budget."""
    items: Items | None = eqx.field(static=True, default=None)
    """The items, if some of them may be absent."""

    @classmethod
    def around(cls, actor: Actor, interface: Interface, settings: PolicySettings) -> Self:
        """Returns a policy with this actor and empty normalization statistics."""
        rewards = group(RewardGroup, settings)
        reads_moments = rewards.weigh_calm_rollouts or rewards.rest_when_mastered
        return cls(
            ObservationNormalizer.of(interface.leaves, settings, interface.carried.grown),
            ObservationNormalizer.of(interface.context_leaves, settings),
            RewardNormalizer.empty(
                rewards.center_rewards, reads_moments or settings.robust_normalization
            ),
            actor,
            interface.capacity,
            interface.items if interface.items and interface.items.varying else None,
        )

    @property
    def has_seen_anything(self) -> Array:
        return self.rewards.returns.count[0] > 0

    def reward_scale(self, settings: Any) -> Array:
        return self.rewards.scale() if settings.normalize_rewards else jnp.ones(())

    def reward_offset(self, settings: Any) -> Any:
        """Returns the amount to subtract from each reward before scaling it."""
        offset = self.rewards.offset
        return offset.amount if offset and settings.normalize_rewards else np.float32(0)

    def raw_value(self, value: Array, settings: Any) -> Array:
        """Converts a critic's mean value to the environment's reward units."""
        value, offset = value * self.reward_scale(settings), self.rewards.offset
        if offset and settings.normalize_rewards:
            value += offset.mean_value(settings.gamma)
        return value

    def normalized(self, view: View) -> View:
        """Normalizes a view whose observation has already been through `narrowed`."""
        context = view.context and self.context(view.context)
        if self.capacity is not None or self.items is not None:
            view = view._replace(mask=self._allowance(view))
        return view._replace(observation=self.observations(view.observation), context=context)

    def _allowance(self, view: View) -> Allowance:
        """Returns what limits the action, for the same rows that the view's mask covers."""
        rows = (
            slice(None) if view.layout is None or view.layout.picked is None else view.layout.picked
        )
        mask, capacity, used = view.mask, None, None
        if self.items is not None:
            present = self.items.present(tuple(map(jnp.asarray, view.observation)))[rows]
            mask, used = (
                self.items.masked(mask, present),
                present[:, np.array(self.items.of_columns)],
            )
        if self.capacity is not None:
            capacity = jnp.asarray(self.capacity.read(view.observation), jnp.float32)[rows]
            if self.capacity.leaf is not None:
                origin = self.observations.leaves[self.capacity.leaf].origin_in(jnp)
                capacity += 0 if origin is None else origin.ravel()[-1]
        return Allowance(mask, capacity, used)

    def __call__(self, view: View) -> Distribution:
        return self.actor(self.normalized(view))


def changed(policy: Policy, **fields: Any) -> Policy:
    """Works like `dataclasses.replace`, but skips Equinox's checks.

    Those checks take as long as a small update.
    """
    new = object.__new__(Policy)
    vars(new).update(vars(policy), **fields)
    return new
