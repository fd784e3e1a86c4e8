"""GAIL's mathematics. A logit is log(p_expert(s, a) / p_policy(s, a))."""

import math

import jax
import numpy as np
from jax import Array

LARGEST_LOGIT = 5.0


def discriminator_loss(of_expert: Array, of_policy: Array) -> Array:
    """The binary cross-entropy of two equally large sets of logits (Ho and Ermon, 2016)."""
    return (jax.nn.softplus(-of_expert) + jax.nn.softplus(of_policy)).mean() / 2


def imitation_reward(logits: np.ndarray, expert_rate: float, own_rate: float) -> np.ndarray:
    """log D - log(1 - D), which is the logit (Fu et al., 2018), over the absorbing state's."""
    return np.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT) - absorbing_reward(expert_rate, own_rate)


def absorbing_reward(expert_rate: float, own_rate: float) -> float:
    """The reward for each step after termination (Kostrikov et al., 2019).

    The absorbing state is a single one, so its best discriminator needs no network: it is the ratio
    of how often each side terminates. Subtracting this from all other rewards gives the same values
    up to a constant, and leaves the value after termination at the 0 that learners assume.
    """
    if not (expert_rate and own_rate):
        return LARGEST_LOGIT * float(np.sign(expert_rate - own_rate))
    return min(max(math.log(expert_rate) - math.log(own_rate), -LARGEST_LOGIT), LARGEST_LOGIT)
