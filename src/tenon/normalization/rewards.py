"""The scaling and centring of rewards. Neither changes which policy is best."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn.layers import on_device
from tenon.normalization.moments import Moments
from tenon.replay.trajectory import Trajectory

_LARGEST_SCALED_REWARD = 10.0
# The mean reward, in standard deviations, at which centring starts and at which it is complete.
_LARGE_OFFSET = (4, 8)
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
        """Returns statistics that start at about the same scale, but adapt quickly to new rewards.

        The critics were trained at the current scale, so it must not jump.
        """
        # This calls the base method, since a subclass's scale may be that of centred rewards.
        largest = jnp.minimum(self.largest_reward, ReturnScale.scale(self))
        return replace(self, returns=self.returns.as_of(_FEW_STEPS), largest_reward=largest)

    def scale(self) -> Array:
        """Returns the number to divide rewards by: the returns' standard deviation, with a floor.

        Constant returns have no deviation, and the first reward after a long run of zeros dwarfs
        it. The floor keeps scaled rewards moderate in both cases and, unlike clipping, keeps their
        ratios.
        """
        size = jnp.maximum(self.largest_reward, jnp.abs(self.returns.mean[0]))
        scale = jnp.maximum(self.returns.spread, size / _LARGEST_SCALED_REWARD)
        return jnp.where(scale > 0, scale, 1)


class RewardOffset(eqx.Module):
    """Subtracts a large mean reward, as long as actions don't seem to affect when episodes end.

    A constant reward adds the same amount to every policy's value if episodes never terminate, or
    if all terminate at the same length. Otherwise the constant rewards longer or shorter episodes,
    and is part of the task.
    """

    rewards: Moments
    centred: ReturnScale
    """The return statistics of the rewards minus their mean."""
    shortest: Array
    """The length of the shortest episode that has terminated."""
    longest: Array
    """The greatest length that an episode has reached. A truncated episode counts as endless."""
    amount: Array
    """The amount to subtract from each reward."""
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
        """Adds each row's centred reward, and its episode's centred return and length so far."""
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
        """The fraction of the mean reward to subtract.

        It is 0 for a constant reward, because a negative constant drives a Q-learner to explore.
        """
        (low, high), spread = _LARGE_OFFSET, self.rewards.spread
        size = jnp.abs(self.rewards.mean[0]) / jnp.where(spread > 0, spread, jnp.inf)
        is_safe = self.is_on & (self.shortest >= self.longest)
        return jnp.clip((size - low) / (high - low), 0, 1) * is_safe

    def mean_value(self, gamma: Any) -> Array:
        """Returns how much centring lowers a state's value, averaged over an episode's states."""
        length, gap = jnp.minimum(self.shortest, 1e9), jnp.maximum(1 - gamma, 1e-6)
        unreached = (1 - gap) * -jnp.expm1(length * jnp.log1p(-gap)) / (length * gap)
        return self.amount * (1 - unreached) / gap


class RewardNormalizer(ReturnScale):
    offset: RewardOffset | None

    @classmethod
    def empty(cls, centres: bool = False, keeps_moments: bool = False) -> Self:
        offset = RewardOffset.empty(centres) if centres or keeps_moments else None
        return cls(Moments.empty(()), _number(0), offset)

    def loosened(self) -> Self:
        if (offset := self.offset) is not None:
            rewards = offset.rewards.as_of(_FEW_STEPS)
            offset = replace(offset, rewards=rewards, centred=offset.centred.loosened())
        return replace(super().loosened(), offset=offset)

    def scale(self) -> Array:
        plain = super().scale()
        if self.offset is None:
            return plain
        return (1 - self.offset.share) * plain + self.offset.share * self.offset.centred.scale()


def _number(value: float) -> Array:
    return on_device(np.array(value, float))
