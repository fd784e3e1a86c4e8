"""Finds rare rewards that dwarf the others, and says how much a rollout's advantages should count.

Neither rule here is in the papers. docs/remedies.md has what each one gains.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.learners.health import Health
from tenon.losses.policy_gradient import variance
from tenon.normalization.outliers import WILD, wildest
from tenon.policy.policy import Policy
from tenon.replay.trajectory import Trajectory
from tenon.settings.on_policy import TRPO, MinibatchSettings

# A goal or a crash is often deliberately worth a thousand ordinary steps.
_HUGE = 10_000
_CALM = 30
# A rollout shorter than this often lacks terminations merely because it is short.
_LONG_ROLLOUT = 1024


def watch_rewards(rewards: np.ndarray, health: Health) -> bool:
    """Returns whether one of the rewards is an outlier, and warns if it is a huge one."""
    if not wildest(rewards, np.zeros(()), WILD, by_size=True):
        return False
    if found := wildest(rewards, np.zeros(()), _HUGE, by_size=True):
        health.warn_once(
            "reward",
            f"A reward of {rewards[found[0]]:g} came, where they are usually {found[1]}. It may be "
            "a real risk, so it is learnt from as it is, and will drown the others. If it is not, "
            "clip it with reward_bounds=(low, high).",
        )
    return True


def significance(
    algorithm: Any, rollout: Trajectory, policy: Policy, has_rare_rewards: Array, has_limits: bool
) -> Any:
    """Returns a factor from 0 to 1 for a rollout's standardized advantages."""
    factor: Any = 1.0
    if isinstance(algorithm, MinibatchSettings) and algorithm.weigh_calm_rollouts:
        # Rewards that have merely settled, as in a regulation task, hide no rare risk.
        factor = jnp.where(has_rare_rewards, _weight_if_calm(rollout, policy), 1)
    may_rest = rollout.valid.size >= _LONG_ROLLOUT and not has_limits
    if isinstance(algorithm, TRPO) and algorithm.rest_when_mastered and may_rest:
        factor *= ~_is_mastered(rollout, policy)
    return factor


def _weight_if_calm(rollout: Trajectory, policy: Policy) -> Array:
    """Returns a weight below 1 if the rollout's rewards vary far less than the whole run's.

    If every rollout's advantages had the same scale, the many rollouts without a rare, huge loss
    would outweigh the few with one, and the policy would take that risk for a small gain.
    """
    assert policy.rewards.offset is not None
    spread = jnp.sqrt(variance(rollout.reward, rollout.valid))
    usual = policy.rewards.offset.rewards.spread
    return jnp.where((spread > 0) & (_CALM * spread < usual), _CALM * spread / usual, 1)


def _is_mastered(rollout: Trajectory, policy: Policy) -> Array:
    """Returns whether every step earned the same good survival reward, and none terminated.

    The advantages are then only the critic's errors. Once standardized, they would move the policy
    as far as real advantages do, until it failed again.
    """
    assert policy.rewards.offset is not None
    reward, valid = rollout.reward, rollout.valid
    best = jnp.where(valid, reward, -jnp.inf).max()
    is_good = (best > 0) & (best >= policy.rewards.offset.rewards.mean[0])
    return is_good & (~valid | ((reward == best) & ~rollout.terminated)).all()
