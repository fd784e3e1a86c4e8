"""Bringing a policy's normalizers up to date with what it has played."""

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
from tenon.policy.policy import Policy
from tenon.replay.dataset import Dataset
from tenon.replay.trajectory import Trajectory, View
from tenon.runtime.large_rows import thinned

T = TypeVar("T")
D = TypeVar("D", Dataset, Log)

ROWS_AT_ONCE = 1024
_ROWS_FOR_A_PRIOR = 2**15
_MOST_ROWS = 2**18
"""Of a dataset, for the statistics of its observations."""


def flattened(tree: T) -> T:
    """Merges time and slot."""
    return jax.tree.map(lambda x: x.reshape(math.prod(x.shape[:2]), *x.shape[2:]), tree)


def running_totals_at_first(policy: Policy, slots: int) -> np.ndarray:
    """For `fold_statistics`: each slot's return, and for centring its centred return and length."""
    return np.zeros(slots if policy.rewards.offset is None else (slots, 3), np.float32)


def fold_statistics(
    policy: Policy, trajectory: Trajectory, so_far: Array, gamma: Any
) -> tuple[Policy, Array]:
    """The policy with a trajectory in its statistics, and the totals of the open episodes."""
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
    """The rows in batches of one size, each with the flags of those that aren't padding."""
    size = min(len(rows), most)
    places = np.arange(-(-len(rows) // size) * size).reshape(-1, size)
    return list(zip(rows[np.minimum(places, len(rows) - 1)], places < len(rows), strict=True))


_fold = jax.jit(ObservationNormalizer.fold)


def anchored_to(data: D, policy: Policy) -> tuple[D, Policy]:
    """The data narrowed, by origins that it decides if the policy has seen nothing yet."""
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
    """They take in nothing after that."""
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
    """Of all its rewards, since one termination or one large reward can decide their scale."""
    rewards, so_far = policy.rewards, running_totals_at_first(policy, 1)
    truncated = ~np.roll(log.acted, -1) & ~log.terminated
    columns = log.rewards_within(settings.reward_bounds), log.start, log.terminated, truncated
    for rows, valid in chunks(np.flatnonzero(log.acted), 16 * ROWS_AT_ONCE):
        reward, *flags = (column[rows, None] for column in columns)
        steps = Trajectory(None, None, None, None, reward, None, *flags, valid[:, None])  # type: ignore[arg-type, call-arg]
        rewards, so_far = _fold_logged_rewards(rewards, steps, so_far, settings.gamma)
    return replace(_with_observations(log.view, policy), rewards=rewards)
