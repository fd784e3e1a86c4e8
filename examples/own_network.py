"""An encoder and a torso of one's own, and a key that only the critic sees.

    tenon train --env examples/own_network.py:make --encoder examples/own_network.py:Waves \\
        --torso examples/own_network.py:Residual --critic-only exact --steps 5e4 --out run
    tenon evaluate run --env examples/own_network.py:make \\
        --part encoder=examples/own_network.py:Waves torso=examples/own_network.py:Residual

Run as a script, it trains in the same way, saves, and loads again.
"""

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp

import tenon


def make():
    """CartPole behind a coarse sensor. The simulator knows better, which the critic may use."""
    env = gym.make("CartPole-v1")
    space = gym.spaces.Dict(sensor=env.observation_space, exact=env.observation_space)
    return gym.wrappers.TransformObservation(
        env, lambda state: {"sensor": state.round(2), "exact": state}, space
    )


class Waves(eqx.Module):
    """Learnt Fourier features, beside the readings themselves."""

    frequencies: eqx.nn.Linear

    def __init__(self, space, key):
        self.frequencies = eqx.nn.Linear(space["sensor"].shape[0], 16, key=key)

    def __call__(self, observation):
        readings = observation["sensor"]
        return jnp.concatenate([readings, jnp.sin(self.frequencies(readings))])


class Residual(eqx.Module):
    first: eqx.nn.Linear
    block: eqx.nn.MLP
    norm: eqx.nn.LayerNorm

    def __init__(self, inputs, key):
        keys = jax.random.split(key)
        self.first = eqx.nn.Linear(inputs, 64, key=keys[0])
        self.block = eqx.nn.MLP(64, 64, width_size=64, depth=1, key=keys[1])
        self.norm = eqx.nn.LayerNorm(64)

    def __call__(self, features):
        x = self.first(features)
        return self.norm(x + self.block(x))


def main():
    settings = tenon.PPO(encoder=Waves, torso=Residual, critic_only=["exact"])
    tenon.Agent(make, settings).learn(50_000).save("own_network.tenon")

    agent = tenon.load("own_network.tenon", env=make, parts={"encoder": Waves, "torso": Residual})
    print(agent.evaluate())
    print("Falling to the right, it pushes", agent.act({"sensor": [0, 0, 0.1, 0.5]}))
    return agent


if __name__ == "__main__":
    main()
