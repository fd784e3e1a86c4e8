"""Soft actor-critic (Haarnoja et al., 2018), with a temperature for each part of the action."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.data.replay import Batch
from tenon.data.trajectory import View
from tenon.learners.off_policy import OffPolicyLearner, follow
from tenon.networks.action_coding import ActionCoding, Targets
from tenon.networks.critic import Critic
from tenon.networks.greedy import VALUE_PER_NAT
from tenon.networks.heads import ProductHead, resolve_distribution
from tenon.networks.layers import MLP, on_device
from tenon.networks.optimizer import descend, new_optimizer
from tenon.networks.policy import Actor, Policy
from tenon.networks.trunk import Purpose, Trunk
from tenon.settings import SAC
from tenon.settings.declaring import decided, where_it_applies
from tenon.spaces.interface import Interface

# A temperature's logarithm moves by about this much in a step, and this far from the first one.
_TEMPERATURE_RATE = 1e-3
_TEMPERATURE_RANGE = 12.0


class State(eqx.Module):
    critic: Critic
    target: Critic
    warming: Array
    """For each part, the logarithm of its temperature over the one in the settings."""
    actor_optimizer: Any
    critic_optimizer: Any
    temperature_optimizer: Any
    coding: ActionCoding = eqx.field(static=True)
    anchor: Actor | None = None
    """The policy that it started from, which holds it back during the handover."""


def step(
    actor: Actor, state: State, batch: Batch, noise: Array, now: Mapping[str, Array], settings: SAC
) -> tuple[Actor, State, Array, dict[str, Array]]:
    coding, rate, max_norm = state.coding, now["learning_rate"], settings.max_grad_norm
    temperatures = settings.temperature * jnp.exp(state.warming)
    present_noise, next_noise = jnp.split(noise, 2, axis=-1)

    def soft_value(actor: Actor, critic: Critic, view: View, noise: Array) -> tuple[Array, Any]:
        """V(s) = E[min Q(s, a)] + α H(π(·|s))"""
        policy = actor(view)
        critic_inputs = coding.critic_inputs(policy, noise)
        values = critic(view, critic_inputs.inputs).min(axis=0)
        bonus = (critic_inputs.entropies * temperatures[None]).sum(-1)
        details = policy, values, critic_inputs.entropies.mean(0)
        return (critic_inputs.chances * values).sum(-1) + bonus, details

    later, _ = soft_value(actor, state.target, batch.next_view, next_noise)
    target = batch.reward + batch.discount * later

    def critic_loss(critic: Critic) -> tuple[Array, Array]:
        inputs, taken = coding.taken(batch.action)
        values = (critic(batch.view, inputs) * taken[None]).sum(-1)
        return (batch.weight[None] * (values - target[None]) ** 2).mean(), values

    gradient, values = jax.grad(critic_loss, has_aux=True)(state.critic)
    critic, critic_optimizer = descend(
        state.critic, gradient, state.critic_optimizer, rate, max_norm
    )

    def actor_loss(actor: Actor) -> tuple[Array, Any]:
        value, (policy, values, entropies) = soft_value(actor, critic, batch.view, present_noise)
        value += coding.pull_to_best(policy, values)
        if state.anchor is not None:
            value -= (1 - now["handover"]) * VALUE_PER_NAT * state.anchor(batch.view).kl(policy)
        return -value.mean(), (policy, entropies)

    gradient, (policy, entropies) = jax.grad(actor_loss, has_aux=True)(actor)
    share = now.get("handover", 1.0)
    actor, actor_optimizer = descend(actor, gradient, state.actor_optimizer, share * rate, max_norm)

    warming, temperature_optimizer = state.warming, state.temperature_optimizer
    if settings.tune_temperature:
        targets = Targets(
            decided(settings.continuous_entropy) or 0.0, decided(settings.discrete_entropy) or 0.0
        )
        excess = entropies - coding.entropy_targets(policy, targets)
        warming, temperature_optimizer = descend(
            warming, excess, temperature_optimizer, share * _TEMPERATURE_RATE, None
        )
        warming = jnp.clip(warming, -_TEMPERATURE_RANGE, _TEMPERATURE_RANGE)

    followed = follow(state.target, critic, critic_optimizer.count, settings)
    optimizers = actor_optimizer, critic_optimizer, temperature_optimizer
    errors = jnp.abs(values - target[None])
    metrics = {
        "value": values.mean(),
        "value_loss": (errors**2).mean(),
        "entropy": entropies.sum(),
        "temperature": temperatures.mean(),
    }
    state = State(critic, followed, warming, *optimizers, coding, state.anchor)
    return actor, state, errors.mean(0), metrics


class SACLearner(OffPolicyLearner[SAC]):
    default_rollout = 32

    def __init__(self, settings: SAC, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        head = ProductHead(interface.actions, settings.distribution, spread_by_state=True)
        self.policy = Policy.untrained(interface, head, settings, rng)
        coding = ActionCoding.of(interface.actions)
        encoder = Trunk(Purpose.ACTION_VALUE, interface, settings, rng)
        shape = encoder.size + coding.input_size, settings.hidden, coding.output_size
        twins = [MLP(*shape, settings.activation, rng, 0.0, settings.layer_norm) for _ in range(2)]
        critic, warming = Critic(encoder, twins), on_device(np.zeros(len(coding.parts)))
        optimizers = new_optimizer(self.policy.actor), new_optimizer(critic), new_optimizer(warming)
        self.state = State(critic, critic, warming, *optimizers, coding)
        self.step, self.noise_size = step, 2 * head.noise_size
        self.adopt(self.policy)

    def adopt(self, policy: Policy) -> None:
        anchor = policy.actor if self.settings.handover_steps else None
        self.policy, self.state = policy, replace(self.state, anchor=anchor)

    def reconsider(self, earlier: SAC) -> None:
        if self.settings.temperature != earlier.temperature:
            self.state = replace(self.state, warming=jnp.zeros_like(self.state.warming))

    @classmethod
    def resolve(cls, settings: SAC, interface: Interface, slots: int) -> SAC:
        actions = interface.actions

        def target(kind: str, default: float, present: bool) -> float | None:
            applies, needs = present and settings.tune_temperature, f"tuning on {kind} actions"
            return where_it_applies(settings, f"{kind}_entropy", default, applies, needs)

        if settings.updates_per_step == "auto" and actions.has_continuous:
            # A sampled action teaches less in a step than an exact expectation over choices does.
            settings = replace(settings, updates_per_step=1.0)
        if settings.n_step == "auto" and actions.has_continuous:
            settings = replace(settings, n_step=1)
        return replace(
            super().resolve(settings, interface, slots),
            distribution=resolve_distribution(settings.distribution, actions, "squashed"),
            continuous_entropy=target("continuous", -1.0, actions.has_continuous),
            discrete_entropy=target("discrete", 0.4, actions.has_discrete),
        )
