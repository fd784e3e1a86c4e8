"""Two methods of your own, each of which can be added to any algorithm that explores.

tenon train --env MountainCarContinuous-v0 --addition examples/own_addition.py:Distillation
tenon train --env Pendulum-v1 --alg sac --addition examples/own_addition.py:Foresight
"""

import equinox as eqx
import jax
import jax.numpy as jnp

import tenon


class Distillation(tenon.extend.Addition):
    """Pays for reaching observations on which one network can't yet copy another (Burda et al.)."""

    target: eqx.nn.MLP
    predictor: eqx.nn.MLP
    level: jax.Array

    def __init__(self, step, key):
        inputs, keys = step.observation.size, jax.random.split(key)
        self.target, self.predictor = (eqx.nn.MLP(inputs, 32, 64, 1, key=x) for x in keys)
        self.level = jnp.zeros(())

    def error(self, step):
        reached = step.next_observation.ravel()
        return jnp.sum((self.predictor(reached) - jax.lax.stop_gradient(self.target(reached))) ** 2)

    def loss(self, step):
        # Errors soon shrink a thousandfold. This is least where exp(20 * level) is their mean.
        error = self.error(step)
        return error + jax.lax.stop_gradient(error) / jnp.exp(20 * self.level) + 20 * self.level

    def reward(self, step):
        return 0.3 * self.error(step) / jnp.exp(20 * self.level)


class Foresight(tenon.extend.Addition):
    """Trains the policy's features to predict what an action does to the observation."""

    head: eqx.nn.Linear

    def __init__(self, step, key):
        inputs = step.features.size + step.action.size
        self.head = eqx.nn.Linear(inputs, step.observation.size, key=key)

    def loss(self, step):
        predicted = self.head(jnp.concatenate([step.features, step.action]))
        return 0.1 * jnp.mean((predicted - step.next_observation.ravel()) ** 2)
