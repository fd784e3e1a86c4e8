"""Trust region policy optimization (Schulman et al., 2015)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from tenon.algorithms.algorithm import Metrics, OnPolicyAlgorithm
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.losses.policy_gradient import probability_ratio, weighted_mean
from tenon.losses.trust_region import conjugate_gradient, fisher_product, line_search
from tenon.nn.optimizer import all_finite
from tenon.policy.builder import Networks
from tenon.policy.critic import VCritic
from tenon.policy.policy import Actor
from tenon.replay.batch import Batch
from tenon.settings import on_policy


class State(NamedTuple):
    actor: Actor
    critic: VCritic
    """The critic has its own encoder, as training a shared one would break the policy's KL limit.
    """
    optimizer: Any


class TRPO(on_policy.TRPO, OnPolicyAlgorithm):
    max_kl: Any

    def init(self, networks: Networks) -> State:
        actor, critic = networks.actor(spread_by_state=False), networks.v_critic()
        return State(actor, critic, self.optimizer.init(critic))

    def update(self, state: State, batch: RolloutBuffer, key: Array) -> tuple[State, Metrics]:
        rollout = batch.with_standardized_advantages()
        actor, share = self._natural_step(state.actor, rollout.whole(), rollout.significance)

        def error(critic: Any, index: Array | int) -> tuple[Array, None]:
            batch = rollout.minibatch(index)
            return weighted_mean((critic(batch.view) - batch.target) ** 2, batch.weight), None

        def fit(index: Array, carry: Any) -> Any:
            return self.optimizer.minimize(lambda critic: error(critic, index), *carry)[:2]

        count = rollout.minibatch_count
        critic, moments = jax.lax.fori_loop(0, count, fit, (state.critic, state.optimizer))
        # The learning rate affects only the critic, so only these show that it is too high.
        fit_errors = {"error_before": error(state.critic, 0)[0], "error_after": error(critic, 0)[0]}
        metrics = {"step_share": share, "gradient_steps": count}
        return State(actor, critic, moments), metrics | fit_errors

    def _natural_step(self, actor: Actor, batch: Batch, length: Array) -> tuple[Actor, Array]:
        """Returns the updated actor, and the fraction of the step that the line search accepted."""
        weights, unravel = ravel_pytree(actor)

        def objective(weights: Array) -> tuple[Array, Array]:
            policy = (moved := unravel(weights))(batch.view)
            ratio = probability_ratio(policy.log_prob(batch.draw), batch.log_prob)
            gain = self.with_entropy_bonus(ratio * batch.advantage, policy.entropy())
            gain, kl = -self.with_terms(-gain, moved, batch), batch.old_policy.kl(policy)
            return weighted_mean(gain, batch.weight), weighted_mean(kl, batch.weight)

        (before, _), gradient = jax.value_and_grad(objective, has_aux=True)(weights)
        fisher = fisher_product(actor, batch.view, batch.weight)
        direction = conjugate_gradient(
            lambda vector: fisher(vector) + self.cg_damping * vector, gradient, self.cg_iterations
        )
        # The step at which the KL's quadratic model, ½ xᵀAx = ½ xᵀg, meets the limit.
        curvature = direction @ gradient
        full_step = length * jnp.sqrt(2 * self.max_kl / curvature) * direction
        # A nearly certain policy has a gradient so small that these products underflow.
        full_step = jnp.where(all_finite(gradient) & ~all_finite(full_step), 0, full_step)

        def is_acceptable(share: Array) -> Array:
            after, kl = objective(weights + share * full_step)
            return (kl <= self.max_kl) & (after > before)

        share = line_search(is_acceptable)
        return unravel(weights + share * full_step), share
