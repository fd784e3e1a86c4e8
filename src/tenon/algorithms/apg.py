"""Analytic policy gradients over a short horizon, with a critic beyond it (Xu et al., 2022)."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tenon.algorithms.algorithm import Metrics, OnPolicyAlgorithm
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.distributions.basic import Distribution
from tenon.losses.policy_gradient import weighted_mean
from tenon.losses.returns import short_horizon_returns
from tenon.policy.builder import Networks
from tenon.policy.critic import SeparateCritic
from tenon.policy.policy import Actor
from tenon.replay.trajectory import Trajectory
from tenon.settings import on_policy

# The weight of the saturation penalty. An action at its bound has no gradient, so without it a
# limit could never bring the action back.
_PUSH = 0.1
_FLAT_FROM = 2.5
"""Where tanh counts as flat."""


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

    def _saturation(self, policy: Distribution) -> Array:
        if self.distribution != "squashed":
            return policy.saturation()
        mode = policy.mode()
        is_squashed = policy.action(mode) != mode
        return (is_squashed * jax.nn.relu(jnp.abs(mode) - _FLAT_FROM) ** 2).sum(-1)

    def _with_other_terms(self, gradient: Actor, actor: Actor, rollout: RolloutBuffer) -> Actor:
        """Adds the gradient of the terms that need no dynamics, from a sample of the rows."""
        rows = rollout.minibatch(0) if rollout.sequences is None else rollout.whole()

        def loss(actor: Actor) -> Array:
            policy = actor(rows.view)
            bonus = self.with_entropy_bonus(jnp.zeros(len(rows.weight)), policy.entropy())
            if self.saturation_push:
                bonus -= _PUSH * self._saturation(policy)
            return weighted_mean(self.with_terms(-bonus, actor, rows), rows.weight)

        return jax.tree.map(jnp.add, gradient, jax.grad(loss)(actor))
