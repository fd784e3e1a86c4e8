"""Implicit Q-learning (Kostrikov et al., 2022). It never values an action that wasn't logged."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tenon.algorithms.algorithm import Algorithm, Metrics
from tenon.policy.builder import Networks
from tenon.policy.critic import QCritic, SeparateCritic
from tenon.policy.policy import Actor
from tenon.replay.batch import Batch
from tenon.settings import offline

_LARGEST_WEIGHT = 100.0


class State(NamedTuple):
    actor: Actor
    critic: QCritic
    target: QCritic
    value: SeparateCritic
    actor_optimizer: Any
    critic_optimizer: Any
    value_optimizer: Any


class IQL(offline.IQL, Algorithm):
    learner_name: ClassVar[str] = "offline_rl"

    def init(self, networks: Networks) -> State:
        actor, critic = networks.actor(spread_by_state=False), networks.q_critic(2)
        value = networks.replayed_v_critic()
        return State(
            actor, critic, critic, value, *map(self.optimizer.init, (actor, critic, value))
        )

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        q = state.target.values(batch.view, batch.action).min(0)

        # L(V) = |τ - 1(u < 0)| u², where u = Q'(s, a) - V(s)
        def value_loss(value: SeparateCritic) -> tuple[Array, Array]:
            u = q - value(batch.view)
            return (jnp.abs(self.expectile - (u < 0)) * u**2).mean(), u

        value, value_moments, advantage = self.optimizer.minimize(
            value_loss, state.value, state.value_optimizer
        )

        # y = r + γ V(s')
        target = batch.reward + batch.discount * value(batch.next_view)

        def critic_loss(critic: QCritic) -> tuple[Array, Array]:
            losses, values = critic.loss(batch.view, batch.action, target)
            return losses.mean(), values

        critic, critic_moments, values = self.optimizer.minimize(
            critic_loss, state.critic, state.critic_optimizer
        )

        # L(π) = -exp(β u) log π(a|s)
        if self.normalize_advantages:
            advantage /= advantage.std() + 1e-8
        weight = jnp.exp(
            jnp.minimum(self.inverse_temperature * advantage, jnp.log(_LARGEST_WEIGHT))
        )

        def actor_loss(actor: Actor) -> tuple[Array, Array]:
            loss = -(weight * actor(batch.view).log_likelihood(batch.action)).mean()
            return loss, loss

        actor, actor_moments, loss = self.optimizer.minimize(
            actor_loss, state.actor, state.actor_optimizer
        )
        followed = jax.tree.map(lambda old, new: old + self.tau * (new - old), state.target, critic)
        state = State(actor, critic, followed, value, actor_moments, critic_moments, value_moments)
        return state, {"value": values, "td_error": values - target[None], "policy_loss": loss}
