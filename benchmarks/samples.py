"""Prints what an algorithm learns from few steps, beside the published scores.

    python -m benchmarks.samples [--tasks NAME ...] [--steps N] [--seeds N] [--config FILE] [K=V]

The settings are the config file's, and then those given in TOML, such as n_step=3 or alg='"td3"'.
It goes on where it was stopped. After a change to the code, delete runs/samples or name another
folder. Tune on HalfCheetah, Walker2d and Humanoid, and keep the other two tasks to check that.
"""

import argparse
import json
import multiprocessing
import tomllib
import warnings
from pathlib import Path
from statistics import mean
from urllib.parse import quote

import numpy as np

import tenon
from benchmarks.speed import row, table
from tenon.learners.replaying import replay_updates
from tenon.settings import ALGORITHMS

SCALES = {
    "HalfCheetah": (-289.4, 10574),
    "Hopper": (18.8, 3226),
    "Walker2d": (2.8, 3946),
    "Ant": (-70.3, 3942),
    "Humanoid": (120.4, 5165),
}
"""The returns of random play, which scores 0, and of TD3 after a million steps, which scores 1."""

# From the papers' result files: GFLOP a step, the score by steps, and the returns at 100,000.
PUBLISHED = {
    "FlashSAC": (21, {100_000: 0.89}, (9815, 2121, 3299, 3196, 6138)),
    "XQC": (15, {50_000: 0.50, 100_000: 0.80}, (8597, 2828, 3612, 3018, 3265)),
    "CrossQ": (29, {50_000: 0.34, 100_000: 0.74}, None),
    "SimbaV2": (56, {50_000: 0.30, 100_000: 0.71}, None),
    "SAC": (0.6, {50_000: 0.17, 100_000: 0.28}, (6156, 1103, 690, 747, 632)),
}


def score(returns):
    return mean((x - SCALES[task][0]) / np.ptp(SCALES[task]) for task, x in returns.items())


def gflop_a_step(agent):
    """By XLA's count of one update. One that is made only now and then counts as always made."""
    (seat,) = agent._run.seating.learning
    learner = seat.learner
    _, drawn = learner._draw(1, 1, seat.scheduled(agent.steps), np.random.default_rng(0))
    flop = replay_updates.lower(learner.policy, learner.state, *drawn).cost_analysis()["flops"]
    return flop * seat.settings.updates_per_step / 1e9


def result(job):
    folder, task, seed, steps, settings = job
    run, record = folder / f"{task}-{seed}", folder / f"{task}-{seed}.json"
    if not record.exists():
        warnings.filterwarnings("ignore", ".*is out of date")
        if (run / "latest.tenon").exists():
            agent = tenon.load(run, run_dir=run, workers=0)
        else:
            algorithm = ALGORITHMS[settings.pop("alg")](**settings)
            agent = tenon.Agent(f"{task}-v4", algorithm, seed=seed, workers=0, run_dir=run)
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
    parser.add_argument("--tasks", nargs="+", choices=SCALES, default=list(SCALES))
    parser.add_argument("--steps", type=lambda text: int(float(text)), default=100_000)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path("runs/samples"))
    given = parser.parse_args()
    settings = {"alg": "sac"} | tomllib.loads(given.config.read_text() if given.config else "")
    settings |= tomllib.loads("\n".join(given.settings))
    name = ",".join(f"{key}={value}" for key, value in sorted(settings.items()))
    folder = given.folder / quote(name, safe="=,") / str(given.steps)

    runs = [(task, seed) for seed in range(given.seeds) for task in given.tasks]
    with multiprocessing.get_context("spawn").Pool(given.jobs) as pool:
        jobs = [(folder, *run, given.steps, settings) for run in runs]
        results = dict(zip(runs, pool.map(result, jobs, chunksize=1), strict=True))
    returns = {
        task: mean(results[task, seed]["return"] for seed in range(given.seeds))
        for task in given.tasks
    }
    gflop, seconds = (mean(x[key] for x in results.values()) for key in ("gflop", "seconds"))

    table("Agent", f"Score at {given.steps:,}", "GFLOP a step", "Seconds a step", *given.tasks)
    figures = (f"{x:,.0f}" for x in returns.values())
    row(f"Tenon, {name}", f"{score(returns):.2f}", f"{gflop:.2g}", f"{seconds:.2g}", *figures)
    for agent, (cost, scores, known) in PUBLISHED.items():
        if given.steps in scores and returns.keys() == SCALES.keys():
            by_task = dict(zip(SCALES, known, strict=True)) if known and given.steps == 1e5 else {}
            figures = (f"{by_task[task]:,}" if by_task else "" for task in given.tasks)
            row(agent, f"{scores[given.steps]:.2f}", f"{cost:g}", "", *figures)


if __name__ == "__main__":
    main()
