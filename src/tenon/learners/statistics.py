"""Updates a policy's normalization statistics from rollouts and datasets."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.datasets.held_out import evenly
from tenon.datasets.log import Log
from tenon.losses.returns import running_returns
from tenon.normalization.observations import ObservationNormalizer, narrowed
from tenon.normalization.rewards import RewardNormalizer
from tenon.policy.linear_prior import ActorWithPrior, with_fitted_prior
from tenon.policy.policy import Policy, changed
from tenon.replay.dataset import Dataset
from tenon.replay.trajectory import Trajectory, View
from tenon.runtime.large_rows import thinned
from tenon.runtime.programs import program, unoptimized_program

T = TypeVar("T")
D = TypeVar("D", Dataset, Log)

ROWS_AT_ONCE = 1024
_FEW_NUMBERS = 8192
_ROWS_FOR_A_PRIOR = 2**15
_MOST_ROWS = 2**18
"""The most rows of a dataset that are used for its observation statistics."""


def flattened(tree: T) -> T:
    """Merges the time and slot axes of every array."""
    return jax.tree.map(lambda x: x.reshape(math.prod(x.shape[:2]), *x.shape[2:]), tree)


def running_totals_at_first(policy: Policy, slots: int) -> np.ndarray:
    """Returns the initial running totals for `fold_statistics`.

    Each slot has a return. With reward centring, it also has a centred return and a length.
    """
    return np.zeros(slots if policy.rewards.offset is None else (slots, 3), np.float32)


def fold_statistics(
    policy: Policy, trajectory: Trajectory, so_far: Array, gamma: Any
) -> tuple[Policy, Array]:
    """Returns the policy with updated statistics, and the totals of the open episodes."""
    flat = flattened(trajectory)
    view, valid = thinned((flat.view, flat.valid), flat.view)
    rewards, so_far = _fold_rewards(policy.rewards, trajectory, so_far, gamma)
    folded = replace(
        policy,
        observations=policy.observations.fold(view.observation, valid),
        context=policy.context.fold(view.context, valid),
        rewards=rewards,
    )
    return folded, so_far


_fold_many, _fold_few = program(fold_statistics), unoptimized_program(fold_statistics)


def folded_statistics(
    policy: Policy, trajectory: Trajectory, so_far: Any, gamma: Any
) -> tuple[Policy, Array]:
    """Calls `fold_statistics` from Python. The policy that it returns has no actor."""
    numbers = sum(x.size for x in trajectory.view.observation + trajectory.view.context)
    fold = _fold_few if numbers <= _FEW_NUMBERS else _fold_many
    # A compiled call would only copy the actor's weights.
    return fold(changed(policy, actor=None), trajectory, so_far, np.float32(gamma))


def _fold_rewards(
    normalizer: RewardNormalizer, trajectory: Trajectory, so_far: Array, gamma: Any
) -> tuple[RewardNormalizer, Array]:
    reward, valid = trajectory.reward, trajectory.valid
    if (offset := normalizer.offset) is None:
        so_far, returns = running_returns(trajectory, so_far, gamma)
        return normalizer.fold(reward, returns, valid), so_far
    # The three sums share one scan, along a new last axis.
    offset = offset.with_rewards(reward, valid)
    centred = reward - offset.rewards.mean[0]
    rows = trajectory._replace(
        reward=jnp.stack([reward, centred, jnp.ones_like(centred)], -1),
        start=trajectory.start[..., None],
        valid=valid[..., None],
    )
    so_far, sums = running_returns(rows, so_far, jnp.array([[gamma, gamma, 1]]))
    returns, centred_returns, lengths = jnp.unstack(sums, axis=-1)
    offset = offset.with_episodes(trajectory, centred, centred_returns, lengths)
    return replace(normalizer.fold(reward, returns, valid), offset=offset), so_far


def chunks(rows: np.ndarray, most: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Splits rows into equal batches, each with a mask that is False for padding."""
    size = min(len(rows), most)
    places = np.arange(-(-len(rows) // size) * size).reshape(-1, size)
    return list(zip(rows[np.minimum(places, len(rows) - 1)], places < len(rows), strict=True))


_fold = jax.jit(ObservationNormalizer.fold)


def anchored_to(data: D, policy: Policy) -> tuple[D, Policy]:
    """Subtracts the observation offsets from the data, and casts it to float32.

    Returns the data and the policy. If the policy has seen no observations yet, its offsets are
    first estimated from the data.
    """
    sample = evenly(np.arange(len(data.action)), _MOST_ROWS)
    normalizer = policy.observations.anchored(data.view.rows(sample).observation)
    view = data.view._replace(observation=narrowed(data.view.observation, normalizer.origins()))
    return data._replace(view=view), replace(policy, observations=normalizer)


def _with_observations(view: View, policy: Policy) -> Policy:
    normalizer, sample = (
        policy.observations,
        evenly(np.arange(len(view.observation[0])), _MOST_ROWS),
    )
    for rows, valid in chunks(sample, ROWS_AT_ONCE):
        normalizer = _fold(normalizer, view.rows(rows).observation, valid)
    return replace(policy, observations=normalizer)


def with_statistics_of(dataset: Dataset, policy: Policy) -> Policy:
    """Returns the policy with the dataset's observation statistics, which are then frozen."""
    normalizer = _with_observations(dataset.view, policy).observations
    return replace(policy, observations=normalizer.frozen())


def with_prior_of(
    data: Dataset | Log, rows: np.ndarray, policy: Policy, may_replace: bool = True
) -> Policy:
    """Fits the policy's linear prior to these rows, if it has one."""
    if not isinstance(policy.actor, ActorWithPrior):
        return policy
    rows = evenly(rows, _ROWS_FOR_A_PRIOR)
    actions = data.action[rows], data.action[rows - 1]
    return with_fitted_prior(policy, data.view.rows(rows), *actions, may_replace)


_fold_logged_rewards = jax.jit(_fold_rewards)


def with_statistics_of_log(log: Log, policy: Policy, settings: Any) -> Policy:
    """Returns the policy with its observation and reward statistics updated from a log.

    Every reward is used, since one termination or one large reward can decide the reward scale.
    """
    rewards, so_far = policy.rewards, running_totals_at_first(policy, 1)
    truncated = ~np.roll(log.acted, -1) & ~log.terminated
    columns = log.rewards_within(settings.reward_bounds), log.start, log.terminated, truncated
    for rows, valid in chunks(np.flatnonzero(log.acted), 16 * ROWS_AT_ONCE):
        reward, *flags = (column[rows, None] for column in columns)
        steps = Trajectory(None, None, None, None, reward, None, *flags, valid[:, None])  # type: ignore[arg-type, call-arg]
        rewards, so_far = _fold_logged_rewards(rewards, steps, so_far, settings.gamma)
    return replace(_with_observations(log.view, policy), rewards=rewards)
