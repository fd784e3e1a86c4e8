"""DeepMind Control's tasks from states, as the papers have them: each action is held for two steps.

This needs `pip install dm_control`.
"""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces

REPEAT = 2


class ControlSuite(gym.Env):
    """A task such as "cheetah-run". An episode is 500 decisions, and its return at most 1,000."""

    def __init__(self, name):
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        domain, task = name.split("-", 1)
        self._env = suite.load(domain, task.replace("-", "_"))
        size = sum(int(np.prod(x.shape)) for x in self._env.observation_spec().values())
        actions = self._env.action_spec()
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Box(np.float32(actions.minimum), np.float32(actions.maximum))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        return _flat(self._env.reset()), {}

    def step(self, action):
        steps = [self._env.step(action) for _ in range(REPEAT)]
        return _flat(steps[-1]), sum(x.reward for x in steps), False, steps[-1].last(), {}


def _flat(step):
    return np.concatenate([np.ravel(x) for x in step.observation.values()], dtype=np.float32)
