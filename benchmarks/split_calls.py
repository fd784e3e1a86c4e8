"""Prints what an agent scores when the same steps are split into calls of `learn` in several ways.

python -m benchmarks.split_calls
"""

import numpy as np

import tenon
from benchmarks.speed import row, table

TASKS = (
    ("PPO", "Pendulum-v1", 102_400),
    ("PPO", "Acrobot-v1", 51_200),
    ("SAC", "Pendulum-v1", 5120),
)
SEEDS = range(5)


def score(name, env, calls, seed):
    agent = tenon.Agent(env, getattr(tenon, name)(), seed=seed, workers=0, progress=False)
    for total in np.cumsum(calls):
        if total > agent.steps:
            agent.learn(int(total) - agent.steps)
    return agent.evaluate(50, seed=1).mean


def main():
    table("Task", "Steps", "One call", "A fiftieth, then the rest", "Fifty calls")
    for name, env, steps in TASKS:
        splits = [steps], [steps // 50, steps - steps // 50], [steps // 50] * 50
        scores = [[score(name, env, calls, seed) for seed in SEEDS] for calls in splits]
        row(
            f"{name}, {env}", f"{steps:,}", *(f"{np.mean(x):.0f} ± {np.std(x):.0f}" for x in scores)
        )


if __name__ == "__main__":
    main()
