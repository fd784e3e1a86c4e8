"""What on-policy algorithms do with a rollout before and after they improve the policy."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from tenon.algorithms.health import Health
from tenon.algorithms.learner import Metrics
from tenon.algorithms.returns import generalized_advantages, running_returns
from tenon.experience.trajectory import Trajectory, View
from tenon.policy.distributions import Distribution
from tenon.policy.policy import Policy
from tenon.settings import PPO

T = TypeVar("T")

ROLLOUT_SIZE = 2048
"""Steps in a rollout, over all environments, unless `rollout_steps` is given."""

_ELEMENTS_AT_ONCE = 2**20


class Samples(NamedTuple):
    """A rollout's rows, with time and slot merged."""

    view: View
    draw: Array
    log_prob: Array
    distribution: Distribution
    """The policy's, before the update."""
    advantage: Array
    target: Array
    """For the critic, in the units of scaled rewards."""
    valid: Array


def rows(tree: T) -> T:
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), tree)


def mean(values: Array, valid: Array) -> Array:
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)


def in_chunks(function: Callable[[View], T], view: View) -> T:
    """`function(view)`, a few rows at a time if they are as large as pictures."""
    count = len(view.observation[0])
    chunks = -(-sum(leaf.size for leaf in view.observation) // _ELEMENTS_AT_ONCE)
    if chunks == 1:
        return function(view)
    size = -(-count // chunks)
    numbers = jnp.minimum(jnp.arange(chunks * size), count - 1).reshape(chunks, size)
    results = jax.lax.map(lambda chunk: function(jax.tree.map(lambda x: x[chunk], view)), numbers)
    return jax.tree.map(lambda array: array[:count], rows(results))


def fold_statistics(
    policy: Policy, trajectory: Trajectory, returns_so_far: Array, gamma: float
) -> tuple[Policy, Policy, Array]:
    """Returns the policy to update, the one to keep, and each slot's discounted return so far.

    The update must see observations as the collection did, so only the policy to keep has the
    rollout folded in. The first rollout is the exception, and the warm-up: an untrained policy
    acts alike under any statistics. Rewards play no part in acting, and are folded in at once.
    """
    returns_so_far, returns = running_returns(trajectory, returns_so_far, gamma)
    view, reward, returns, valid = rows(
        (trajectory.view, trajectory.reward, returns, trajectory.valid)
    )
    rewards = policy.rewards.fold(reward, returns, valid)
    folded = policy.observations.fold(view.observation, valid)
    untrained = policy.rewards.returns.count[0] == 0
    seen = jax.tree.map(
        lambda new, old: jnp.where(untrained, new, old), folded, policy.observations
    )
    return (
        Policy(seen, rewards, policy.actor),
        Policy(folded, rewards, policy.actor),
        returns_so_far,
    )


def assess(
    trajectory: Trajectory,
    policy: Policy,
    predict: Callable[[View], tuple[Distribution, Array]],
    settings: PPO,
) -> tuple[Samples, dict[str, Array]]:
    """Works out advantages and the critic's targets. `predict` takes raw views."""
    scale = policy.rewards.scale() if settings.normalize_rewards else 1.0
    flat = rows(trajectory)
    distribution, values = in_chunks(predict, flat.view)
    next_values = in_chunks(lambda view: predict(view)[1], flat.next_view)
    advantages = generalized_advantages(
        trajectory._replace(reward=trajectory.reward / scale),
        values.reshape(trajectory.reward.shape),
        next_values.reshape(trajectory.reward.shape),
        settings.gamma,
        settings.gae_lambda,
    ).ravel()
    targets = values + advantages

    def variance(x: Array) -> Array:
        return mean((x - mean(x, flat.valid)) ** 2, flat.valid)

    error, total = variance(advantages), variance(targets)
    standardized = (advantages - mean(advantages, flat.valid)) / (jnp.sqrt(error) + 1e-8)
    samples = Samples(
        flat.view, flat.draw, flat.log_prob, distribution, standardized, targets, flat.valid
    )
    return samples, {
        "value": scale * mean(values, flat.valid),
        "value_loss": mean(advantages**2, flat.valid),
        "explained_variance": jnp.where(total > 0, 1 - error / total, 0),
    }


def watch_policy(health: Health, metrics: Metrics, entropy_before: float, width: int) -> None:
    """`width` is the number of elements in an action, which entropy and KL both grow with."""
    health.watch(
        "kl",
        metrics["kl"] > 0.5 + 0.1 * width,
        f"KL spike: one update moved the policy by a KL of {metrics['kl']:.3g}, where 0.01 to 0.1 "
        "is usual. Lower learning_rate, or set max_kl.",
    )
    health.watch(
        "entropy",
        entropy_before - metrics["entropy"] > 0.5 * width,
        f"Entropy collapsed from {entropy_before:.3g} to {metrics['entropy']:.3g} in one update, "
        "so the policy has stopped exploring. Lower learning_rate, or raise entropy_bonus.",
    )
    health.watch(
        "critic",
        metrics["explained_variance"] < -1,
        "For 20 updates the critic has predicted returns far worse than a constant would. "
        "Lower learning_rate, and leave normalization on.",
        patience=20,
    )
