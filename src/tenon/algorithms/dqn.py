"""Deep Q-learning (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.data.replay import Batch
from tenon.learners.off_policy import OffPolicyLearner, follow
from tenon.networks.greedy import VALUE_PER_NAT, GreedyHead
from tenon.networks.layers import on_device
from tenon.networks.optimizer import descend, new_optimizer
from tenon.networks.policy import Actor, Policy
from tenon.settings import DQN
from tenon.settings.declaring import decided, where_it_applies
from tenon.settings.schedules import value_at
from tenon.spaces.interface import Interface


class State(NamedTuple):
    target: Actor
    optimizer: Any
    anchor: Actor | None
    """The policy that it started from. Values can't be learnt without changing the policy, so
    during the handover they are held to that one's choices (after Hester et al., 2018)."""


def _exploring(network: Actor, epsilon: Array) -> Actor:
    return eqx.tree_at(lambda network: network.head.epsilon, network, epsilon)


def step(
    network: Actor,
    state: State,
    batch: Batch,
    _noise: Array,
    now: Mapping[str, Array],
    settings: DQN,
) -> tuple[Actor, State, Array, dict[str, Array]]:
    later = state.target(batch.next_view)
    best = network(batch.next_view).mode() if settings.double else later.mode()
    target = batch.reward + batch.discount * later.value(best)

    def loss(network: Actor) -> tuple[Array, Array]:
        choice = network(batch.view)
        value = choice.value(choice.branches.options(batch.action))
        losses = batch.weight * (value - target) ** 2
        if state.anchor is not None:
            first = state.anchor(batch.view)
            hold = (1 - now["handover"]) * VALUE_PER_NAT
            losses -= hold * choice.log_likelihood(first.action(first.mode()))
        return losses.mean(), value

    gradient, value = jax.grad(loss, has_aux=True)(network)
    network, optimizer = descend(
        network, gradient, state.optimizer, now["learning_rate"], settings.max_grad_norm
    )
    # Until the first step, that is throughout the warm-up, epsilon stays at 1.
    network = _exploring(network, now["epsilon"])
    state = State(follow(state.target, network, optimizer.count, settings), optimizer, state.anchor)
    error = jnp.abs(value - target)
    metrics = {"value": value.mean(), "value_loss": (error**2).mean(), "epsilon": now["epsilon"]}
    return network, state, error, metrics


class DQNLearner(OffPolicyLearner[DQN]):
    default_rollout = 128

    def __init__(self, settings: DQN, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        bins, reach = decided(settings.bins) or 0, decided(settings.unbounded_range) or 0
        head = GreedyHead(interface.actions, bins, reach, settings.dueling)
        self.adopt(Policy.untrained(interface, head, settings, rng, settings.layer_norm))
        self.step = step

    def adopt(self, policy: Policy) -> None:
        anchor = policy.actor if self.settings.handover_steps else None
        self.policy, self.state = policy, State(policy.actor, new_optimizer(policy.actor), anchor)

    def begin_with(self, policy: Policy) -> None:
        epsilon = on_device(np.array(value_at(self.settings.epsilon, 0)))
        self.adopt(replace(policy, actor=_exploring(policy.actor, epsilon)))

    @classmethod
    def resolve(cls, settings: DQN, interface: Interface, slots: int) -> DQN:
        actions = interface.actions
        return replace(
            super().resolve(settings, interface, slots),
            bins=where_it_applies(
                settings, "bins", 11, actions.has_continuous, "continuous actions"
            ),
            unbounded_range=where_it_applies(
                settings, "unbounded_range", 3.0, actions.has_unbounded, "unbounded actions"
            ),
        )
