"""Small environments whose right answers are known."""

import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from pettingzoo import ParallelEnv


class Scripted(gym.Env):
    """Episodes of a fixed length. Each hook takes the environment, and may look at its counters."""

    def __init__(
        self,
        observation_space=None,
        action_space=None,
        length=5,
        observe=lambda env: np.array([env.time], np.float32),
        reward=lambda env, action: 1.0,
        info=lambda env: {},
        truncates=False,
    ):
        self.observation_space = observation_space or spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.length, self.truncates = length, truncates
        self.observe, self.reward, self.info = observe, reward, info
        self.time = self.steps = 0
        self.seeds, self.actions = [], []
        self.closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.time = 0
        return self.observe(self), self.info(self)

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        reward = self.reward(self, action)
        self.time += 1
        self.steps += 1
        ends = self.time == self.length
        flags = ends and not self.truncates, ends and self.truncates
        return self.observe(self), reward, *flags, self.info(self)

    def close(self):
        self.closed = True


class Factory:
    """Makes environments and remembers them. `make` takes the number of the copy."""

    def __init__(self, make):
        self.make, self.made = make, []

    def __call__(self):
        self.made.append(self.make(len(self.made)))
        return self.made[-1]


class Masked(gym.Env):
    """Of four actions, a higher one pays more, and two are legal at a time. None is at the end."""

    def __init__(self, origin="info"):
        self.origin = origin
        self.action_space = spaces.Discrete(4, start=-1)
        self.observation_space = spaces.Discrete(4)
        if origin == "observation":
            self.observation_space = spaces.Dict(
                action_mask=spaces.Box(0, 1, (4,), np.int8), observation=spaces.Discrete(4)
            )
        if origin == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show()

    def step(self, action):
        assert self.mask[action + 1], "an illegal action"
        reward = float(action + 1 == np.flatnonzero(self.mask).max())
        self.time += 1
        observation, info = self._show()
        return observation, reward, self.time == 3, False, info

    def _show(self):
        self.mask = np.zeros(4, np.int8)
        if self.time < 3:
            self.mask[self.np_random.choice(4, 2, replace=False)] = 1
        if self.origin == "observation":
            return {"observation": self.time, "action_mask": self.mask}, {}
        return self.time, {"action_mask": self.mask} if self.origin == "info" else {}


class Drifting(gym.Env):
    """A noisy walk near 1,000 that the action pushes, in episodes of uneven length."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, obeys_seed=True, end_chance=0.04):
        self.obeys_seed, self.end_chance = obeys_seed, end_chance
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.obeys_seed else None)
        self.position = self.np_random.normal(size=2)
        return (1000 + self.position).astype(np.float32), {}

    def step(self, action):
        self.steps += 1
        self.position = 0.9 * self.position + 0.1 * (action + self.np_random.normal(size=2))
        ended = self.np_random.random() < self.end_chance
        reward = -float(self.position @ self.position)
        return (1000 + self.position).astype(np.float32), reward, ended, False, {}


def film():
    """Stacks of small pictures, in which a spot moves along the diagonal."""

    def picture(env):
        return np.diag(np.arange(5) == env.time % 5).astype(np.uint8)

    return FrameStackObservation(Scripted(spaces.Box(0, 255, (5, 5), np.uint8), observe=picture), 2)


class Slow(Drifting):
    def step(self, action):
        time.sleep(0.004)
        return super().step(action)


class Faulty(Drifting):
    """It goes wrong at its 20th step, but only in a worker."""

    def __init__(self, fault, parent):
        super().__init__()
        self.fault, self.parent = fault, parent

    def step(self, action):
        observation, *rest = super().step(action)
        if self.steps == 20 and os.getpid() != self.parent:
            if self.fault == "raises":
                raise ValueError("the boiler burst")
            if self.fault == "exits":
                os._exit(3)
            time.sleep(1000 * (self.fault == "hangs"))
            observation[1] = np.nan
        return observation, *rest


class Solver(Drifting):
    """Its observation is the time, which is also its reward. Some episodes fail at their step 3."""

    def __init__(self, fault="raises", every=3):
        super().__init__()
        self.fault, self.every, self.is_broken, self.closed = fault, every, False, False

    def reset(self, *, seed=None, options=None):
        assert not self.is_broken, "it was not made again"
        self.time, self.is_doomed = 0, seed % self.every == 0
        if self.is_doomed and self.fault.endswith("in reset"):
            self._go_wrong()
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time += 1
        observation, reward = np.full(2, self.time, np.float32), float(self.time)
        if self.is_doomed and self.time == 3:
            self._go_wrong()
            observation[1] = np.nan if self.fault == "observation" else 0
            reward = np.inf if self.fault == "reward" else -1.0
        return observation, reward, self.time == 5, False, {}

    def _go_wrong(self):
        self.is_broken = True
        if self.fault.startswith("raises"):
            raise ArithmeticError("the solver diverged")
        if self.fault.startswith("exits"):
            os._exit(3)
        time.sleep(1000 * (self.fault == "hangs"))

    def close(self):
        self.closed = True


class Licensed(Drifting):
    is_open = False

    def __init__(self):
        if Licensed.is_open:
            raise RuntimeError("the licence is in use")
        Licensed.is_open = True
        super().__init__()

    def close(self):
        Licensed.is_open = False


class Days(gym.Env):
    """Each reset takes the next of ten days, whatever the seed. They begin alike.

    A day pays its number at its last step, and `fails_on` lists days that fail once each.
    """

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, fails_on=None):
        self.day, self.fails_on = -1, fails_on or set()

    def reset(self, *, seed=None, options=None):
        self.day, self.time = (self.day + 1) % 10, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.day in self.fails_on:
            self.fails_on.remove(self.day)
            raise ConnectionError("the feed was lost")
        self.time += 1
        return np.float32([self.time]), self.day * (self.time == 3), self.time == 3, False, {}


class Paying(Drifting):
    """Each episode is one step, and pays the level."""

    def __init__(self, level=9):
        super().__init__(end_chance=1)
        self.level = level

    def set_level(self, level):
        was, self.level = self.level, level
        return was

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.level, *rest


class Lopsided(ParallelEnv):
    """Both see the same, and the first wins 4 or 1 if their choices match, and otherwise less."""

    possible_agents = ("row", "column")

    def __init__(self, shows_the_side=False, payoffs=((4, -1), (0, 1))):
        self.seen = {"row": 0, "column": int(shows_the_side)}
        self.payoffs = payoffs

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.seen, {}

    def step(self, actions):
        self.agents, won = [], self.payoffs[actions["row"]][actions["column"]]
        return self.seen, {"row": won, "column": -won}, dict.fromkeys(actions, True), {}, {}
