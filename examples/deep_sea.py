"""A task whose one reward random play never finds, and whose small costs lead away from it.

tenon train --alg dqn --curiosity --env examples/deep_sea.py:DeepSea --steps 1e5
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class DeepSea(gymnasium.Env):
    """A diver sinks one row at every step, and moves left or right (Osband et al., 2020).

    Going right costs a little. Going right at every step finds the treasure, for a return of 0.99.
    Which of the two actions goes right differs from cell to cell.
    """

    def __init__(self, size=20):
        self.size = size
        self.goes_right = np.random.default_rng(size).integers(2, size=(size, size))
        self.observation_space = spaces.MultiBinary(size * size)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = 0
        return self.observation(), {}

    def step(self, action):
        is_right = action == self.goes_right[self.row, self.column]
        self.row, self.column = self.row + 1, max(self.column + (1 if is_right else -1), 0)
        reward = (self.column == self.size) - is_right * 0.01 / self.size
        return self.observation(), float(reward), self.row == self.size, False, {}

    def observation(self):
        return np.int8(np.arange(self.size**2) == self.row * self.size + self.column)
