"""One task in many units. `python -m tests.raw_units [CASE ...]` prints each algorithm's score."""

import sys
import warnings

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tenon

LENGTH = 10


class Signal(gym.Env):
    """Each step shows a cue of 0 or 1, and pays 1 for repeating it. The time is not shown.

    With `can_leave`, a third action ends the episode. `wild` and `penalty` each come once in a
    thousand steps, the second only after the action `risky` if that is given.
    """

    def __init__(
        self,
        zero=0,
        unit=1,
        dtype="f4",
        wild=None,
        offset=0,
        truncates=False,
        can_leave=False,
        penalty=None,
        risky=None,
    ):
        limit = np.inf if np.dtype(dtype).kind == "f" else 2**62
        self.observation_space = spaces.Box(-limit, limit, (2,), np.dtype(dtype))
        self.action_space = spaces.Discrete(2 + can_leave)
        self.zero, self.unit, self.wild, self.offset = zero, unit, wild, offset
        self.truncates, self.penalty, self.risky = truncates, penalty, risky

    def shown(self, cue):
        return np.array([1, self.zero + self.unit * cue], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._next(), {}

    def step(self, action):
        self.time += 1
        reward, is_over = self.offset + float(action == self.cue), self.time == LENGTH
        if self.penalty and self.risky in (None, action) and self.np_random.random() < 1e-3:
            reward = self.penalty
        is_cut = is_over and self.truncates
        return self._next(), reward, action == 2 or (is_over and not is_cut), is_cut, {}

    def _next(self):
        self.cue = int(self.np_random.integers(2))
        observation = self.shown(self.cue)
        if self.wild and self.np_random.random() < 1e-3:
            observation[1] = self.wild
        return observation


CASES = {
    "clean": {},
    "a time stamp": {"zero": 1.7e9, "unit": 30, "dtype": "f8"},
    "a counter": {"zero": 10**9, "dtype": "i8"},
    "tiny": {"unit": 1e-9},
    "wild": {"wild": -9999},
    "plus 100": {"offset": 100},
    "plus 1000": {"offset": 1000},
    "less 1000": {"offset": -1000},
    "less 1000, truncated": {"offset": -1000, "truncates": True},
    "a bounded penalty": {"penalty": -1e6},
}
CHOICES = {
    "stay": {"offset": 100, "can_leave": True},
    "leave": {"offset": -100, "can_leave": True},
    "avoid 0": {"penalty": -1e6, "risky": 0},
    "avoid 1": {"penalty": -1e6, "risky": 1},
}
STEPS = {"PPO": 16_000, "SAC": 4000, "DQN": 4000}


def trained(name, case, seed=0, times=1):
    """With the algorithm's defaults."""
    settings = {"reward_bounds": (-5, 5)} if case == "a bounded penalty" else {}
    kwargs = (CASES | CHOICES)[case]
    agent = tenon.Agent(Signal, getattr(tenon, name)(**settings), env_kwargs=kwargs, seed=seed)
    return agent.learn(times * STEPS[name])


def answers(agent, case, deterministic=True, count=1):
    """`[cue, count]`"""
    env = Signal(**(CASES | CHOICES)[case])
    shown = [np.tile(env.shown(cue), (count, 1)) for cue in (0, 1)]
    return np.array([agent.predict(x, deterministic=deterministic)[0] for x in shown])


def score(agent, case):
    """How often it repeats the cue. A sampled action, unlike a mode, is never right by luck."""
    is_greedy = isinstance(agent.algorithm, tenon.DQN)
    return float(np.mean(answers(agent, case, is_greedy, 1000) == [[0], [1]]))


if __name__ == "__main__":
    warnings.simplefilter("ignore", tenon.TenonWarning)
    for case in sys.argv[1:] or CASES:
        print(case, {name: score(trained(name, case), case) for name in STEPS}, flush=True)
