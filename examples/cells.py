"""CartPole seen as one of 324 cells, and a scripted expert for it.

    tenon record --env examples/cells.py:make --episodes 5 --out expert.npz
    tenon train --alg gail --learner trpo --demonstrations expert.npz --env examples/cells.py:make

Run as a script, it lets the expert play in your place, and then trains in the same way.
"""

import sys

import gymnasium as gym
import numpy as np

import tenon

# For the cart's place and speed, and the pole's angle and spin.
EDGES = [[-0.8, 0.8], [-0.5, 0.5], [-0.1, -0.02, 0, 0.02, 0.1], [-0.6, -0.2, 0, 0.2, 0.6]]
SHAPE = [len(edges) + 1 for edges in EDGES]


def cell_of(state):
    return np.ravel_multi_index(list(map(np.searchsorted, EDGES, state)), SHAPE)


def make():
    cells = gym.spaces.Discrete(np.prod(SHAPE))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), cell_of, cells)


def expert(cell):
    """Pushes the cart under the pole."""
    _, speed, angle, spin = np.unravel_index(cell, SHAPE) - (np.array(SHAPE) - 1) / 2
    return int(0.6 * speed + angle + 1.1 * spin > 0)


def play(env, player, episodes):
    """Demonstrations by any function from an observation to an action."""
    played = []
    for seed in range(episodes):
        episode = {"observations": [env.reset(seed=seed)[0]], "actions": [], "rewards": []}
        terminated = truncated = False
        while not (terminated or truncated):
            episode["actions"].append(player(episode["observations"][-1]))
            observation, reward, terminated, truncated, _ = env.step(episode["actions"][-1])
            episode["observations"].append(observation)
            episode["rewards"].append(reward)
        played.append(episode | {"terminated": terminated})
    return tenon.Demonstrations(played)


def main(steps=200_000):
    demonstrations = play(make(), expert, 5)
    print(f"The expert's mean return: {np.mean(demonstrations.returns):.0f}")
    with tenon.Agent(make, tenon.GAIL(demonstrations, learner=tenon.TRPO())) as agent:
        print(f"The imitator's {agent.learn(steps).evaluate(20)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
