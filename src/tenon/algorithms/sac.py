"""Soft actor-critic (Haarnoja et al., 2018), with a temperature for each part of the action."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Metrics, OffPolicyAlgorithm
from tenon.data.batch import Batch
from tenon.networks.builder import Networks
from tenon.networks.critic import QCritic
from tenon.networks.layers import on_device
from tenon.networks.optimizer import Adam
from tenon.networks.policy import Actor
from tenon.settings import off_policy
from tenon.settings.declaring import where_it_applies
from tenon.spaces.interface import Interface

# A temperature's logarithm moves by about this much in a step, and this far from the first one.
_TUNER = Adam(1e-3)
_TEMPERATURE_RANGE = 12.0


class State(NamedTuple):
    actor: Actor
    critic: QCritic
    target: QCritic
    log_temperature: Array
    """For each part, the logarithm of its temperature over the one in the settings."""
    actor_optimizer: Any
    critic_optimizer: Any
    temperature_optimizer: Any


class SAC(off_policy.SAC, OffPolicyAlgorithm):
    policy_fields: ClassVar[tuple[str, ...]] = ("actor", "log_temperature")
    adapted_fields: ClassVar[Mapping[str, str]] = {"temperature": "log_temperature"}
    needs_states_between: ClassVar[bool] = True

    def init(self, networks: Networks) -> State:
        actor, critic = networks.actor(), networks.q_critic(2)
        log_temperature = on_device(np.zeros(len(critic.coding.parts)))
        optimizers = map(self.optimizer.init, (actor, critic, log_temperature))
        return State(actor, critic, critic, log_temperature, *optimizers)

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        alpha, coding = self.temperature * jnp.exp(state.log_temperature), state.critic.coding

        # y = r + Σ γᵏ α H(π(·|s_k)) + γⁿ (E[min Q(s', a')] + α H(π(·|s'))), for 0 < k < n
        next_policy = state.actor(batch.next_view)
        value, entropy = state.target.expected(batch.next_view, next_policy, batch.next_noise)
        target = batch.reward + batch.discount * (value + entropy @ alpha)
        for view, discount in batch.between:
            *_, entropy = coding.of_policy(state.actor(view), batch.next_noise)
            target += discount * (entropy @ alpha)

        def critic_loss(critic: QCritic) -> tuple[Array, Array]:
            losses, values = critic.loss(batch.view, batch.action, target)
            return (batch.weight * losses).mean(), values

        critic, critic_moments, values = self.optimizer.minimize(
            critic_loss, state.critic, state.critic_optimizer
        )

        def actor_loss(actor: Actor) -> tuple[Array, Any]:
            policy = actor(batch.view)
            value, entropy = critic.expected(batch.view, policy, batch.noise)
            return -(value + entropy @ alpha).mean(), (policy, entropy.mean(0))

        actor, actor_moments, (policy, entropy) = self.optimizer.minimize(
            actor_loss, state.actor, state.actor_optimizer
        )

        log_temperature, tuner_moments = state.log_temperature, state.temperature_optimizer
        if self.tune_temperature:
            wanted = coding.entropy_targets(policy, self.continuous_entropy, self.discrete_entropy)
            tuned, tuner_moments = _TUNER.descend(log_temperature, entropy - wanted, tuner_moments)
            log_temperature = jnp.clip(tuned, -_TEMPERATURE_RANGE, _TEMPERATURE_RANGE)

        followed = self.follow(state.target, critic, critic_moments)
        moments = actor_moments, critic_moments, tuner_moments
        return State(actor, critic, followed, log_temperature, *moments), {
            "value": values,
            "td_error": values - target[None],
            "entropy": entropy.sum(),
            "temperature": alpha,
        }

    def decide(self, interface: Interface) -> dict[str, Any]:
        def target(kind: str, default: float, present: bool) -> float | None:
            applies, needs = present and self.tune_temperature, f"tuning on {kind} actions"
            return where_it_applies(self, f"{kind}_entropy", default, applies, needs)

        return {
            "continuous_entropy": target("continuous", -1.0, interface.actions.has_continuous),
            "discrete_entropy": target("discrete", 0.4, interface.actions.has_discrete),
        }
