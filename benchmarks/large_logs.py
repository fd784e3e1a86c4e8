"""Prints what a log of ten million rows costs, and what the user's own loop does.

python -m benchmarks.large_logs
"""

import multiprocessing
import tempfile
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

import tenon
from benchmarks.speed import row, table
from tenon.settings.declaring import assuming

COLUMNS = {"time": "t", "observations": list("abcd"), "actions": ["u"], "reward": "r"}


def write(path, rows):
    rng = np.random.default_rng(0)
    numbers = rng.normal(50, 9, (6, rows)).round(3)
    numbers[0, rng.integers(rows, size=rows // 10_000)] = np.nan
    columns = {x: pa.array(y, from_pandas=True) for x, y in zip("abcdur", numbers, strict=True)}
    pa.csv.write_csv(
        pa.table({"t": np.datetime64("2006", "s") + 60 * np.arange(rows)} | columns), path
    )


def measured(path):
    """Seconds to read, the most bytes that it took, and an iteration's seconds in BC and IQL."""
    read, sizes, done = tenon.Demonstrations.from_table, [], threading.Event()

    def watch():
        while not done.wait(0.005):
            sizes.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch).start()
    began = time.perf_counter()
    log = read(path, **COLUMNS, quiet=True)
    figures = [time.perf_counter() - began, max(sizes) - sizes[0]]
    done.set()
    for algorithm in (tenon.BC(log, patience=None), tenon.IQL(log)):
        agent, marks = tenon.Agent(log.spaces, algorithm), []
        agent.learn(1e5, callback=lambda metrics, marks=marks: marks.append(metrics["seconds"]))
        figures.append(np.median(np.diff(marks)))
    return figures


def own_loop(name, steps):
    """Its speed over `learn`'s, the two returns, and the worst delays after the first update."""
    schedule = assuming(getattr(tenon, name)()).learning_rate
    settings = getattr(tenon, name)(learning_rate=tenon.Linear(schedule.start, schedule.end, steps))
    task = "Pendulum-v1" if name == "SAC" else "CartPole-v1"
    usual, marks = tenon.Agent(task, settings, num_envs=1, workers=0), []
    usual.learn(steps, callback=lambda x: marks.append(x["steps_per_second"]))

    env, rates, delays = gym.make(task), [], []
    agent = tenon.Agent(tenon.Spaces(env.observation_space, env.action_space), settings)
    observation, _ = env.reset(seed=0)
    while agent.steps < usual.steps:
        began = time.perf_counter()
        action, chosen = agent.explore(observation), time.perf_counter()
        outcome, stepped = env.step(action), time.perf_counter()
        metrics = agent.observe(*outcome)
        if len(rates) > 2:
            delays.append((chosen - began, time.perf_counter() - stepped))
        rates += [metrics["steps_per_second"]] if metrics else []
        observation = env.reset()[0] if any(outcome[2:4]) else outcome[0]
    returns = (f"{x.evaluate(50, env=task, seed=1).mean:.0f}" for x in (agent, usual))
    times = (f"{1000 * x:.2g}" for x in (np.median(delays, 0)[0], *np.max(delays, 0)))
    row(
        f"{name}, {task}",
        f"{np.median(rates) / np.median(marks):.2f}",
        " and ".join(returns),
        *times,
    )


def main():
    table("Rows", "Seconds to read", "Memory over the arrays'", "BC's iteration, ms", "IQL's")
    for rows in (10**5, 10**7):
        with (
            tempfile.TemporaryDirectory() as folder,
            multiprocessing.get_context("spawn").Pool(1) as pool,
        ):
            write(path := Path(folder, "log.csv"), rows)
            seconds, size, *iterations = pool.apply(measured, [path])
        memory = f"{size / (48 * rows):.1f}" if rows > 10**6 else ""
        row(f"{rows:,}", f"{seconds:.2g}", memory, *(f"{1000 * x:.0f}" for x in iterations))
    table("Task", "Speed over learn's", "Returns", "explore, ms", "At worst", "observe at worst")
    for name, steps in (("PPO", 60_000), ("DQN", 30_000), ("SAC", 8000)):
        own_loop(name, steps)


if __name__ == "__main__":
    main()
