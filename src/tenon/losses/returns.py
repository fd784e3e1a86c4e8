"""Returns and advantages over arrays `[time, slot]`. Rows that aren't valid are skipped."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tenon.replay.trajectory import Trajectory


def generalized_advantages(
    trajectory: Trajectory, values: Array, next_values: Array, gamma: Any, gae_lambda: Any
) -> Array:
    """Computes GAE, the generalized advantage estimate (Schulman et al., 2016).

    A_t = δ_t + γλ A_{t+1}, where δ_t = r_t + γ V(s'_t) - V(s_t). V(s') counts unless the episode
    terminated, so a truncated episode bootstraps. The sum stops at termination, at truncation, and
    where the next row starts a new episode.
    """
    errors = trajectory.reward + gamma * jnp.where(trajectory.terminated, 0, next_values) - values
    ended = trajectory.terminated | trajectory.truncated

    def step(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        error, ended, start, valid = row
        advantage = error + gamma * gae_lambda * jnp.where(ended, 0, later)
        return jnp.where(valid, jnp.where(start, 0, advantage), later), jnp.where(
            valid, advantage, 0
        )

    rows = (errors, ended, trajectory.start, trajectory.valid)
    return jax.lax.scan(step, jnp.zeros_like(errors[0]), rows, reverse=True)[1]


def short_horizon_returns(trajectory: Trajectory, next_values: Array, gamma: Any) -> Array:
    """Computes each slot's Σ γ^t r_t + γ^T V(s_T) over a rollout without padding (Xu et al., 2022).

    An episode's end adds γ V(s') unless it terminated, and the next episode's discount starts anew.
    """
    ended = (trajectory.terminated | trajectory.truncated).at[-1].set(True)
    gains = trajectory.reward + gamma * jnp.where(ended & ~trajectory.terminated, next_values, 0)

    def step(discount: Array, ended: Array) -> tuple[Array, Array]:
        return jnp.where(ended, 1, gamma * discount), discount

    return (jax.lax.scan(step, jnp.ones_like(gains[0]), ended)[1] * gains).sum(0)


def running_returns(trajectory: Trajectory, before: Array, gamma: Any) -> tuple[Array, Array]:
    """Computes G_t = γ G_{t-1} + r_t within episodes. Returns each slot's last G, and every G."""

    def step(earlier: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, start, valid = row
        total = jnp.where(valid, gamma * jnp.where(start, 0, earlier) + reward, earlier)
        return total, total

    return jax.lax.scan(step, before, (trajectory.reward, trajectory.start, trajectory.valid))
