"""The policy, which holds everything needed to turn a raw observation into an action."""

import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import Distribution
from tenon.distributions.budgeted import Allowance
from tenon.distributions.heads import Head
from tenon.nn.layers import MLP
from tenon.normalization.observations import ObservationNormalizer, narrowed
from tenon.normalization.rewards import RewardNormalizer
from tenon.policy.trunk import Trunk
from tenon.replay.trajectory import View
from tenon.runtime.devices import default_device, device_for
from tenon.runtime.precision import in_32_bits
from tenon.settings.algorithm import PolicySettings
from tenon.settings.groups import RewardGroup, group
from tenon.spaces.budget import Capacity
from tenon.spaces.interface import Interface

_SIZES = (1, 16, 128, 1024)
_LARGE_NETWORK = 10**6


class Actor(eqx.Module):
    """The trained part of a policy. It sees normalized observations."""

    encoder: Trunk
    torso: MLP
    head: Head

    @property
    def products(self) -> int:
        """The approximate number of multiplications per observation."""
        layers = (*self.torso.hidden, self.torso.output)
        return sum(x.weight.size for x in layers) + self.encoder.products

    def exploring(self, amount: Any) -> "Actor":
        """Returns the actor with a new value, such as epsilon, for its head's `exploration`."""
        return eqx.tree_at(lambda actor: actor.head.exploration, self, jnp.asarray(amount))

    def from_features(self, features: Array, mask: Array | None) -> Distribution:
        return self.from_outputs(self.torso(features), features, mask)

    def from_outputs(self, outputs: Array, features: Array, mask: Array | None) -> Distribution:
        """Returns the distribution for `outputs`, which the torso computed from `features`."""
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
        if self.capacity is not None:
            view = view._replace(mask=Allowance(view.mask, self._capacities(view, self.capacity)))
        return view._replace(observation=self.observations(view.observation), context=context)

    def _capacities(self, view: View, capacity: Capacity) -> Array:
        """Returns the budget's capacity for the same rows that the view's mask covers."""
        read = jnp.asarray(capacity.read(view.observation), jnp.float32)
        if capacity.leaf is not None:
            origin = self.observations.leaves[capacity.leaf].origin_in(jnp)
            read += 0 if origin is None else origin.ravel()[-1]
        is_picked = view.layout is not None and view.layout.picked is not None
        return read[view.layout.picked] if is_picked else read  # type: ignore[union-attr]

    def __call__(self, view: View) -> Distribution:
        return self.actor(self.normalized(view))

    def decide(self, view: View, noise: Array | None) -> Array:
        """Returns a row `[action, draw, log-probability, new memory if any]` per observation.

        If `noise` is None, the draw is the mode. The results share one array, because each array
        that leaves JAX costs as much as running a small network.
        """
        distribution, memory = self.remembering(view)
        draw = distribution.mode() if noise is None else distribution.sample(noise)
        columns = [distribution.action(draw), draw, distribution.log_prob(draw)[:, None]]
        return jnp.concatenate([*columns, *memory], axis=-1)

    def remembering(self, view: View) -> tuple[Distribution, list[Array]]:
        """Returns the distribution, and a list that holds the memory after each row, if any."""
        features, memory = self.actor.encoder.remembering(view := self.normalized(view))
        return self.actor.from_features(features, view.mask), [] if memory is None else [memory]


def changed(policy: Policy, **fields: Any) -> Policy:
    """Works like `dataclasses.replace`, but skips Equinox's checks.

    Those checks take as long as a small update.
    """
    new = object.__new__(Policy)
    vars(new).update(vars(policy), **fields)
    return new


class CompiledPolicy:
    """A policy that is cheap to call from a Python loop, since its tree is flattened only once."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # Each array passed costs time at every step, and acting doesn't need the reward statistics.
        acting = changed(policy, rewards=None)
        self._arrays, structure = jax.tree.flatten(acting)
        self._placed: dict[int, list[Array]] = {}
        self._decide = _compiled(structure)
        if jax.config.read("jax_enable_x64"):
            self._decide = in_32_bits(self._decide)
        origins = ObservationNormalizer.origins(policy.observations)
        self._origins = origins if any(x is not None and x.any() for x in origins) else None
        self._noise_size = policy.actor.head.noise_size

    def __call__(self, view: View, rng: np.random.Generator | np.ndarray | None) -> np.ndarray:
        rows = len(view.observation[0])
        if rows not in self._placed:
            # A computation runs where its arrays have been put.
            device = device_for(rows * self.policy.actor.products)
            is_alone = len({device, default_device(), *self._arrays[-1].devices()}) == 1
            self._placed[rows] = self._arrays if is_alone else jax.device_put(self._arrays, device)
        if self._origins:
            view = view._replace(observation=narrowed(view.observation, self._origins))
        shape = rows, self._noise_size
        noise = rng.random(shape, np.float32) if isinstance(rng, np.random.Generator) else rng
        return np.asarray(self._decide(self._placed[rows], view, noise))

    def padded(self, view: View, rng: np.random.Generator | None) -> np.ndarray:
        """Calls the policy on a batch padded to one of a few sizes, to limit recompilation."""
        rows, is_large = len(view.observation[0]), self.policy.actor.products > _LARGE_NETWORK
        noise = None if rng is None else rng.random((rows, self._noise_size), np.float32)
        results = []
        for first in range(0, rows, _SIZES[-1]):
            count = min(rows - first, _SIZES[-1])
            # Large networks use more sizes, since padding costs them more than compiling does.
            size = (
                1 << (count - 1).bit_length() if is_large else min(x for x in _SIZES if x >= count)
            )
            chosen = first + np.minimum(np.arange(size), count - 1)
            results.append(
                self(view.rows(chosen), None if noise is None else noise[chosen])[:count]
            )
        return np.concatenate(results)


@functools.lru_cache(maxsize=64)
def _compiled(structure: Any) -> Callable[..., Array]:
    def decide(arrays: list[Array], view: View, noise: Array | None) -> Array:
        return structure.unflatten(arrays).decide(view, noise)

    return jax.jit(decide)
