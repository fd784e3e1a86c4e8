"""One simulator in Gymnasium's interface, and what it must do alike in any other."""

import io
from contextlib import redirect_stdout

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from numpy.testing import assert_array_equal

import tenon
from tests.support import collect, command, history, small_ppo, timeless, weights

LIMIT = 6


class Walk:
    """A noisy walk that ends when it strays. One of its three moves is barred at a time."""

    def __init__(self):
        self.rng = np.random.default_rng()

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def begin(self):
        self.position, self.time = self.rng.normal(0, 0.3, 2), 0
        return self._observe()

    def move(self, action):
        """The observation, the reward, and whether it has strayed."""
        assert action != self.barred, "an illegal action"
        self.position += self.rng.normal(0, 0.3, 2) + 0.2 * (int(action) - 1)
        self.time += 1
        distance = float(np.abs(self.position).max())
        # A reward that float32 holds exactly, since some interfaces narrow it to that.
        return self._observe(), round(16 * (1 - distance)) / 16, distance > 1

    def action_masks(self):
        return np.arange(3) != self.barred

    def _observe(self):
        self.barred = int(self.rng.integers(3))
        return {"barred": self.barred, "position": self.position.astype(np.float32)}


def declare(env, spaces):
    """With the spaces of either Gym or Gymnasium."""
    env.action_space = spaces.Discrete(3)
    env.observation_space = spaces.Dict(
        {"position": spaces.Box(-9, 9, (2,), np.float32), "barred": spaces.Discrete(3)}
    )


class Twin(Walk, gymnasium.Env):
    def __init__(self):
        super().__init__()
        declare(self, spaces)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seed(seed)
        return self.begin(), {}

    def step(self, action):
        return *self.move(action), self.time == LIMIT, {}


class OldProtocol(Walk):
    """For a subclass that declares spaces. It has no time limit."""

    def reset(self):
        return self.begin()

    def step(self, action):
        return *self.move(action), {}


def last_legal(view, rng):
    return np.repeat(2 - view.mask[:, ::-1].argmax(1, keepdims=True), 3, axis=1).astype("f")


def assert_same_transitions(env, twin=Twin):
    ours, theirs = (collect(each, 60, behaviour=last_legal) for each in (env, twin))
    assert theirs.terminated.any()
    assert theirs.truncated.any()
    jax.tree.map(assert_array_equal, ours, theirs)


def assert_trains_like(make, twin=lambda: Twin, settings=None, workers=0):
    """Through a save and a load, and then an evaluation. Both functions give what `env` takes."""
    settings = settings or small_ppo()
    with (
        tenon.Agent(twin(), settings, workers=0) as unbroken,
        tenon.Agent(make(), settings, workers=workers) as ours,
    ):
        assert timeless(history(ours, 300)) == timeless(history(unbroken, 300))
        ours.save("agent.tenon")
        with tenon.load("agent.tenon", env=make(), workers=workers) as resumed:
            assert timeless(history(resumed, 300)) == timeless(history(unbroken, 300))
            assert_array_equal(weights(resumed), weights(unbroken))
            assert resumed.workers == workers
            scores = resumed.evaluate(4, env=make()), unbroken.evaluate(4, env=twin())
    assert_array_equal(*(score.returns for score in scores))


def assert_passes_check(env):
    with redirect_stdout(io.StringIO()) as output:
        assert command(f"check --env {env} --seconds 0.1") == 0
    assert "warning:" not in output.getvalue()
