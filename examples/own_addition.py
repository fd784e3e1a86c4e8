"""Two methods of your own, each of which can be added to any algorithm that explores.

tenon train --env examples/deep_sea.py:DeepSea --addition examples/own_addition.py:Distillation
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

    def __init__(self, step, key):
        inputs, keys = step.observation.size, jax.random.split(key)
        self.target, self.predictor = (eqx.nn.MLP(inputs, 32, 64, 1, key=x) for x in keys)

    def loss(self, step):
        reached = step.next_observation.ravel()
        return jnp.sum((self.predictor(reached) - jax.lax.stop_gradient(self.target(reached))) ** 2)

    def reward(self, step):
        return self.loss(step)


class Foresight(tenon.extend.Addition):
    """Trains the policy's features to predict what an action does to the observation."""

    head: eqx.nn.Linear

    def __init__(self, step, key):
        inputs = step.features.size + step.action.size
        self.head = eqx.nn.Linear(inputs, step.observation.size, key=key)

    def loss(self, step):
        predicted = self.head(jnp.concatenate([step.features, step.action]))
        return 0.1 * jnp.mean((predicted - step.next_observation.ravel()) ** 2)
