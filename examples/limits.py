"""Tasks with a cost to keep within a limit."""

import gymnasium as gym
import numpy as np


class Pump(gym.Env):
    """Running the pump earns the hour's price, from 0 to 1, and uses one `unit` of water.

    With water for a share s of the hours, the best policy pumps when the price is above 1 - s. It
    then earns s - s²/2 an hour.
    """

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, hours=20, unit=1.0, continuous=False):
        self.hours, self.unit = hours, unit
        self.action_space = gym.spaces.Box(0, 1, ()) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = 0
        return self._next_price(), {}

    def step(self, action):
        self.hour += 1
        reward, info = float(action * self.price[0]), {"water": float(action) * self.unit}
        return self._next_price(), reward, False, self.hour == self.hours, info

    def _next_price(self):
        self.price = self.np_random.random(1, np.float32)
        return self.price


class SpeedLimit(gym.Wrapper):
    """A cost of 1 for each step in which a MuJoCo robot is too fast, as in Safety-Gymnasium."""

    def __init__(self, env):
        super().__init__(env)
        self.limit = {"HalfCheetah": 3.2096, "Hopper": 0.7402}[env.spec.name]

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(info["x_velocity"] > self.limit)}
