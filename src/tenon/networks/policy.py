"""A policy: all that it takes to get from a raw observation to an action."""

import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.data.trajectory import View
from tenon.networks.budgeted import Allowance
from tenon.networks.devices import default_device, device_for
from tenon.networks.distributions import Distribution
from tenon.networks.heads import Head
from tenon.networks.layers import MLP
from tenon.networks.normalization import ObservationNormalizer, narrowed
from tenon.networks.precision import in_32_bits
from tenon.networks.reward_scaling import RewardNormalizer
from tenon.networks.trunk import Trunk
from tenon.settings.algorithm import PolicySettings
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
        """About how many multiplications one observation takes."""
        layers = (*self.torso.hidden, self.torso.output)
        return sum(x.weight.size for x in layers) + self.encoder.products

    def exploring(self, amount: Any) -> "Actor":
        """For a head that explores by a set amount, such as epsilon."""
        return eqx.tree_at(lambda actor: actor.head.exploration, self, jnp.asarray(amount))

    def from_features(self, features: Array, mask: Array | None) -> Distribution:
        return self.from_outputs(self.torso(features), features, mask)

    def from_outputs(self, outputs: Array, features: Array, mask: Array | None) -> Distribution:
        """Returns the distribution for the torso's outputs, which came of these features."""
        return self.head(outputs, mask)

    def __call__(self, view: View) -> Any:
        """The distribution, of whichever kind the head makes."""
        return self.from_features(self.encoder(view), view.mask)


class Policy(eqx.Module):
    observations: ObservationNormalizer
    context: ObservationNormalizer
    rewards: RewardNormalizer
    actor: Actor
    capacity: Capacity | None = eqx.field(static=True, default=None)
    """Of the budget."""

    @classmethod
    def around(cls, actor: Actor, interface: Interface, settings: PolicySettings) -> Self:
        """With statistics that have seen nothing."""
        return cls(
            ObservationNormalizer.of(interface.leaves, settings, interface.carried.grown),
            ObservationNormalizer.of(interface.context_leaves, settings),
            RewardNormalizer.empty(
                getattr(settings, "center_rewards", False), settings.robust_normalization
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
        """What to take off each reward, before it is scaled."""
        offset = self.rewards.offset
        return offset.amount if offset and settings.normalize_rewards else np.float32(0)

    def raw_value(self, value: Array, settings: Any) -> Array:
        """A critic's mean value, in the environment's units."""
        value, offset = value * self.reward_scale(settings), self.rewards.offset
        if offset and settings.normalize_rewards:
            value += offset.mean_value(settings.gamma)
        return value

    def normalized(self, view: View) -> View:
        """Of a view that has been `narrowed`."""
        context = view.context and self.context(view.context)
        if self.capacity is not None:
            view = view._replace(mask=Allowance(view.mask, self._capacities(view, self.capacity)))
        return view._replace(observation=self.observations(view.observation), context=context)

    def _capacities(self, view: View, capacity: Capacity) -> Array:
        """For the rows that the mask is of."""
        read = jnp.asarray(capacity.read(view.observation), jnp.float32)
        if capacity.leaf is not None:
            origin = self.observations.leaves[capacity.leaf].origin_in(jnp)
            read += 0 if origin is None else origin.ravel()[-1]
        is_picked = view.layout is not None and view.layout.picked is not None
        return read[view.layout.picked] if is_picked else read  # type: ignore[union-attr]

    def __call__(self, view: View) -> Distribution:
        return self.actor(self.normalized(view))

    def decide(self, view: View, noise: Array | None) -> Array:
        """A row `[action, draw, log-probability]` for each observation, and then any new memory.

        No noise gives the mode. It is one array because each array that leaves JAX costs as much
        as a small network does.
        """
        distribution, memory = self.remembering(view)
        draw = distribution.mode() if noise is None else distribution.sample(noise)
        columns = [distribution.action(draw), draw, distribution.log_prob(draw)[:, None]]
        return jnp.concatenate([*columns, *memory], axis=-1)

    def remembering(self, view: View) -> tuple[Distribution, list[Array]]:
        """Also gives the memory after each row, if there is one."""
        features, memory = self.actor.encoder.remembering(view := self.normalized(view))
        return self.actor.from_features(features, view.mask), [] if memory is None else [memory]


def changed(policy: Policy, **fields: Any) -> Policy:
    """`dataclasses.replace` without Equinox's checks, which take as long as a small update."""
    new = object.__new__(Policy)
    vars(new).update(vars(policy), **fields)
    return new


class CompiledPolicy:
    """A policy made cheap to call from a Python loop, by taking its tree apart only once."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # Each array that is passed costs time at every step, and acting needs no rewards.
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
        """For batches of ever other sizes, which would each be compiled."""
        rows, is_large = len(view.observation[0]), self.policy.actor.products > _LARGE_NETWORK
        noise = None if rng is None else rng.random((rows, self._noise_size), np.float32)
        results = []
        for first in range(0, rows, _SIZES[-1]):
            count = min(rows - first, _SIZES[-1])
            # Where padding costs more than compiling, there are more sizes.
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
