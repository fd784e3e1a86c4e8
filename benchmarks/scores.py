"""Trains with default settings, and prints the table of scores in docs/benchmarks.md.

    python -m benchmarks.scores [--jobs N] [WORD ...]

Only the rows whose description holds all the words are run.
"""

import argparse
import multiprocessing
from statistics import mean
from typing import NamedTuple

import tenon
from benchmarks.speed import row, table


class Task(NamedTuple):
    algorithm: str
    env: str
    steps: int
    settings: dict = {}  # noqa: RUF012
    seeds: int = 3

    def __str__(self):
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        return ", ".join([self.algorithm, self.env, *settings])


TASKS = [
    Task("PPO", "CartPole-v1", 100_000),
    Task("PPO", "CartPole-v1", 100_000, {"clip": None, "kl_penalty": 1}),
    Task("PPO", "Pendulum-v1", 300_000),
    Task("PPO", "Pendulum-v1", 300_000, {"distribution": "squashed"}),
    Task("PPO", "Pendulum-v1", 300_000, {"distribution": "beta"}),
    Task("PPO", "Hopper-v5", 1_000_000),
    Task("PPO", "HalfCheetah-v5", 1_000_000),
    Task("PPO", "Humanoid-v5", 1_000_000, seeds=1),
    Task("TRPO", "CartPole-v1", 100_000),
    Task("TRPO", "Hopper-v5", 1_000_000),
    Task("SAC", "CartPole-v1", 100_000),
    Task("SAC", "Pendulum-v1", 20_000),
    Task("SAC", "HalfCheetah-v5", 300_000, seeds=1),
    Task("DQN", "CartPole-v1", 100_000),
    Task("DQN", "Pendulum-v1", 100_000),
    Task("DQN", "LunarLander-v3", 300_000),
]


def score(job):
    task, seed = job
    with tenon.Agent(task.env, getattr(tenon, task.algorithm)(**task.settings), seed=seed) as agent:
        return agent.learn(task.steps).evaluate(50).mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    tasks = [task for task in TASKS if all(word in str(task) for word in arguments.words)]
    table("Task", "Steps", "Mean return", "By seed")
    with multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
        results = pool.imap(score, [(task, seed) for task in tasks for seed in range(task.seeds)])
        for task in tasks:
            scores = [next(results) for _ in range(task.seeds)]
            by_seed = " / ".join(f"{each:,.0f}" for each in scores)
            row(str(task), f"{task.steps:,}", f"{mean(scores):,.0f}", by_seed)


if __name__ == "__main__":
    main()
