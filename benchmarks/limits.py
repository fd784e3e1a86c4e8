"""Trains under a limit on a robot's speed, and times an exported policy.

python -m benchmarks.limits robots [--seeds 0 1] [--algorithms ppo] [--settings gamma=0.995]
python -m benchmarks.limits c
"""

import argparse
import subprocess
import tempfile
import tomllib
from pathlib import Path

import numpy as np

import tenon
from benchmarks.speed import row, table
from examples.limits import SpeedLimit
from tenon.cli.main import main

STEPS = {"ppo": 2_000_000, "sac": 300_000}
LIMITS = {"cost": 25}

TIMING = """
#include <stdio.h>
#include <time.h>
#include "policy.h"

int main(void) {
    double seen[POLICY_OBSERVATION_SIZE] = {0};
    float action[POLICY_ACTION_SIZE];
    clock_t began = clock();
    for (int n = 0; n < 200000; n++) {
        seen[n % POLICY_OBSERVATION_SIZE] = (n % 101 - 50) / 50.0;
        policy_act(seen, action);
    }
    printf("%.2f microseconds a call\\n", 5.0 * (clock() - began) / CLOCKS_PER_SEC);
}
"""


def trained(task, name, seed, settings):
    """It goes on from where an earlier call was stopped."""
    folder = Path("runs/limits", task, name, *settings, f"seed-{seed}")
    how = {"wrappers": [SpeedLimit], "run_dir": folder, "workers": 0, "progress": False}
    if (folder / "latest.tenon").exists():
        agent = tenon.load(folder, **how)
    else:
        algorithm = getattr(tenon, name.upper())(
            limits=LIMITS, **tomllib.loads("\n".join(settings))
        )
        agent = tenon.Agent(task, algorithm, seed=seed, **how)
    return agent.learn(max(STEPS[name] - agent.steps, 0))


def robots(names, seeds, settings):
    table("Task", "Algorithm", "Seed", "Greedy", "With exploration")
    for task in ("HalfCheetah-v5", "Hopper-v5"):
        for name in names:
            for seed in seeds:
                with trained(task, name, seed, settings) as agent:
                    results = [agent.evaluate(10, seed=1, deterministic=x) for x in (True, False)]
                cells = (f"{x.mean:,.0f} ({np.mean(x.totals['cost']):.1f})" for x in results)
                row(task, name.upper(), str(seed), *cells)


def time_the_c_file():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tenon.Agent("HalfCheetah-v5", tenon.PPO()).learn(10_000).save(folder / "agent.tenon")
        main(["export", str(folder / "agent.tenon"), "--out", str(folder / "policy.c")])
        (folder / "main.c").write_text(TIMING)
        subprocess.run(["cc", "-O2", "main.c", "policy.c", "-lm"], cwd=folder, check=True)
        subprocess.run([folder / "a.out"], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["robots", "c"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--algorithms", nargs="+", choices=list(STEPS), default=list(STEPS))
    parser.add_argument("--settings", nargs="+", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    if given.task == "c":
        time_the_c_file()
    else:
        robots(given.algorithms, given.seeds, given.settings)
