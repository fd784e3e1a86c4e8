"""A small tank and its PI controller, for the tests of `max_change`, `baseline` and `setpoints`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

TRACKING = {"level": "target"}


class Tank(gym.Env):
    """The level follows the valve. `valves` holds each episode's actions."""

    def __init__(self, length=40, dtype="f4", info=False):
        self.observation_space = spaces.Dict(
            level=spaces.Box(-np.inf, np.inf, (1,), np.dtype(dtype)),
            target=spaces.Box(0, 10, (1,), np.dtype(dtype)),
        )
        self.action_space = spaces.Box(0, 100, (1,))
        self.length, self.has_its_own_total, self.valves = length, info, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target = self.np_random.uniform(3, 7, 2)
        self.valves.append([])
        return self.seen(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.valves[-1].append(float(action[0]))
        self.level += 0.2 * (float(action[0]) / 10 - self.level)
        info = {"action_change": 2.0} if self.has_its_own_total else {}
        reward = -abs(self.level - self.target)
        return self.seen(), reward, False, len(self.valves[-1]) == self.length, info

    def seen(self):
        dtype = self.observation_space["level"].dtype
        return {"level": np.array([self.level], dtype), "target": np.array([self.target], dtype)}


class PI:
    """It keeps an integral, so a call too many or too few shows in every later action."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.integral = 50.0

    def __call__(self, observation):
        error = observation["target"] - observation["level"]
        self.integral = self.integral + error
        return np.clip(self.integral + 3 * error, 0, 100).astype(np.float32)


def proportional(observation):
    return 10 * observation["target"] + 4 * (observation["target"] - observation["level"])


def largest_change(episodes):
    return max(np.abs(np.diff(each)).max() for each in episodes if len(each) > 1)
