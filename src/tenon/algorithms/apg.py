"""Analytic policy gradients over a short horizon, with a critic beyond it (Xu et al., 2022)."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tenon.algorithms.algorithm import Metrics, OnPolicyAlgorithm
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.losses.policy_gradient import weighted_mean
from tenon.losses.returns import short_horizon_returns
from tenon.policy.builder import Networks
from tenon.policy.critic import SeparateCritic
from tenon.policy.policy import Actor
from tenon.replay.trajectory import Trajectory
from tenon.settings import on_policy


class State(NamedTuple):
    actor: Actor
    critic: SeparateCritic
    optimizer: Any
    critic_optimizer: Any
    gradient: Actor | None = None
    """The gradient of `loss` through the rollout. The learner sets it for one update."""


class APG(on_policy.APG, OnPolicyAlgorithm):
    learner_name: ClassVar[str] = "differentiating"

    def init(self, networks: Networks) -> State:
        actor, critic = networks.actor(spread_by_state=False), networks.v_critic()
        return State(actor, critic, *map(self.optimizer.init, (actor, critic)))  # type: ignore[arg-type]

    def loss(self, steps: Trajectory, next_values: Array) -> Array:
        """Returns minus the rollout's discounted, scaled rewards and last values."""
        return -short_horizon_returns(steps, next_values, self.gamma).mean()

    def update(self, state: State, batch: RolloutBuffer, key: Array) -> tuple[State, Metrics]:
        def error(critic: SeparateCritic, index: Array) -> tuple[Array, None]:
            rows = batch.minibatch(index)
            return weighted_mean((critic(rows.view) - rows.target) ** 2, rows.weight), None

        def fit(index: Array, carry: Any) -> Any:
            return self.optimizer.minimize(lambda critic: error(critic, index), *carry)[:2]

        count, start = batch.minibatch_count, (state.critic, state.critic_optimizer)
        critic, critic_moments = jax.lax.fori_loop(0, count, fit, start)
        actor, moments, metrics = state.actor, state.optimizer, {"gradient_steps": count}
        if state.gradient is not None:
            gradient = self._with_other_terms(state.gradient, actor, batch)
            length = jnp.sqrt(sum((x**2).sum() for x in jax.tree.leaves(gradient)))
            actor, moments = self.optimizer.descend(actor, gradient, moments)
            metrics |= {"gradient_norm": length}
        return State(actor, critic, moments, critic_moments), metrics

    def _with_other_terms(self, gradient: Actor, actor: Actor, rollout: RolloutBuffer) -> Actor:
        if self.entropy_bonus is None and not self._added:
            return gradient

        def loss(actor: Actor) -> Array:
            rows = rollout.whole()
            bonus = self.with_entropy_bonus(jnp.zeros(len(rows.weight)), actor(rows.view).entropy())
            return weighted_mean(self.with_terms(-bonus, actor, rows), rows.weight)

        return jax.tree.map(jnp.add, gradient, jax.grad(loss)(actor))
