"""Soft actor-critic (Haarnoja et al., 2018), with a temperature for each part of the action.

Where a mistake ends the episode, it pays to value states by what older and noisier policies earned
in them. So `correct_returns` applies only while terminations are rare, and so does the critics'
prediction of outcomes, which slows learning on such tasks.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Metrics, OffPolicyAlgorithm
from tenon.distributions.action_coding import ActionCoding
from tenon.nn.layers import on_device
from tenon.nn.optimizer import Adam
from tenon.nn.value_heads import Returns
from tenon.policy.builder import Networks
from tenon.policy.critic import QCritic, lowest
from tenon.policy.policy import Actor
from tenon.policy.prediction import OutcomePredictor, outcomes
from tenon.replay.batch import Batch
from tenon.settings import off_policy

# Roughly how far a log-temperature moves per step, and how far it may get from its initial value.
_TEMPERATURE_RATE = 1e-3
_TEMPERATURE_RANGE = 12.0
# Terminations are common if this share of the steps in about so many batches has one.
_COMMON, _BATCHES_TO_TELL = 0.002, 256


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
    predictor: OutcomePredictor | None = None
    terminations: Any = None
    """The share of replayed steps that terminate, or 1 once it is known to be large.

    It is None if no setting depends on it.
    """


class SAC(off_policy.SAC, OffPolicyAlgorithm):
    policy_fields: ClassVar[tuple[str, ...]] = ("actor", "log_temperature")
    adapted_fields: ClassVar[Mapping[str, str]] = {"temperature": "log_temperature"}
    needs_states_between: ClassVar[bool] = True

    prediction_weight: Any

    def init(self, networks: Networks) -> State:
        actor, critic = networks.actor(), networks.q_critic(2)
        log_temperature = on_device(np.zeros(len(critic.coding.parts)))
        predictor = OutcomePredictor.of(critic, networks.rng) if self.prediction_weight else None
        zero, adam = on_device(np.zeros(())), self.optimizer.init
        optimizers = adam(actor), adam((critic, predictor)), adam(log_temperature)
        terminations = zero if predictor or self.correct_returns else None
        return State(
            actor, critic, critic, log_temperature, zero, *optimizers, predictor, terminations
        )

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        if state.terminations is not None:
            state = state._replace(terminations=self._terminations(state, batch))
        alpha = self.temperature * jnp.exp(state.log_temperature)
        target = self._target(state, batch, alpha)

        def critic_loss(networks: tuple[QCritic, Any]) -> tuple[Array, Array]:
            critic, predictor = networks

            def of_predictions(hidden: Sequence[Array]) -> Array:
                return self.prediction_weight * jax.lax.cond(
                    state.terminations < _COMMON,
                    lambda: predictor.losses(hidden, outcomes(state.target, batch)),
                    lambda: jnp.zeros_like(batch.reward),
                )

            losses, values = critic.loss(
                batch.view, batch.action, target, predictor and of_predictions
            )
            return (batch.weight * losses).mean(), values

        (critic, predictor), moments, values = self.optimizer.minimize(
            critic_loss, (state.critic, state.predictor), state.critic_optimizer
        )
        followed = self.follow(state.target, critic, moments)
        state = state._replace(
            critic=critic, predictor=predictor, target=followed, critic_optimizer=moments
        )

        is_due = (moments.count - 1) % self.policy_delay == 0
        state = jax.lax.cond(is_due, self._improved, lambda state, *_: state, state, batch, alpha)
        metrics = {
            "value": values,
            "td_error": values - target.mean[None],
            "entropy": state.entropy,
            "temperature": alpha,
        }
        if state.terminations is not None:
            metrics["terminates"] = state.terminations >= _COMMON
        return state, metrics

    def _terminations(self, state: State, batch: Batch) -> Array:
        """Returns the running share of steps that terminate.

        It stays large once it has been so, since a policy that no longer falls still could.
        """
        is_real, batches = batch.weight > 0, state.critic_optimizer.count
        steps = jnp.maximum(is_real.sum(), 1) * self.n_step
        share = ((batch.discount == 0) & is_real).sum() / steps
        mean = state.terminations + (share - state.terminations) / (
            1 + jnp.minimum(batches, _BATCHES_TO_TELL)
        )
        return jnp.where((batches >= _BATCHES_TO_TELL) & (state.terminations >= _COMMON), 1, mean)

    def _target(self, state: State, batch: Batch, alpha: Array) -> Returns:
        """Returns r + Σ γᵏ α H(π(·|s_k)) + γⁿ (E[Q(s', a')] + α H(π(·|s'))), for 0 < k < n."""
        coding, noise = state.critic.coding, batch.next_noise
        later, entropy = state.target.returns(
            batch.next_view, state.actor(batch.next_view), noise, self.average_critics
        )
        reward = batch.reward + batch.discount * (self._relative(entropy, coding) @ alpha)
        policies = [state.actor(view) for view, _ in batch.between]
        for policy, (_, discount) in zip(policies, batch.between, strict=True):
            *_, entropy = coding.of_policy(policy, noise)
            reward += discount * (self._relative(entropy, coding) @ alpha)

        def corrected() -> Array:
            """Takes out the replayed actions' advantages (Harutyunyan et al., 2016)."""
            total, steps = reward, zip(batch.between, batch.actions_between, policies, strict=True)
            for index, ((view, discount), action, policy) in enumerate(steps):
                # The estimates take turns, which costs half as much as asking both.
                (advantage,) = state.target.only(index).advantages(view, action, policy, noise)
                total -= discount * advantage
            return total

        if self.correct_returns and batch.between:
            reward = jax.lax.cond(state.terminations < _COMMON, corrected, lambda: reward)
        return later.backed_up(reward, batch.discount)

    def _improved(self, state: State, batch: Batch, alpha: Array) -> State:
        """Returns the state after one gradient step on the actor and on the temperatures."""

        combine: Any = partial(jnp.mean, axis=0) if self.average_critics else lowest

        def actor_loss(actor: Actor) -> tuple[Array, Any]:
            policy = actor(batch.view)
            value, entropy = state.critic.expected(batch.view, policy, batch.noise, combine)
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
