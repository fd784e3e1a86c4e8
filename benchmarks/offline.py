"""Learns from logs, and prints the table of docs/logs.md.

    python -m benchmarks.offline [WORD ...] [--set K=V ...] [--seeds N]

The words choose rows. The MuJoCo logs come from the runs of `benchmarks.samples` on seed 0,
which are made if they aren't there. Results are kept in the folder, so it goes on where it stopped.
"""

import argparse
import json
import time
import tomllib
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

import tenon
from benchmarks import samples
from benchmarks.speed import row, table
from examples.building_log import varied_schedule

FOLDER, SAMPLES = Path("runs/offline"), Path("runs/samples/alg=sac/100000")
BUILDING = "tenon/Building-v0"


def at_random(env, steps, seed):
    played = tenon.Agent(env, tenon.RandomPlayer()).record(
        steps // (15 if "Cart" in env else 200), seed=1000 + seed
    )
    lengths = np.cumsum([len(episode["actions"]) for episode in played])
    return played[: int(np.searchsorted(lengths, steps, side="right"))]


def of_the_building(seed):
    return tenon.Agent(BUILDING, varied_schedule).record(240, seed=1000 + seed)


@cache
def trained(task):
    samples.result((SAMPLES, task, 0, 100_000, {"alg": "sac"}))
    return tenon.load(SAMPLES / f"{task}-0", workers=0)


def replay_of(task, _seed):
    (learner,) = trained(task)._run.trainer.online
    columns = learner.replay.snapshot()["columns"]
    link, actions = columns["link"], learner.interface.actions
    follows = np.zeros(len(link), bool)
    follows[np.flatnonzero(link) + link[link > 0]] = True
    episodes = []
    for first in np.flatnonzero(~follows):
        rows = [first]
        while link[rows[-1]]:
            rows.append(rows[-1] + link[rows[-1]])
        origin = learner.policy.observations.origins()[0]
        episodes.append(
            {
                "observations": columns["observation.0"][rows] + origin,
                "actions": actions.batch(columns["action"][rows[:-1]]),
                "rewards": columns["reward"][rows[:-1]],
                "terminated": columns["terminated"][rows[:-1]],
            }
        )
    return tenon.Demonstrations(episodes)


def good_episodes(task, seed):
    return trained(task).record(20, deterministic=False, seed=1000 + seed)


class Task(NamedTuple):
    log: str
    env: str
    make: Callable
    algorithm: str
    steps: float
    episodes: int = 100
    seeds: int = 3
    settings: Mapping = {}


SMALL = [
    ("5,000 random steps", "CartPole-v1", partial(at_random, "CartPole-v1", 5000), 1e6),
    ("20,000 random steps", "Pendulum-v1", partial(at_random, "Pendulum-v1", 20_000), 3e6),
    ("two years of the varied schedule", BUILDING, of_the_building, 3e6),
]
TASKS = [
    *(Task(*small[:3], name, small[3]) for small in SMALL for name in ("IQL", "TD3")),
    Task(*SMALL[2][:3], "IQL", 6e6, settings={"gamma": 0.8, "hidden": [128, 128]}),
    *(
        Task("SAC's replay", f"{task}-v4", partial(replay_of, task), name, 5e6, 20, 1)
        for task in ("Hopper", "HalfCheetah")
        for name in ("BC", "IQL", "TD3")
    ),
    Task("20 good episodes", "Hopper-v4", partial(good_episodes, "Hopper"), "SAC", 3e4, 20, 1),
]


def result(task, seed, settings):
    name = quote(f"{task.env} {task.log} {task.algorithm} {seed} {settings}", safe=" ,")
    if not (record := FOLDER / f"{name}.json").exists():
        log, settings, began = task.make(seed), dict(settings), time.perf_counter()
        steps, kind = settings.pop("steps", task.steps), getattr(tenon, task.algorithm)
        algorithm = kind(log, **settings) if kind is tenon.BC else kind(data=log, **settings)
        with tenon.Agent(task.env, tenon.RandomPlayer()) as probe:
            spaces = tenon.Spaces(*probe._run.seating.seats[0].interface.spaces)
        agent = tenon.Agent(task.env if kind is tenon.SAC else spaces, algorithm, seed=seed)
        seconds = agent.learn(steps) and time.perf_counter() - began
        found = agent.evaluate(task.episodes, env=task.env, seed=1).mean
        FOLDER.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps([np.mean(log.returns), found, seconds]))
    return json.loads(record.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--set", nargs="+", default=[])
    parser.add_argument("--seeds", type=int)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", ".*is out of date")
    settings = tomllib.loads("\n".join(given.set))
    table("Task and log", "Algorithm", "The log's return", "Return, by seed", "Seconds")
    for task in TASKS:
        if all(word in f"{task.env} {task.log} {task.algorithm}".split() for word in given.words):
            own = task.settings | settings
            results = [result(task, seed, own) for seed in range(given.seeds or task.seeds)]
            logged, found, seconds = np.transpose(results)
            figures = f"{logged.mean():,.4g}", " / ".join(f"{x:,.4g}" for x in found)
            name = ", ".join([task.algorithm, *(f"{x}={y}" for x, y in own.items())])
            row(f"{task.env}, {task.log}", name, *figures, f"{seconds.mean():.0f}")


if __name__ == "__main__":
    main()
