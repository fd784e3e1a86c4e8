"""Proximal policy optimization (Schulman et al., 2017)."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from tenon.algorithms.algorithm import Metrics, OnPolicyAlgorithm
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.distributions.basic import Distribution
from tenon.losses.policy_gradient import (
    adapted_penalty,
    clipped_objective,
    probability_ratio,
    weighted_mean,
)
from tenon.nn.layers import on_device
from tenon.policy.builder import Networks
from tenon.policy.critic import ActorCritic, VCritic
from tenon.policy.policy import Actor
from tenon.replay.batch import Batch
from tenon.settings import on_policy


class State(NamedTuple):
    actor: Actor
    critic: VCritic
    optimizer: Any
    penalty_factor: Array
    """The adaptive factor that multiplies the setting `kl_penalty`."""
    nesting: Any = None
    """Restores the nesting of observations for a user's own loss."""


class PPO(on_policy.PPO, OnPolicyAlgorithm):
    adapted_fields: ClassVar[Mapping[str, str]] = {"kl_penalty": "penalty_factor"}

    clip: Any
    max_kl: Any

    def init(self, networks: Networks) -> State:
        actor = networks.actor(spread_by_state=False)
        critic = networks.v_critic(sharing_with=actor if self.shared_features else None)
        return State(actor, critic, self.optimizer.init((actor, critic)), on_device(np.ones(())))

    def update(self, state: State, batch: RolloutBuffer, key: Array) -> tuple[State, Metrics]:
        rollout = batch.with_standardized_advantages()
        # As one vector, the weights take one kernel to update instead of one for each array.
        weights, unravel = ravel_pytree(ActorCritic(state.actor, state.critic))

        def loss(networks: ActorCritic, batch: Batch) -> tuple[Array, Array]:
            policy, value = networks(batch.view)
            losses = self.with_terms(
                self.losses(policy, value, batch, state), networks.actor, batch
            )
            kl = batch.old_policy.kl(policy)
            return weighted_mean(losses, batch.weight), weighted_mean(kl, batch.weight)

        def step(carry: Any) -> Any:
            taken, stop, weights, moments = carry
            of_batch = partial(jax.grad(loss, has_aux=True), unravel(weights))
            gradient, kl = self.over_minibatch(rollout, taken, of_batch)
            if self.max_kl is not None:
                stop = kl > self.max_kl
            stepped, moments = self.optimizer.descend(weights, ravel_pytree(gradient)[0], moments)
            return taken + ~stop, stop, jnp.where(stop, weights, stepped), moments

        most = rollout.minibatch_count
        taken, _, weights, moments = jax.lax.while_loop(
            lambda carry: (carry[0] < most) & ~carry[1],
            step,
            (jnp.array(0), jnp.array(False), weights, state.optimizer),
        )
        actor, critic = unravel(weights)

        judged, policy = rollout.under(actor)
        kl = weighted_mean(judged.old_policy.kl(policy), judged.weight)
        ratio = probability_ratio(policy.log_prob(judged.draw), judged.log_prob)
        clipped = jnp.abs(ratio - 1) > (jnp.inf if self.clip is None else self.clip)
        metrics = {"gradient_steps": taken, "clip_fraction": weighted_mean(clipped, judged.weight)}
        if self.kl_penalty is not None:
            metrics["kl_penalty"] = self.kl_penalty * state.penalty_factor
        factor = adapted_penalty(state.penalty_factor, kl, self.kl_target)
        return State(actor, critic, moments, factor, state.nesting), metrics

    def over_minibatch(self, rollout: RolloutBuffer, index: Array, of: Callable[..., Any]) -> Any:
        return rollout.mean_over_minibatch(index, of)

    def losses(self, policy: Distribution, value: Array, batch: Batch, state: State) -> Array:
        ratio = probability_ratio(policy.log_prob(batch.draw), batch.log_prob)
        if self.clip is None:
            objective = ratio * batch.advantage
        else:
            objective = clipped_objective(ratio, batch.advantage, self.clip)
        if self.kl_penalty is not None:
            objective -= self.kl_penalty * state.penalty_factor * batch.old_policy.kl(policy)
        objective = self.with_entropy_bonus(objective, policy.entropy())
        return self.value_weight * (value - batch.target) ** 2 - objective
