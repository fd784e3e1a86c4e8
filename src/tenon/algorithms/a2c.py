"""Advantage actor-critic: the synchronous form of Mnih et al., 2016."""

from typing import Any, NamedTuple

from jax import Array

from tenon.algorithms.algorithm import Metrics, OnPolicyAlgorithm
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.losses.policy_gradient import weighted_mean
from tenon.policy.builder import Networks
from tenon.policy.critic import ActorCritic, VCritic
from tenon.policy.policy import Actor
from tenon.settings import on_policy

# The weight of the saturation penalty. A2C has no trust region, so a series of updates could
# otherwise move the policy to where its gradient vanishes.
_PUSH = 0.01


class State(NamedTuple):
    actor: Actor
    critic: VCritic
    optimizer: Any


class A2C(on_policy.A2C, OnPolicyAlgorithm):
    def init(self, networks: Networks) -> State:
        actor = networks.actor(spread_by_state=False)
        critic = networks.v_critic(sharing_with=actor if self.shared_features else None)
        return State(actor, critic, self.optimizer.init((actor, critic)))

    def update(self, state: State, batch: RolloutBuffer, key: Array) -> tuple[State, Metrics]:
        rows = batch.with_weighted_advantages().whole()

        def loss(networks: ActorCritic) -> tuple[Array, None]:
            policy, value = networks(rows.view)
            objective = policy.log_prob(rows.draw) * rows.advantage
            objective = self.with_entropy_bonus(objective, policy.entropy())
            if self.saturation_push:
                objective -= _PUSH * policy.saturation()
            losses = self.value_weight * (value - rows.target) ** 2 - objective
            return weighted_mean(self.with_terms(losses, networks.actor, rows), rows.weight), None

        networks = ActorCritic(state.actor, state.critic)
        networks, moments, _ = self.optimizer.minimize(loss, networks, state.optimizer)
        return State(*networks, moments), {"gradient_steps": 1}
