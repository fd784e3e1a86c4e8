"""Learns from the reactor's log under its PI, and prints the tables of docs/reactor.md.

    python -m benchmarks.reactor [WORD ...] [--seeds N] [--samples N]
    python -m benchmarks.reactor --write plant.csv

The words choose rows, such as `offline`, `explore`, `TD3`, `raw` or `move`. Results are kept in
runs/reactor, so it goes on where it stopped. Delete that folder after a change to the code.
"""

import argparse
import json
import warnings
from collections import deque
from functools import cache
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import tenon
from benchmarks.speed import row, table
from tenon.tasks.reactor import PI, Reactor
from tenon.tasks.reactor.tank import PERIOD, SAMPLES_AN_HOUR

FOLDER = Path("runs/reactor")
DAY = 24 * SAMPLES_AN_HOUR
READINGS = ["temperature", "setpoint", "feed", "valve"]
LAGS = 3
LAGGED = [f"{name}_{lag}" for lag in range(1, LAGS + 1) for name in ("error", "feed", "valve")]
COLUMNS = {"raw": READINGS, "derived": [*READINGS, "error", *LAGGED], "no-valve": READINGS[:3]}
TRIAL_SEED = 100


class Columns(gymnasium.ObservationWrapper):
    """Shows the reactor as a vector of the table's columns, and keeps the whole row."""

    def __init__(self, env, names):
        super().__init__(env)
        self.names = names
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(names),))

    def reset(self, **arguments):
        self._earlier = deque(maxlen=LAGS)
        return super().reset(**arguments)

    def observation(self, readings):
        self.readings, now = readings, {name: float(readings[name][0]) for name in READINGS}
        now["error"] = now["temperature"] - now["setpoint"]
        earlier = self._earlier = self._earlier or deque([now] * LAGS, LAGS)
        self.row = now | {x: earlier[int(x[-1]) - 1][x[:-2]] for x in LAGGED}
        earlier.appendleft(now)
        return np.array([self.row[name] for name in self.names], np.float32)


@cache
def log_table(seed, days=30):
    """The plant's log under its PI. `position` and `move` are the same action in two forms."""
    env, pi, rows = Columns(Reactor(24 * days), READINGS), PI(), []
    env.reset(seed=seed)
    for _ in range(days * DAY):
        position = pi(env.readings)
        move = float(position[0]) - env.row["valve"]
        rows.append(env.row | {"position": float(position[0]), "move": np.clip(move, -5, 5)})
        env.step(position)
    stamps = pd.date_range("2026-01-01", periods=len(rows), freq=pd.Timedelta(minutes=PERIOD))
    return pd.DataFrame(rows).assign(stamp=stamps)


def log_and_spaces(columns, action, seed, days=30):
    log = tenon.Demonstrations.from_table(
        log_table(seed, days),
        time="stamp",
        observations=COLUMNS[columns],
        actions=[action],
        reward=lambda row, after: -abs(after["temperature"] - row["setpoint"]),
        quiet=True,
    )
    return log, tenon.Spaces(log.spaces.observation_space, Reactor(action=action).action_space)


def trial(columns, action, days, seed, act=None, observe=None):
    """For each day, the mean error, the percentage of time over 82 and the travel in an hour.

    Without `act`, the PI plays.
    """
    env, pi, infos = Columns(Reactor(24 * days, action), COLUMNS[columns]), PI(action), []
    seen, _ = env.reset(seed=TRIAL_SEED + seed)
    for _ in range(days * DAY):
        seen, reward, *flags, info = env.step(act(seen) if act else pi(env.readings))
        infos.append([info["error"], 100 * info["hot"], SAMPLES_AN_HOUR * info["travel"]])
        if observe:
            observe(seen, reward, *flags)
    return np.reshape(infos, (days, DAY, -1)).mean(1)


def offline(name, columns, action, seed, samples, days=30):
    """The figures of three unseen days, for the agent and for the PI."""
    log, spaces = log_and_spaces(columns, action, seed, days)
    settings = tenon.BC(log) if name == "BC" else getattr(tenon, name)(data=log)
    agent = tenon.Agent(spaces, settings, seed=seed).learn(samples)
    return [
        trial(columns, action, 3, seed, act).mean(0, keepdims=True) for act in (agent.act, None)
    ]


def explore(name, columns, action, seed, samples, days=30):
    """The figures of each of two days of learning on the plant, for the agent and for the PI."""
    log, spaces = log_and_spaces(columns, action, seed, days)
    first = None
    if name == "SAC-after-IQL":
        name, first = "SAC", tenon.Agent(spaces, tenon.IQL(log), seed=seed).learn(samples)
    with tenon.Agent(spaces, getattr(tenon, name)(data=log), seed=seed, start_from=first) as agent:
        own = trial(columns, action, 2, seed, agent.explore, agent.observe)
    return [own, trial(columns, action, 2, seed)]


FORMS = [*product(("raw", "derived"), ("position", "move")), ("no-valve", "position")]
ROWS = [
    *((offline, name, *form) for name in ("BC", "IQL", "TD3") for form in FORMS),
    *((explore, name, *form) for name in ("SAC", "TD3", "SAC-after-IQL") for form in FORMS),
]


def result(measure, *arguments):
    record = FOLDER / f"{' '.join(map(str, (measure.__name__, *arguments)))}.json"
    if not record.exists():
        figures = np.array(measure(*arguments))
        FOLDER.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(figures.tolist()))
    return np.array(json.loads(record.read_text()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--samples", type=lambda text: int(float(text)), default=100_000)
    parser.add_argument("--write", type=Path, help="write the first seed's log there, and stop")
    given = parser.parse_args()
    if given.write:
        log_table(0).to_csv(given.write, index=False)
        return
    warnings.filterwarnings("ignore", "The logged |The critics expect")
    table("Use", "Algorithm", "Columns", "Action", "Error over the PI's", "Travel over the PI's")
    for measure, *labels in ROWS:
        if {measure.__name__, *labels}.issuperset(given.words):
            results = [result(measure, *labels, x, given.samples) for x in range(given.seeds)]
            ratios = [own[:, ::2] / pi[:, ::2] for own, pi in results]
            errors = " / ".join(", ".join(f"{x:.2f}" for x in days[:, 0]) for days in ratios)
            row(measure.__name__, *labels, errors, f"{np.mean(ratios, (0, 1))[1]:.2f}")


if __name__ == "__main__":
    main()
