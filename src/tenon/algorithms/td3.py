"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018).

A discrete action has no gradient to follow, so it keeps a categorical policy. That policy maximizes
the critic's exact expectation, and explores through its entropy.

With `cloning_weight`, this is TD3+BC (Fujimoto and Gu, 2021), plus ReBRAC's penalty in the target
(Tarasov et al., 2023).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tenon.algorithms.algorithm import Metrics, OffPolicyAlgorithm
from tenon.distributions.deterministic import DeterministicHead, cloning_loss, with_noise
from tenon.policy.builder import Networks
from tenon.policy.critic import QCritic
from tenon.policy.policy import Actor
from tenon.replay.batch import Batch
from tenon.settings import off_policy
from tenon.settings.off_policy import USUAL_NOISE


class State(NamedTuple):
    actor: Actor
    critic: QCritic
    target_actor: Actor
    target_critic: QCritic
    actor_optimizer: Any
    critic_optimizer: Any


class TD3(off_policy.TD3, OffPolicyAlgorithm):
    entropy_bonus: Any
    cloning_weight: Any
    leeway: Any

    def init(self, networks: Networks) -> State:
        actor = networks.actor_with(
            DeterministicHead(networks.interface.actions, self.distribution)
        )
        critic = networks.q_critic(2)
        return State(actor, critic, actor, critic, *map(self.optimizer.init, (actor, critic)))

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        # y = r + γ min Q'(s', π'(s') + clip(ε))
        next_policy = state.target_actor(batch.next_view)
        noise = (self._narrowed(x) for x in (self.target_noise, self.target_noise_clip))
        smoothed = with_noise(next_policy, *noise)
        later, _ = state.target_critic.returns(batch.next_view, smoothed, batch.next_noise)
        reward = batch.reward
        if self.cloning_weight is not None:
            # Relative to one step's share of the value, so the reward's units don't matter.
            unit = (1 - self.gamma) * jnp.abs(later.mean).mean()
            distance = batch.next_logged * cloning_loss(next_policy, batch.next_action)
            reward -= batch.discount * self.target_cloning_weight * unit * distance
        target = later.backed_up(reward, batch.discount)

        def critic_loss(critic: QCritic) -> tuple[Array, Array]:
            losses, values = critic.loss(batch.view, batch.action, target)
            return (batch.weight * losses).mean(), values

        critic, moments, values = self.optimizer.minimize(
            critic_loss, state.critic, state.critic_optimizer
        )
        state = state._replace(critic=critic, critic_optimizer=moments)

        def actor_loss(actor: Actor) -> tuple[Array, None]:
            policy = with_noise(actor(batch.view))
            value, entropy = critic.expected(batch.view, policy, batch.noise, lambda q: q[0])
            if self.cloning_weight is not None:
                # -Q / mean |Q| + β |π(s) - a|², multiplied by that mean.
                weight = self.cloning_weight * jnp.abs(values).mean()
                if self.leeway is not None:
                    weight = weight / self.leeway + self._weight_to_stay_near(critic, batch)
                value -= weight * batch.logged * cloning_loss(policy, batch.action)
            if self.entropy_bonus is not None:
                value += self.entropy_bonus * entropy.sum(-1)
            return -value.mean(), None

        def delayed_update(state: State) -> State:
            actor, moments, _ = self.optimizer.minimize(
                actor_loss, state.actor, state.actor_optimizer
            )
            return state._replace(
                actor=self.explore(actor),
                actor_optimizer=moments,
                target_actor=self.follow(state.target_actor, actor, moments),
                target_critic=self.follow(state.target_critic, critic, moments),
            )

        is_due = moments.count % self.policy_delay == 0
        state = jax.lax.cond(is_due, delayed_update, lambda state: state, state)
        return state, {"value": values, "td_error": values - target.mean[None]}

    def explore(self, actor: Any) -> Any:
        noise = self._narrowed(self.exploration_noise)
        return actor if noise is None else actor.exploring(noise)

    def _narrowed(self, noise: Any) -> Any:
        return noise if noise is None or self.leeway is None else self.noise_scale * noise

    def _weight_to_stay_near(self, critic: QCritic, batch: Batch) -> Array:
        """Returns the cloning weight that keeps actions within half the logged variation.

        The weight grows with the critic's slope, which is almost arbitrary when the logged actions
        vary little.
        """
        slope = jax.grad(lambda action: critic.values(batch.view, action)[0].sum())(batch.action)
        # A slope s and a weight w on the squared distance balance at the distance s / 2w.
        return (1 - self.leeway) * jnp.sqrt((slope**2).mean()) / (USUAL_NOISE * self.leeway)
