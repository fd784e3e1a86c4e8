"""A task for any pair of spaces: the best action depends on a cue, and pays a step later."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, GraphInstance, MultiBinary, MultiDiscrete, Tuple

STATES = 5
"""Two cues, and three grades of the answer, which the second step shows and pays."""
WAITING = 3


@dataclass(frozen=True)
class Showing:
    space: spaces.Space
    show: Callable


@dataclass(frozen=True)
class Asking:
    space: spaces.Space
    grade: Callable
    """From 0 to 1, for an action and the cue."""
    continuous: bool = False
    mask: Callable | None = None


def one_edge(state):
    """Six nodes and one edge, which leads to the node whose number is the state."""
    nodes = np.arange(6)
    return GraphInstance(nodes, np.ones((1, 1), np.float32), np.array([[5, state]]))


def lit(shape, dtype=np.float32, bright=1, dim=0):
    """An array in which the state's fifth of the elements stands out."""

    def show(state):
        array = np.full(shape, dim, dtype)
        np.array_split(array.reshape(-1), STATES)[state][:] = bright
        return array

    return show


OBSERVATIONS = {
    "Box": Showing(Box(-np.inf, np.inf, (2, 3), np.float64), lit((2, 3), np.float64)),
    "Box near 1e6": Showing(Box(1e6 - 9, 1e6 + 9, (5,)), lit(5, np.float32, 1e6 + 8, 1e6)),
    "bytes": Showing(Box(0, 255, (5,), np.uint8), lit(5, np.uint8, 200)),
    "Discrete": Showing(Discrete(5, start=-1, dtype=np.int32), lambda state: state - 1),
    "large Discrete": Showing(Discrete(2000), lambda state: 400 * state + 7),
    "MultiDiscrete": Showing(MultiDiscrete([[2], [3]]), lambda s: np.array([[s // 3], [s % 3]])),
    "MultiBinary": Showing(MultiBinary((2, 3)), lit((2, 3), np.int8)),
    "picture": Showing(Box(0, 255, (7, 7, 3), np.uint8), lit((7, 7, 3), np.uint8, 255)),
    "Dict and Tuple": Showing(
        Dict(a=Dict(b=Box(0, 1, ())), c=Tuple([Discrete(3), MultiBinary(1)])),
        lambda state: {"c": (state % 3, [0]), "a": {"b": state // 3}},
    ),
    "Sequence": Showing(
        spaces.Sequence(Tuple([Discrete(5), Box(-9, 9, (2,))])),
        lambda state: tuple((state, np.float32([n, -state])) for n in range((state + 1) % 4)),
    ),
    "Graph": Showing(spaces.Graph(Discrete(6), Box(0, 1, (1,))), one_edge),
    "Text": Showing(
        spaces.Text(16, charset="abcdefghijklmnopqrstuvwxyzé "),
        ["key then door", "door then key", "raté", "fair", "good"].__getitem__,
    ),
    "OneOf": Showing(
        spaces.OneOf([Discrete(2), Box(0, 9, (2,)), spaces.Text(1)]),
        [(0, 1), (1, np.float32([1, 1])), (0, 0), (1, np.float32([8, 1])), (2, "a")].__getitem__,
    ),
}


def near(value, best, unit):
    return float(np.mean(np.exp(-(((np.ravel(value) - np.ravel(best)) / unit) ** 2))))


def same(value, best):
    return float(np.mean(np.ravel(value) == np.ravel(best)))


ACTIONS = {
    "Discrete": Asking(Discrete(3, start=-1, dtype=np.int32), lambda a, cue: same(a, 2 * cue - 1)),
    "masked": Asking(
        Discrete(4),
        lambda a, cue: same(a, 1 + cue),
        mask=lambda rng: np.int8([rng.integers(2), 1, 1, 0]),
    ),
    "MultiDiscrete": Asking(
        MultiDiscrete([[2, 3]], start=[[5, -1]]), lambda a, cue: same(a, [5 + cue, 1 - cue])
    ),
    "MultiBinary": Asking(MultiBinary((1, 2)), lambda a, cue: same(a, [cue, 1 - cue])),
    "integer Box": Asking(Box(-2, 2, (1,), np.int16), lambda a, cue: same(a, 3 * cue - 2)),
    "many choices": Asking(
        Tuple([MultiBinary(8), Discrete(3)]),
        lambda a, cue: (same(a[0], cue) + same(a[1], 2 * cue)) / 2,
    ),
    "Box": Asking(
        Box(np.array([15, 0]), np.array([30, 0.5]), dtype=np.float64),
        lambda a, cue: near(a, [[18, 0.4], [27, 0.15]][cue], np.array([6, 0.2])),
        continuous=True,
    ),
    "partly bounded Box": Asking(
        Box(np.float32([-1, -np.inf, 0, 7]), np.float32([1, np.inf, np.inf, 7])),
        lambda a, cue: near(a[:3], [[-0.6, 0.6, 0.3], [0.6, -0.6, 1.3]][cue], 0.8),
        continuous=True,
    ),
    "Dict and Tuple": Asking(
        Dict(move=Tuple([Discrete(2), Box(-3, 3, ())])),
        lambda a, cue: (same(a["move"][0], cue) + near(a["move"][1], 1.8 - 3.6 * cue, 2.4)) / 2,
        continuous=True,
    ),
    "OneOf": Asking(
        spaces.OneOf([Discrete(2, start=1), Box(-3, 3, (1,))]),
        lambda a, cue: (a[0] == cue) * (near(a[1], 1.5, 3) if a[0] else same(a[1], 2)),
        continuous=True,
    ),
}


class Cue(gym.Env):
    """The first step's answer decides the second state, at random in proportion to its grade.

    So nothing is learnt unless value flows back a step. The best return is 1. If `delayed`, the
    answer is due one step after the cue, at an observation that doesn't tell which it was.
    """

    def __init__(self, observation="Box", action="Discrete", delayed=False):
        self.delayed = delayed
        self.showing, self.asking = OBSERVATIONS[observation], ACTIONS[action]
        self.observation_space, self.action_space = self.showing.space, self.asking.space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self._show(self.cue)

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.mask is None or self.mask[action]
        self.time += 1
        if self.time <= self.delayed:
            observation, info = self._show(WAITING)
            return observation, 0.0, False, False, info
        if self.time == 1 + self.delayed:
            grade = int(2 * self.asking.grade(action, self.cue) + self.np_random.random())
            observation, info = self._show(2 + grade)
            return observation, 0.0, False, False, info
        reward = (self.state - 2) / 2
        observation, info = self._show(self.state)
        return observation, reward, True, False, info

    def _show(self, state):
        self.state = state
        self.mask = self.asking.mask and self.asking.mask(self.np_random)
        return self.showing.show(state), {} if self.mask is None else {"action_mask": self.mask}


def best_answers(action):
    """For each cue, the best of many samples."""
    asking = ACTIONS[action]
    asking.space.seed(0)
    samples = [asking.space.sample() for _ in range(5000)]
    return [max(samples, key=lambda sample: asking.grade(sample, cue)) for cue in (0, 1)]


def expert_episodes(observation="Box", action="Discrete", delayed=False, count=40):
    env, answers, episodes = Cue(observation, action, delayed), best_answers(action), []
    for seed in range(count):
        shown = [env.reset(seed=seed)]
        actions = [answers[0]] * delayed + [answers[env.cue], answers[0]]
        shown += [env.step(each)[::4] for each in actions][:-1]
        seen, infos = zip(*shown, strict=True)
        masks = {"masks": [info["action_mask"] for info in infos]} if infos[0] else {}
        episodes.append({"observations": seen, "actions": actions, "terminated": True} | masks)
    return episodes


def grade_of(agent, observation, action, delayed=False):
    """The worse of the agent's answers to the two cues."""
    showing, asking = OBSERVATIONS[observation], ACTIONS[action]
    mask, grades = asking.mask and asking.mask(np.random.default_rng(0)), []
    for cue in (0, 1):
        agent.reset()
        *_, answer = (agent.act(showing.show(x), mask=mask) for x in (cue, WAITING)[: 1 + delayed])
        assert asking.space.contains(answer)
        grades.append(asking.grade(answer, cue))
    return min(grades)
