"""Measures each remedy with and without its switch, on its own case and on two ordinary tasks.

`python -m tests.remedies RESULTS` trains the runs that the file RESULTS doesn't have yet, adds each
score to it, and prints the table of docs/remedies.md.
"""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tenon
from benchmarks.speed import row, table
from tests import grid, raw_units
from tests.distributions.test_budget import ORDERS, WEIGHTS, shop
from tests.environments import Scripted
from tests.support import small

SEEDS = range(5)


def mean_return(agent):
    return agent.evaluate(20, seed=1).mean


class Task(NamedTuple):
    title: str
    env: Any
    steps: int
    score: Callable = mean_return

    def run(self, name, settings, seed):
        algorithm = getattr(tenon, name)(**settings)
        agent = tenon.Agent(self.env, algorithm, seed=seed, workers=0, progress=False)
        return self.score(agent.learn(self.steps))


def ordinary(env, steps):
    return Task(env, env, steps)


def rare_penalty(steps):
    """The score is the share of the two cues at which the policy avoids the risky action."""
    return Task(
        "A rare, huge penalty",
        lambda: raw_units.Signal(penalty=-1e6, risky=0),
        steps,
        lambda agent: np.mean(raw_units.answers(agent, "avoid 0") != 0),
    )


def three_switches():
    """From a uniform policy, each switch alone does better off, though all on is best."""
    rewards = [1, -1, -4, 3]
    return Scripted(
        action_space=spaces.MultiBinary(3), length=1, reward=lambda _, x: rewards[x.sum()]
    )


def two_motors():
    """Pendulum, whose torque is the sum of two choices of -1, 0 or 1."""
    return gym.wrappers.TransformAction(
        gym.make("Pendulum-v1"), lambda x: np.float32([x.sum() - 2]), spaces.MultiDiscrete([3, 3])
    )


class Cells(NamedTuple):
    """Cases of the support table. The score is the least share of the best reward among them."""

    distribution: str | None
    steps: int = grid.MOST_STEPS

    @property
    def title(self):
        return f"The support table's task, {self.distribution or 'deterministic'}"

    def run(self, name, settings, seed):
        kinds = ("Box", "picture", "Graph")
        cells = [grid.Cell(name, x, "Box", self.distribution, True) for x in kinds]
        return min(grid.grade(cell, seed, **settings) for cell in cells)


class OneCell(NamedTuple):
    title: str
    cell: grid.Cell
    steps: int = grid.MOST_STEPS

    def run(self, name, settings, seed):
        return grid.grade(self.cell, seed, **settings)


class Truck(NamedTuple):
    """Orders that share a budget. The best return is 5, from filling it with the last element."""

    title: str = "Orders that share a budget"
    steps: int = 80_000

    def run(self, name, settings, seed):
        def room(env):
            env.room = float(env.np_random.choice([6, 12, 18]))
            return env.room

        def make():
            return shop(ORDERS, room, reward=lambda env, x: x @ np.array([0.2, 0.5, 3]) / env.room)

        budget, algorithm = tenon.Budget(WEIGHTS, "room"), small(name, gamma=0.5, **settings)
        agent = tenon.Agent(make, algorithm, budget=budget, seed=seed, workers=0, progress=False)
        return mean_return(agent.learn(self.steps))


CASES = {
    ("weigh_calm_rollouts", "PPO"): [
        rare_penalty(96_000),
        ordinary("CartPole-v1", 30_000),
        ordinary("LunarLander-v3", 150_000),
    ],
    ("pull_to_best", "SAC"): [
        Task("Three switches with a local optimum", three_switches, 4000),
        Task("Pendulum-v1 with two motors", two_motors, 10_000),
        ordinary("CartPole-v1", 10_000),
    ],
    ("saturation_push", "SAC"): [
        Cells("gaussian"),
        Cells("beta"),
        ordinary("CartPole-v1", 10_000),
        ordinary("Pendulum-v1", 5000),
    ],
    ("saturation_push", "TD3"): [
        Cells(None),
        OneCell("That task on a Box, gaussian", grid.Cell("TD3", "Box", "Box", "gaussian", True)),
        ordinary("CartPole-v1", 10_000),
        ordinary("Pendulum-v1", 8000),
    ],
    ("saturation_push", "A2C"): [
        Truck(),
        Cells("gaussian", grid.MOST_STEPS_OF_A2C),
        OneCell(
            "That task under GAIL, on an image, beta",
            grid.Cell("GAIL", "picture", "Box", "beta", True, learner="A2C"),
            grid.MOST_STEPS_OF_A2C,
        ),
        ordinary("CartPole-v1", 100_000),
        ordinary("InvertedPendulum-v5", 100_000),
    ],
    ("rest_when_mastered", "TRPO"): [
        ordinary("InvertedPendulum-v5", 500_000),
        ordinary("CartPole-v1", 100_000),
        ordinary("Pendulum-v1", 100_000),
    ],
}


def main(results_file):
    warnings.simplefilter("ignore", tenon.TenonWarning)
    (log := Path(results_file)).touch()
    known = dict(map(json.loads, log.read_text().splitlines()))

    def summary(name, task, settings):
        keys = [f"{name}, {task.title}, {task.steps}, {settings}, {seed}" for seed in SEEDS]
        for key, seed in zip(keys, SEEDS, strict=True):
            if key not in known:
                known[key] = float(task.run(name, settings, seed))
                with log.open("a") as file:
                    print(json.dumps([key, known[key]]), file=file)
        scores = [known[key] for key in keys]
        digits = 2 * (np.abs(scores).max() < 10)
        return f"{np.mean(scores):.{digits}f} ± {np.std(scores):.{digits}f}"

    table("Remedy", "Algorithm", "Task", "Steps", "With", "Without")
    for (switch, name), tasks in CASES.items():
        for task in tasks:
            scores = (summary(name, task, {switch: x}) for x in (True, False))
            row(f"`{switch}`", name, task.title, f"{task.steps:,}", *scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
