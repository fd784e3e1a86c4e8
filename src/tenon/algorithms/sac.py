"""Soft actor-critic (Haarnoja et al., 2018), with a temperature for each part of the action."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Metrics, OffPolicyAlgorithm
from tenon.distributions.action_coding import ActionCoding
from tenon.nn.layers import on_device
from tenon.nn.optimizer import Adam
from tenon.policy.builder import Networks
from tenon.policy.critic import QCritic
from tenon.policy.policy import Actor
from tenon.replay.batch import Batch
from tenon.settings import off_policy

# Roughly how far a log-temperature moves per step, and how far it may get from its initial value.
_TEMPERATURE_RATE = 1e-3
_TEMPERATURE_RANGE = 12.0


class State(NamedTuple):
    actor: Actor
    critic: QCritic
    target: QCritic
    log_temperature: Array
    """For each action part, the log of its temperature divided by the setting `temperature`."""
    entropy: Array
    """The policy's entropy at the actor's last gradient step."""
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
        return State(actor, critic, critic, log_temperature, on_device(np.zeros(())), *optimizers)

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        alpha, coding = self.temperature * jnp.exp(state.log_temperature), state.critic.coding

        # y = r + Σ γᵏ α H(π(·|s_k)) + γⁿ (E[min Q(s', a')] + α H(π(·|s'))), for 0 < k < n
        next_policy = state.actor(batch.next_view)
        later, entropy = state.target.returns(batch.next_view, next_policy, batch.next_noise)
        reward = batch.reward + batch.discount * (self._relative(entropy, coding) @ alpha)
        for view, discount in batch.between:
            *_, entropy = coding.of_policy(state.actor(view), batch.next_noise)
            reward += discount * (self._relative(entropy, coding) @ alpha)
        target = later.backed_up(reward, batch.discount)

        def critic_loss(critic: QCritic) -> tuple[Array, Array]:
            losses, values = critic.loss(batch.view, batch.action, target)
            return (batch.weight * losses).mean(), values

        critic, moments, values = self.optimizer.minimize(
            critic_loss, state.critic, state.critic_optimizer
        )
        followed = self.follow(state.target, critic, moments)
        state = state._replace(critic=critic, target=followed, critic_optimizer=moments)

        is_due = (moments.count - 1) % self.policy_delay == 0
        state = jax.lax.cond(is_due, self._improved, lambda state, *_: state, state, batch, alpha)
        return state, {
            "value": values,
            "td_error": values - target.mean[None],
            "entropy": state.entropy,
            "temperature": alpha,
        }

    def _improved(self, state: State, batch: Batch, alpha: Array) -> State:
        """Returns the state after one gradient step on the actor and on the temperatures."""

        def actor_loss(actor: Actor) -> tuple[Array, Any]:
            policy = actor(batch.view)
            value, entropy = state.critic.expected(batch.view, policy, batch.noise)
            return -(value + entropy @ alpha).mean(), (policy, entropy.mean(0))

        actor, moments, (policy, entropy) = self.optimizer.minimize(
            actor_loss, state.actor, state.actor_optimizer
        )
        state = state._replace(actor=actor, actor_optimizer=moments, entropy=entropy.sum())
        if not self.tune_temperature:
            return state
        targets = self.continuous_entropy, self.discrete_entropy
        coding = state.critic.coding
        excess = self._relative(entropy, coding) - coding.entropy_targets(policy, *targets)
        tuned, moments = Adam(_TEMPERATURE_RATE * self.policy_delay).descend(
            state.log_temperature, excess, state.temperature_optimizer
        )
        tuned = jnp.clip(tuned, -_TEMPERATURE_RANGE, _TEMPERATURE_RANGE)
        return state._replace(log_temperature=tuned, temperature_optimizer=moments)

    def _relative(self, entropy: Array, coding: ActionCoding) -> Array:
        """Returns the entropy, with continuous parts measured in units that `leeway` narrows.

        This lowers the entropy target without making the bonus negative, which would reward ending
        an episode.
        """
        if self.leeway is None:
            return entropy
        counts = np.array([0 if hasattr(x, "options") else x.count for x in coding.parts])
        return entropy - jnp.log(self.noise_scale) * np.broadcast_to(counts, entropy.shape)
