import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import tenon
from tenon.replay.trajectory import View
from tenon.runtime.large_rows import completed
from tests.support import NAMES, OFF_POLICY


class Spot(gym.Env):
    """A small spot on a busy background. Naming its side pays."""

    observation_space = spaces.Box(0, 255, (64, 64), np.uint8)
    action_space = spaces.Discrete(2)
    background = np.random.default_rng(0).integers(0, 200, (64, 64), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show(), {}

    def step(self, action):
        reward, self.time = float(action == self.side), self.time + 1
        return self._show(), reward, False, self.time == 5, {}

    def _show(self):
        self.side, row = self.np_random.integers([2, 8])
        screen = self.background.copy()
        screen[20 + row : 23 + row, 10 + 40 * self.side : 13 + 40 * self.side] = 255
        return screen


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_learns_from_a_screen(name):
    sizes = {"warmup_steps": 384, "batch_size": 16} if name in OFF_POLICY else {"rollout_steps": 32}
    sizes |= {"rollout_steps": 4} if name == "A2C" else {}
    agent = tenon.Agent(Spot, getattr(tenon, name)(gamma=0.5, **sizes))
    assert agent.algorithm.subtract_background
    assert agent.learn(1024).evaluate(20).mean > 4.5


def test_missing_values_are_filled_in():
    view = View((jnp.arange(50.0)[:, None] * jnp.ones((1, 5000)),), None)
    missing = np.arange(50) % 2 == 1
    known = jnp.where(missing, jnp.nan, jnp.arange(50.0))
    values = completed(known, jnp.asarray(missing), lambda x: x.observation[0][:, 0], view)
    assert values.tolist() == list(range(50))
