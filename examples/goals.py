"""A goal-conditioned task that is all but impossible without hindsight.

tenon train --alg dqn --hindsight --env examples/goals.py:BitFlipping --steps 1e5
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlipping(gymnasium.Env):
    """An action flips one bit. Each step costs 1 until all bits are as desired."""

    def __init__(self, bits=15):
        self.bits = bits
        pattern = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(achieved_goal=pattern, desired_goal=pattern)
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.time = 0
        return self.observation(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.time += 1
        reward = self.compute_reward(self.state, self.goal, {})
        done = bool(self.compute_terminated(self.state, self.goal, {}))
        return self.observation(), reward, done, self.time == self.bits, {"is_success": done}

    def observation(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

    # With axis=-1, these take one pair of goals or a batch.
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)
