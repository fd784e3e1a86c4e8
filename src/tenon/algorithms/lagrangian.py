"""The Lagrangian terms that `limits` add to an update: cost critics and a policy penalty.

The policy maximizes Q - Σ λ Q_cost, where each cost is scaled like the rewards. The algorithms
themselves are unaware of this. `learners/limits.py` sets the multipliers λ.
"""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Algorithm
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.losses.policy_gradient import weighted_mean
from tenon.losses.returns import generalized_advantages, running_returns
from tenon.nn.layers import on_device
from tenon.nn.optimizer import Adam
from tenon.normalization.rewards import ReturnScale
from tenon.policy.builder import Networks
from tenon.policy.critic import QCritic, SeparateCritic
from tenon.policy.policy import Actor
from tenon.replay.batch import Batch
from tenon.replay.trajectory import Trajectory, View
from tenon.runtime.large_rows import in_chunks


class Lagrangian(eqx.Module):
    """The multipliers and cost scales. Each array's first axis has one entry per limit."""

    keys: tuple[str, ...] = eqx.field(static=True)
    multipliers: Array
    scales: ReturnScale

    @classmethod
    def around(cls, networks: Networks, *more: Any) -> Self:
        keys = tuple(networks.settings.limits)
        scales = jax.tree.map(lambda x: on_device(np.stack([x] * len(keys))), ReturnScale.empty())
        return cls(keys, on_device(np.zeros(len(keys))), scales, *more)

    @property
    def cost_scales(self) -> Array:
        return jax.vmap(ReturnScale.scale)(self.scales)

    def costs(self, steps: Batch | Trajectory) -> Array:
        """Returns the scaled costs of the steps, with the limits along the first axis."""
        scales = self.cost_scales
        return jnp.stack([steps.extras[key] / scales[n] for n, key in enumerate(self.keys)])

    def folded(
        self, trajectory: Trajectory, so_far: Array, gamma: Any
    ) -> tuple[ReturnScale, Array]:
        """Returns the scales updated with a trajectory, and the open episodes' discounted costs."""

        def fold(scale: ReturnScale, cost: Array, so_far: Array) -> tuple[ReturnScale, Array]:
            so_far, returns = running_returns(trajectory._replace(reward=cost), so_far, gamma)
            return scale.fold(cost, returns, trajectory.valid), so_far

        costs = jnp.stack([trajectory.extras[key] for key in self.keys])
        return jax.vmap(fold)(self.scales, costs, so_far)


class OnPolicyLagrangian(Lagrangian):
    critics: tuple[SeparateCritic, ...]
    moments: Any

    @classmethod
    def init(cls, networks: Networks) -> Self:
        critics = tuple(networks.v_critic() for _ in networks.settings.limits)
        return cls.around(networks, critics, Adam(None).init(critics))

    def values(self, view: View, critics: Any = None) -> Array:
        """Returns the cost critics' values, with the shape `[row, limit]`."""
        return jnp.stack([critic(view) for critic in critics or self.critics], axis=-1)

    def applied(
        self, algorithm: Any, rollout: RolloutBuffer, trajectory: Trajectory, next_view: View
    ) -> tuple[Self, RolloutBuffer]:
        """Fits the cost critics, and adds the costs to the rollout's advantages.

        Returns the updated Lagrangian, and the rollout with A = (A_r - Σ λ A_cost) / (1 + Σ λ).
        """

        def advantages(cost: Array, values: Array, next_values: Array) -> Array:
            by_time = values.reshape(cost.shape), next_values.reshape(cost.shape)
            steps = trajectory._replace(reward=cost)
            return generalized_advantages(steps, *by_time, algorithm.gamma, algorithm.gae_lambda)

        rows = rollout.rows
        values, next_values = (
            in_chunks(lambda x: self.values(rollout.policy.normalized(x)), view)
            for view in (rows.view, next_view)
        )
        of_costs = jax.vmap(advantages, (0, 1, 1), -1)(self.costs(trajectory), values, next_values)
        of_costs = of_costs.reshape(values.shape)
        advantage = (rows.advantage - of_costs @ self.multipliers) / (1 + self.multipliers.sum())
        fitted = self._fitted(
            algorithm, rollout._replace(rows=rows._replace(target=values + of_costs))
        )
        return fitted, rollout._replace(rows=rows._replace(advantage=advantage))

    def _fitted(self, algorithm: Algorithm, rollout: RolloutBuffer) -> Self:
        def fit(batch: Batch, carry: Any) -> Any:
            def loss(critics: Any) -> tuple[Array, None]:
                errors = self.values(batch.view, critics) - batch.target
                return weighted_mean((errors**2).sum(-1), batch.weight), None

            return algorithm.optimizer.minimize(loss, *carry)[:2]

        start = self.critics, self.moments
        if rollout.minibatches is None:
            critics, moments = fit(rollout.whole(), start)
        else:
            critics, moments = jax.lax.fori_loop(
                0, rollout.minibatch_count, lambda n, x: fit(rollout.minibatch(n), x), start
            )
        return replace(self, critics=critics, moments=moments)


def _known(batch: Batch) -> Array:
    """Returns each row's weight in the cost loss. Rows from `data` have no costs, and get 0."""
    return batch.weight * (1 - batch.logged)


class ActorCriticLagrangian(Lagrangian):
    critic: QCritic
    """The cost critic, which makes one estimate per cost."""
    target: QCritic
    moments: Any

    @classmethod
    def init(cls, networks: Networks) -> Self:
        critic = networks.cost_critic(len(networks.settings.limits))
        return cls.around(networks, critic, critic, Adam(None).init(critic))

    def applied(self, algorithm: Any, state: Any, batch: Batch) -> tuple[Self, Algorithm, Any]:
        """Takes a gradient step on the cost critic.

        Returns the updated Lagrangian, and the penalized algorithm and state for the policy's step.
        """
        next_policy = state.actor(batch.next_view)
        later = self.target.expectations(batch.next_view, next_policy, batch.next_noise)
        target = self.costs(batch) + batch.discount[None] * later

        def loss(critic: QCritic) -> tuple[Array, None]:
            errors = critic.values(batch.view, batch.action) - target
            return (_known(batch) * (errors**2).sum(0)).mean(), None

        critic, moments, _ = algorithm.optimizer.minimize(loss, self.critic, self.moments)

        def price(actor: Actor) -> Array:
            costs = critic.expectations(batch.view, actor(batch.view), batch.noise)
            return self.multipliers @ costs.mean(1)

        followed = algorithm.follow(self.target, critic, moments)
        stepped = replace(self, critic=critic, target=followed, moments=moments)
        return stepped, algorithm.with_penalty(price), state


class GreedyLagrangian(Lagrangian):
    """The Lagrangian for DQN. Actions depend on the cost values, so the Q-head outputs them too."""

    @classmethod
    def init(cls, networks: Networks) -> Self:
        return cls.around(networks)

    def applied(self, algorithm: Any, state: Any, batch: Batch) -> tuple[Self, Algorithm, Any]:
        actor, target = (
            eqx.tree_at(lambda x: x.head.multipliers, network, self.multipliers)
            for network in (state.actor, state.target)
        )
        later = target(batch.next_view)
        best = actor(batch.next_view).mode() if algorithm.double else later.mode()
        wanted = self.costs(batch) + batch.discount[None] * later.cost(best)

        def loss(network: Actor) -> Array:
            values = network(batch.view)
            errors = values.cost(values.branches.options(batch.action)) - wanted
            return (_known(batch) * (errors**2).sum(0)).mean()

        return self, algorithm.with_penalty(loss), state._replace(actor=actor, target=target)
