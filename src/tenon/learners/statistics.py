"""Bringing a policy's normalizers up to date with what it has played."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from tenon.data.dataset import Dataset
from tenon.data.trajectory import Trajectory
from tenon.losses.returns import running_returns
from tenon.networks.large_rows import thinned
from tenon.networks.normalization import ObservationNormalizer
from tenon.networks.policy import Policy

T = TypeVar("T")

ROWS_AT_ONCE = 1024


def flattened(tree: T) -> T:
    """Merges time and slot."""
    return jax.tree.map(lambda x: x.reshape(math.prod(x.shape[:2]), *x.shape[2:]), tree)


def fold_statistics(
    policy: Policy, trajectory: Trajectory, returns_so_far: Array, gamma: Any
) -> tuple[Policy, Array]:
    """The policy with a trajectory in its statistics, and each slot's discounted return."""
    returns_so_far, returns = running_returns(trajectory, returns_so_far, gamma)
    flat = flattened(trajectory)
    view, valid = thinned((flat.view, flat.valid), flat.view)
    folded = replace(
        policy,
        observations=policy.observations.fold(view.observation, valid),
        context=policy.context.fold(view.context, valid),
        rewards=policy.rewards.fold(flat.reward, returns.ravel(), flat.valid),
    )
    return folded, returns_so_far


def chunks(rows: np.ndarray, most: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows in batches of one size, each with the flags of those that aren't padding."""
    size = min(len(rows), most)
    places = np.arange(-(-len(rows) // size) * size).reshape(-1, size)
    return list(zip(rows[np.minimum(places, len(rows) - 1)], places < len(rows), strict=True))


_fold = jax.jit(ObservationNormalizer.fold)


def with_statistics_of(dataset: Dataset, policy: Policy) -> Policy:
    normalizer = policy.observations
    for rows, valid in chunks(np.arange(dataset.size), ROWS_AT_ONCE):
        normalizer = _fold(normalizer, dataset.view.rows(rows).observation, valid)
    return replace(policy, observations=normalizer.frozen())
