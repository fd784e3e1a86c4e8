"""Prints what an algorithm learns from few steps, beside the published scores.

    python -m benchmarks.samples [--suite NAME] [--tasks NAME ...] [--config FILE] [K=V]

The settings are the config file's, and then those given in TOML, such as n_step=3 or alg='"td3"'.
It goes on where it was stopped. After a change to the code, delete runs/samples or name another
folder. Tune on the tasks that a suite lists as `for_tuning`, and keep the others to check that.
"""

import argparse
import json
import multiprocessing
import tomllib
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

import tenon
from benchmarks.control_suite import ControlSuite
from benchmarks.speed import row, table
from tenon.learners.replaying import replay_updates
from tenon.settings import ALGORITHMS


class Suite(NamedTuple):
    scales: dict
    """For each task, the returns that score 0 and 1."""
    for_tuning: tuple
    env: Callable
    published: dict
    """From the papers' result files: GFLOP a step, the score by steps, and returns at 100,000."""

    def score(self, returns):
        return mean((x - self.scales[k][0]) / np.ptp(self.scales[k]) for k, x in returns.items())


# Random play scores 0, and TD3 after a million steps scores 1.
MUJOCO = Suite(
    {
        "HalfCheetah": (-289.4, 10574),
        "Hopper": (18.8, 3226),
        "Walker2d": (2.8, 3946),
        "Ant": (-70.3, 3942),
        "Humanoid": (120.4, 5165),
    },
    ("HalfCheetah", "Walker2d", "Humanoid"),
    "{}-v4".format,
    {
        "FlashSAC": (21, {100_000: 0.89}, (9815, 2121, 3299, 3196, 6138)),
        "XQC": (15, {50_000: 0.50, 100_000: 0.80}, (8597, 2828, 3612, 3018, 3265)),
        "CrossQ": (29, {50_000: 0.34, 100_000: 0.74}, None),
        "SimbaV2": (56, {50_000: 0.30, 100_000: 0.71}, None),
        "SAC": (0.6, {50_000: 0.17, 100_000: 0.28}, (6156, 1103, 690, 747, 632)),
    },
)

_CONTROL_TASKS = (
    *("cheetah-run", "walker-run", "quadruped-run", "hopper-hop", "finger-turn-hard"),
    *("acrobot-swingup", "cartpole-swingup-sparse", "humanoid-walk", "dog-run"),
)
_CONTROL_AGENTS = {
    "BRO, 10 updates": (393, 538, (680, 750, 804, 261, 847, 283, 839, 275, 103)),
    "SimbaV2, 8 updates": (402, 528, (624, 772, 880, 221, 805, 193, 779, 311, 164)),
    "MR.Q": (266, 462, (842, 671, 867, 73, 639, 206, 715, 20, 121)),
    "SimbaV2, 2 updates": (277, 461, (802, 764, 844, 141, 640, 239, 438, 79, 204)),
    "TD-MPC2": (243, 421, (614, 780, 759, 167, 797, 296, 308, 2, 67)),
    "DreamerV3": (147, 225, (353, 377, 69, 51, 378, 178, 615, 1, 6)),
    "SAC": (87, 148, (574, 489, 77, 0, 124, 3, 55, 1, 9)),
}
# The score is the mean return.
CONTROL = Suite(
    dict.fromkeys(_CONTROL_TASKS, (0, 1)),
    ("cheetah-run", "walker-run", "quadruped-run", "finger-turn-hard"),
    lambda task: partial(ControlSuite, task),
    {x: (None, {50_000: a, 100_000: b}, each) for x, (a, b, each) in _CONTROL_AGENTS.items()},
)
SUITES = {"mujoco": MUJOCO, "control": CONTROL}


def gflop_a_step(agent):
    """By XLA's count of one update. One that is made only now and then counts as always made."""
    (seat,) = agent._run.seating.learning
    learner = seat.learner
    _, drawn = learner._draw(1, 1, seat.scheduled(agent.steps), np.random.default_rng(0))
    flop = replay_updates.lower(learner.policy, learner.state, *drawn).cost_analysis()["flops"]
    return flop * seat.settings.updates_per_step / 1e9


def result(job):
    folder, suite, task, seed, steps, settings = job
    env = SUITES[suite].env(task)
    run, record = folder / f"{task}-{seed}", folder / f"{task}-{seed}.json"
    if not record.exists():
        warnings.filterwarnings("ignore", ".*is out of date")
        if (run / "latest.tenon").exists():
            agent = tenon.load(run, env=env, run_dir=run, workers=0)
        else:
            algorithm = ALGORITHMS[settings.pop("alg")](**settings)
            agent = tenon.Agent(env, algorithm, seed=seed, workers=0, run_dir=run)
        with agent:
            agent.learn(max(steps - agent.steps, 0))
            found = {
                "return": agent.evaluate(20).mean,
                "seconds": agent._run.trainer.seconds / agent.steps,
                "gflop": gflop_a_step(agent),
            }
        record.write_text(json.dumps(found))
    return json.loads(record.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--suite", choices=SUITES, default="mujoco")
    parser.add_argument("--tasks", nargs="+", help="some of the suite's, or: tuning")
    parser.add_argument("--steps", type=lambda text: int(float(text)), default=100_000)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path("runs/samples"))
    given = parser.parse_args()
    suite = SUITES[given.suite]
    tasks = suite.for_tuning if given.tasks == ["tuning"] else given.tasks or list(suite.scales)
    if unknown := set(tasks).difference(suite.scales):
        parser.error(f"{given.suite} has {', '.join(suite.scales)}, and no {', '.join(unknown)}")
    settings = {"alg": "sac"} | tomllib.loads(given.config.read_text() if given.config else "")
    settings |= tomllib.loads("\n".join(given.settings))
    name = ",".join(f"{key}={value}" for key, value in sorted(settings.items()))
    folder = given.folder / quote(name, safe="=,") / str(given.steps)

    runs = [(task, seed) for seed in range(given.seeds) for task in tasks]
    with multiprocessing.get_context("spawn").Pool(given.jobs) as pool:
        jobs = [(folder, given.suite, *run, given.steps, settings) for run in runs]
        results = dict(zip(runs, pool.map(result, jobs, chunksize=1), strict=True))
    returns = {
        task: mean(results[task, seed]["return"] for seed in range(given.seeds)) for task in tasks
    }
    gflop, seconds = (mean(x[key] for x in results.values()) for key in ("gflop", "seconds"))

    table("Agent", f"Score at {given.steps:,}", "GFLOP a step", "Seconds a step", *tasks)
    figures = (f"{x:,.0f}" for x in returns.values())
    row(f"Tenon, {name}", f"{suite.score(returns):.3g}", f"{gflop:.2g}", f"{seconds:.2g}", *figures)
    for agent, (cost, scores, known) in suite.published.items():
        if given.steps in scores and returns.keys() == suite.scales.keys():
            by_task = (
                dict(zip(suite.scales, known, strict=True)) if known and given.steps == 1e5 else {}
            )
            figures = (f"{by_task[task]:,}" if by_task else "" for task in tasks)
            row(agent, f"{scores[given.steps]:g}", f"{cost:g}" if cost else "", "", *figures)


if __name__ == "__main__":
    main()
