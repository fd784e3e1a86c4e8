"""Demonstrations for the imitation benchmarks, and the scale that imitators are scored on."""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import tenon
from examples import cells


def from_file(name, episodes=None):
    return lambda folder: tenon.Demonstrations.load(Path(folder, name))[:episodes]


def in_cells(_folder):
    """Five episodes, by way of a file in Stable-Baselines' layout."""
    played = cells.play(cells.make(), cells.expert, 5)
    columns = {
        "obs": [each["observations"][:-1, None] for each in played],
        "actions": [each["actions"][:, None] for each in played],
        "rewards": [each["rewards"] for each in played],
        "episode_starts": [np.arange(len(each["actions"])) == 0 for each in played],
    }
    with tempfile.TemporaryDirectory() as folder:
        arrays = {name: np.concatenate(column) for name, column in columns.items()}
        np.savez(file := Path(folder, "expert.npz"), **arrays, episode_returns=played.returns)
        return tenon.Demonstrations.load(file)


def swinging(_folder):
    """It pushes Acrobot's elbow the way that it is turning, and is done in under 130 steps."""
    return cells.play(gym.make("Acrobot-v1"), lambda seen: 2 * int(seen[5] > 0), 10)


def pushing_left(_folder):
    return cells.play(gym.make("CartPole-v1"), lambda _: 0, 10)


def hopping(_folder):
    with tenon.Agent("Hopper-v5", tenon.PPO(), seed=0) as expert:
        return expert.learn(1_000_000).record(10, seed=1000)


def scaled_return(agent, env, demonstrations):
    """0 for random play, and 1 for the demonstrations' mean return."""
    env = gym.make(env) if isinstance(env, str) else env()
    env.action_space.seed(0)
    random = np.mean(cells.play(env, lambda _: env.action_space.sample(), 50).returns)
    return (agent.evaluate(50).mean - random) / (np.mean(demonstrations.returns) - random)


def share_of_left(agent, _env, _demonstrations):
    played = agent.record(200, deterministic=False)
    return np.mean(np.concatenate([each["actions"] for each in played]) == 0)
