"""The scaling and centring of rewards. Neither changes which policy is best."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.data.trajectory import Trajectory
from tenon.networks.layers import on_device
from tenon.networks.moments import Moments

_LARGEST_SCALED_REWARD = 10.0
# In the rewards' own spreads: the means from which an offset is taken out in part, and in full.
_LARGE_OFFSET = (4, 8)
_CALM = 30
_FEW_STEPS = 2048
_NEVER = 1e30


class ReturnScale(eqx.Module):
    returns: Moments
    largest_reward: Array

    @classmethod
    def empty(cls) -> "ReturnScale":
        return ReturnScale(Moments.empty(()), _number(0))

    def fold(self, reward: Array, discounted_return: Array, valid: Array) -> Self:
        largest = jnp.maximum(self.largest_reward, jnp.where(valid, jnp.abs(reward), 0).max())
        returns = self.returns.fold(discounted_return.ravel(), valid.ravel())
        return replace(self, returns=returns, largest_reward=largest)

    def loosened(self) -> Self:
        """It begins where it is, as the critics need, and soon follows the rewards to come."""
        # Through the class, since a normalizer's own scale may be that of centred rewards.
        largest = jnp.minimum(self.largest_reward, ReturnScale.scale(self))
        return replace(self, returns=self.returns.as_of(_FEW_STEPS), largest_reward=largest)

    def scale(self) -> Array:
        """What to divide rewards by.

        Constant returns have no spread, and a first reward after a long drought dwarfs it. A floor
        keeps both moderate, and unlike a clip it leaves rewards in proportion.
        """
        size = jnp.maximum(self.largest_reward, jnp.abs(self.returns.mean[0]))
        scale = jnp.maximum(self.returns.spread, size / _LARGEST_SCALED_REWARD)
        return jnp.where(scale > 0, scale, 1)


class RewardOffset(eqx.Module):
    """A large mean reward, which is taken off for as long as no action has ended an episode.

    A constant adds the same to every policy's value if episodes never terminate, or if all do so at
    one length. Otherwise it pays for staying or for leaving, and is part of the task.
    """

    rewards: Moments
    centred: ReturnScale
    """Of the rewards less their mean."""
    shortest: Array
    """The least length at which an episode has terminated."""
    longest: Array
    """The greatest that any has reached. A truncated one would have gone on for ever."""
    amount: Array
    """What to take off each reward."""
    is_on: bool = eqx.field(static=True)

    @classmethod
    def empty(cls, is_on: bool) -> Self:
        centred = ReturnScale.empty()
        return cls(Moments.empty(()), centred, _number(_NEVER), _number(0), _number(0), is_on)

    def with_rewards(self, reward: Array, valid: Array) -> Self:
        return replace(self, rewards=self.rewards.fold(reward.ravel(), valid.ravel()))

    def with_episodes(
        self, trajectory: Trajectory, centred: Array, returns: Array, lengths: Array
    ) -> Self:
        """Given each row's centred reward, and its episode's centred return and length so far."""
        valid = trajectory.valid
        ends = jnp.where(valid & trajectory.terminated, lengths, _NEVER)
        reached = jnp.where(valid, jnp.where(trajectory.truncated, _NEVER, lengths), 0)
        folded = replace(
            self,
            centred=self.centred.fold(centred, returns, valid),
            shortest=jnp.minimum(self.shortest, ends.min()),
            longest=jnp.maximum(self.longest, reached.max()),
        )
        return replace(folded, amount=folded.share * self.rewards.mean[0])

    @property
    def share(self) -> Array:
        """Of the mean. A constant reward is left: below zero, it drives a Q-learner to explore."""
        (low, high), spread = _LARGE_OFFSET, self.rewards.spread
        size = jnp.abs(self.rewards.mean[0]) / jnp.where(spread > 0, spread, jnp.inf)
        is_safe = self.is_on & (self.shortest >= self.longest)
        return jnp.clip((size - low) / (high - low), 0, 1) * is_safe

    def mean_value(self, gamma: Any) -> Array:
        """What has been taken off the value of an episode's average state."""
        length, gap = jnp.minimum(self.shortest, 1e9), jnp.maximum(1 - gamma, 1e-6)
        unreached = (1 - gap) * -jnp.expm1(length * jnp.log1p(-gap)) / (length * gap)
        return self.amount * (1 - unreached) / gap


class RewardNormalizer(ReturnScale):
    offset: RewardOffset | None

    @classmethod
    def empty(cls, centres: bool = False, is_robust: bool = False) -> Self:
        offset = RewardOffset.empty(centres) if centres or is_robust else None
        return cls(Moments.empty(()), _number(0), offset)

    def loosened(self) -> Self:
        if (offset := self.offset) is not None:
            rewards = offset.rewards.as_of(_FEW_STEPS)
            offset = replace(offset, rewards=rewards, centred=offset.centred.loosened())
        return replace(super().loosened(), offset=offset)

    def significance(self, spread: Array) -> Array:
        """Of a rollout whose rewards have this spread, from 0 to 1.

        If every rollout's advantages were scaled to one size, the many without a rare, huge loss
        would outvote the few with one, and the policy would run the risk for a small gain.
        """
        assert self.offset is not None
        usual = self.offset.rewards.spread
        return jnp.where((spread > 0) & (_CALM * spread < usual), _CALM * spread / usual, 1)

    def scale(self) -> Array:
        plain = super().scale()
        if self.offset is None:
            return plain
        return (1 - self.offset.share) * plain + self.offset.share * self.offset.centred.scale()


def _number(value: float) -> Array:
    return on_device(np.array(value, float))
