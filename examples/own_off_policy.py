"""An off-policy algorithm of one's own. It trains, saves and loads like a built-in one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

import tenon
from tenon import extend


class State(NamedTuple):
    actor: Any
    critic: Any
    target: Any
    actor_optimizer: Any
    critic_optimizer: Any


@dataclass(frozen=True, kw_only=True)
class REDQ(extend.OffPolicy):
    """Randomized ensembled double Q-learning (Chen et al., 2021), at a fixed temperature.

    The target takes the lower of two random critics, and the actor follows the mean of all.
    """

    critics: int = 3
    temperature: float = 0.02

    def init(self, networks):
        actor, critic = networks.actor(), networks.q_critic(self.critics)
        return State(actor, critic, critic, self.optimizer.init(actor), self.optimizer.init(critic))

    def update(self, state, batch, key):
        pair = jax.random.choice(key, self.critics, (2,), replace=False)
        next_policy = state.actor(batch.next_view)
        value, entropy = state.target.expected(
            batch.next_view, next_policy, batch.next_noise, lambda q: q[pair].min(0)
        )
        target = batch.reward + batch.discount * (value + self.temperature * entropy.sum(-1))

        def critic_loss(critic):
            losses, values = critic.loss(batch.view, batch.action, target)
            return (batch.weight * losses).mean(), values

        critic, critic_optimizer, values = self.optimizer.minimize(
            critic_loss, state.critic, state.critic_optimizer
        )

        def actor_loss(actor):
            policy = actor(batch.view)
            value, entropy = critic.expected(batch.view, policy, batch.noise, lambda q: q.mean(0))
            return -(value + self.temperature * entropy.sum(-1)).mean(), entropy.sum(-1)

        actor, actor_optimizer, entropy = self.optimizer.minimize(
            actor_loss, state.actor, state.actor_optimizer
        )
        followed = self.follow(state.target, critic, critic_optimizer)
        state = State(actor, critic, followed, actor_optimizer, critic_optimizer)
        return state, {"value": values, "td_error": values - target[None], "entropy": entropy}


def main():
    tenon.Agent("Pendulum-v1", REDQ(hidden=(64, 64))).learn(10_000).save("redq.tenon")
    agent = tenon.load("redq.tenon", parts={"algorithm": REDQ})
    print(agent.evaluate())
    return agent


if __name__ == "__main__":
    main()
