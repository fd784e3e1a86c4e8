"""GAIL's loss and reward. A logit is log(p_expert(s, a) / p_policy(s, a))."""

import math

import jax
import numpy as np
from jax import Array

LARGEST_LOGIT = 5.0


def discriminator_loss(of_expert: Array, of_policy: Array) -> Array:
    """Returns the binary cross-entropy of two equally large sets of logits (Ho and Ermon, 2016)."""
    return (jax.nn.softplus(-of_expert) + jax.nn.softplus(of_policy)).mean() / 2


def imitation_reward(logits: np.ndarray, expert_rate: float, own_rate: float) -> np.ndarray:
    """Returns the clipped logit, log D - log(1 - D) (Fu et al., 2018), minus `absorbing_reward`."""
    return np.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT) - absorbing_reward(expert_rate, own_rate)


def absorbing_reward(expert_rate: float, own_rate: float) -> float:
    """Returns the reward for each step after termination (Kostrikov et al., 2019).

    There is only one absorbing state, so its optimal logit needs no network: it is the log-ratio of
    the expert's and the policy's termination rates. Subtracting this from all other rewards changes
    values only by a constant, and keeps the value after termination at 0, as learners assume.
    """
    if not (expert_rate and own_rate):
        return LARGEST_LOGIT * float(np.sign(expert_rate - own_rate))
    return min(max(math.log(expert_rate) - math.log(own_rate), -LARGEST_LOGIT), LARGEST_LOGIT)
