"""Deep Q-learning (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.off_policy import OffPolicyLearner, follow
from tenon.algorithms.optimization import descend, new_optimizer
from tenon.experience.replay import Batch
from tenon.policy.greedy import GreedyHead
from tenon.policy.policy import Actor, Policy
from tenon.settings import DQN
from tenon.settings.algorithm import decided, where_it_applies
from tenon.spaces.interface import Interface


class State(NamedTuple):
    target: Actor
    optimizer: Any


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
        return (batch.weight * (value - target) ** 2).mean(), value

    gradient, value = jax.grad(loss, has_aux=True)(network)
    network, optimizer = descend(
        network, gradient, state.optimizer, now["learning_rate"], settings.max_grad_norm
    )
    # Until the first step, that is throughout the warm-up, epsilon stays at 1.
    network = eqx.tree_at(lambda network: network.head.epsilon, network, now["epsilon"])
    state = State(follow(state.target, network, optimizer.count, settings), optimizer)
    error = jnp.abs(value - target)
    metrics = {"value": value.mean(), "value_loss": (error**2).mean(), "epsilon": now["epsilon"]}
    return network, state, error, metrics


class DQNLearner(OffPolicyLearner[DQN]):
    default_rollout = 128

    def __init__(self, settings: DQN, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        bins, reach = decided(settings.bins) or 0, decided(settings.unbounded_range) or 0
        head = GreedyHead(interface.actions, bins, reach, settings.dueling)
        self.policy = Policy.untrained(interface, head, settings, rng, settings.layer_norm)
        self.state = State(self.policy.actor, new_optimizer(self.policy.actor))
        self.step = step

    def adopt(self, policy: Policy) -> None:
        super().adopt(policy)
        self.state = State(policy.actor, self.state.optimizer)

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
