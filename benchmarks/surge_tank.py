"""A conical tank whose level a pump holds, and its PI controller. No default was tuned on it."""

from collections import deque

import gymnasium
import numpy as np
from gymnasium.spaces import Box

STEPS = 2880


class SurgeTank(gymnasium.Env):
    """The observation is the level, its setpoint and the flow that consumers draw.

    The pump follows its command after two steps of dead time, with a lag, and isn't observed.
    `more_draw` adds to what the consumers take.
    """

    observation_space = Box(np.float32([0, 0, 0]), np.float32([4, 4, 1]))
    action_space = Box(0, 100, (1,))

    def __init__(self, more_draw=0.0):
        self.more_draw = more_draw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.setpoints = np.repeat(rng.uniform(1, 2, 20), rng.integers(150, 351, 20))
        draws = rng.uniform(0.01, 0.05, STEPS + 1)[np.cumsum(rng.random(STEPS + 1) < 0.01)]
        self.draws, self.noise = draws + self.more_draw, rng.normal(0, 1, (STEPS + 1, 2))
        self.time, self.level = 0, self.setpoints[0]
        self.pump = self._outflow() / 0.002
        self.commands = deque([self.pump] * 2)
        return self._seen(), {}

    def step(self, action):
        self.commands.append(float(action[0]))
        self.pump += (self.commands.popleft() - self.pump) / 3
        rise = (0.002 * self.pump - self._outflow()) / (0.5 + 0.6 * self.level)
        self.level = min(max(self.level + rise, 0.0), 3.5)
        error = abs(self.level - self.setpoints[self.time])
        self.time += 1
        return self._seen(), -error, False, self.time == STEPS, {"error": error}

    def _outflow(self):
        return 0.05 * self.level**0.5 + self.draws[self.time]

    def _seen(self):
        level, draw = self.noise[self.time] * (0.005, 0.0005)
        seen = self.level + level, self.setpoints[self.time], self.draws[self.time] + draw
        return np.maximum(np.float32(seen), 0)


class PI:
    """Tuned by Skogestad's rules at a level of 1.5, with a rate limit of 5 and no windup."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.command = self.error = None

    def __call__(self, observation):
        level, setpoint, draw = observation
        error = setpoint - level
        if self.command is None:
            self.command, self.error, self.owed = (0.05 * level**0.5 + draw) / 0.002, error, 0.0
        # What the rate limit holds back of a proportional move is made in the next steps.
        wanted = self.owed + 47 * (error - self.error + error / 60)
        self.error, move = error, np.clip(wanted, -5, 5)
        self.command, self.owed = np.clip(self.command + move, 0, 100), wanted - move
        return np.float32([self.command])
