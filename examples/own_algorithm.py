"""A distribution of one's own, and a term added to PPO's loss. It trains, saves and loads."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import tenon
from tenon import extend


class Logistic(extend.Distribution):
    """Like a Gaussian, with heavier tails. Tenon clips what it draws past a bound."""

    outputs_per_element = 2

    def __init__(self, outputs):
        self.location = outputs[..., 0]
        self.scale = 0.01 + 0.6 * jax.nn.sigmoid(outputs[..., 1])

    def sample(self, noise):
        return self.location + self.scale * jax.scipy.special.logit(noise)

    def mode(self):
        return self.location

    def log_prob(self, value):
        return jax.scipy.stats.logistic.logpdf(value, self.location, self.scale)

    def entropy(self):
        return jnp.log(self.scale) + 2


@dataclass(frozen=True, kw_only=True)
class GentlePPO(extend.PolicyGradient):
    """PPO that prefers actions near the middle of their range, without a change to the reward."""

    gentleness: float = 0.01

    def loss(self, batch):
        return batch.ppo_loss + self.gentleness * self.effort(batch)

    def metrics(self, batch):
        return {"effort": self.effort(batch)}

    def effort(self, batch):
        return (batch.mode**2).sum(axis=-1)


def main():
    settings = GentlePPO(distribution=Logistic, gentleness=0.02, gamma=0.95, learning_rate=1e-3)
    tenon.Agent("Pendulum-v1", settings).learn(200_000).save("own_algorithm.tenon")

    parts = {"algorithm": GentlePPO, "distribution": Logistic}
    agent = tenon.load("own_algorithm.tenon", parts=parts)
    agent.learn(1, callback=lambda metrics: print("Effort:", metrics["own/effort"]))
    print(agent.evaluate())
    return agent


if __name__ == "__main__":
    main()
