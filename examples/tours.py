"""A travelling salesman, whose action picks one of the cities that are left.

tenon train --env examples/tours.py:Tours --items cities --steps 1e6
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Tours(gymnasium.Env):
    """Each episode has new cities in the unit square. Its return is minus the tour's length."""

    def __init__(self, cities=20):
        # Places are given relative to the salesman, so that near means small.
        offset = spaces.Box(-1, 1, (2,))
        self.observation_space = spaces.Dict(
            cities=spaces.Sequence(offset, stack=True), home=offset
        )
        self.action_space = spaces.Discrete(cities - 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        places = self.np_random.random((self.action_space.n + 1, 2), np.float32)
        self.left, self.home = places[1:] - places[0], np.zeros(2, np.float32)
        return {"cities": self.left, "home": self.home}, {}

    def step(self, action):
        move = self.left[action]
        self.left, self.home = np.delete(self.left, action, axis=0) - move, self.home - move
        is_over = not len(self.left)
        length = np.hypot(*move) + is_over * np.hypot(*self.home)
        return {"cities": self.left, "home": self.home}, -float(length), is_over, False, {}


def nearest_neighbour(observation):
    return np.hypot(*observation["cities"].T).argmin()
