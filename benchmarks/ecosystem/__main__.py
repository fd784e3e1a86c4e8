"""Runs `tenon check` and a short training on each package, and writes docs/ecosystem.md.

It goes on where it was stopped. A package that is named on the command line is run again.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.ecosystem.venvs import GYM_0_21, ROOT, python_with

MAKERS = "benchmarks/ecosystem/makers.py"
TRAINING = "--num-envs 4 --rollout-steps 64 --workers 0"
TENON = """
import sys, warnings, tenon.cli.main
warnings.simplefilter("ignore")
warnings.simplefilter("default", tenon.TenonWarning)
sys.exit(tenon.cli.main.main())
"""
"""The command line, without the packages' own warnings."""
SECONDS = 1800
"""A command that takes longer has hung."""


class Package(NamedTuple):
    name: str
    subject: str
    interface: str
    env: str
    steps: int
    installs: tuple[str, ...] = ()
    """Lines for pip, where its name isn't enough."""


# It imports OpenCV without asking for it.
SLIME = (*GYM_0_21, "opencv-python-headless slimevolleygym")
# It asks for all of do-mpc's extras, which bring gigabytes of PyTorch that it doesn't use.
PCGYM = ("casadi diffrax do-mpc matplotlib tqdm", "--no-deps pcgym")

PACKAGES = [
    Package("dm_control", "Physics", "dm_env", f"{MAKERS}:cartpole_swingup", 8192),
    Package("grid2op", "Power grids", "Gymnasium", f"{MAKERS}:power_grid", 256),
    Package("gym-anytrading", "Trading", "Gymnasium", "gym_anytrading:stocks-v0", 10240),
    Package(
        "gym-electric-motor", "Drives", "Gymnasium", "gym_electric_motor:Cont-CC-PMSM-v0", 4096
    ),
    Package(
        "gymnasium-robotics", "Robots", "Gymnasium", "gymnasium_robotics:PointMaze_UMaze-v3", 4096
    ),
    Package("highway-env", "Driving", "Gymnasium", "highway_env:highway-fast-v0", 256),
    Package("mo-gymnasium", "Several objectives", "Gymnasium", f"{MAKERS}:deep_sea_treasure", 8192),
    Package("pcgym", "Chemical processes", "Gymnasium", f"{MAKERS}:stirred_tank", 512, PCGYM),
    Package("popgym", "Memory", "Gymnasium", "popgym:popgym-RepeatFirstEasy-v0", 8192),
    Package("slimevolleygym", "A game", "Gym 0.21", "slimevolleygym:SlimeVolley-v0", 8192, SLIME),
]


def trial(package, folder):
    try:
        python = python_with(package.name, *package.installs or [package.name])
    except subprocess.CalledProcessError:
        return {"version": "", "check": {"error": "pip could not install it."}, "train": None}
    ask = f"import importlib.metadata as x; print(x.version({package.name!r}))"
    version = subprocess.check_output([python, "-c", ask], text=True).strip()
    run = folder / package.name
    check = tenon(python, folder / f"{package.name}-check.txt", "check", "--env", package.env)
    train = tenon(
        python,
        folder / f"{package.name}-train.txt",
        *("train", "--env", package.env, "--steps", str(package.steps), *TRAINING.split()),
        *("--out", run, "--overwrite"),
    )
    if not train["error"]:
        metrics = map(json.loads, (run / "metrics.jsonl").read_text("utf-8").splitlines())
        train["returns"] = [x["episode_return"] for x in metrics if "episode_return" in x]
    return {"version": version, "check": check, "train": train}


def tenon(python, log, *arguments):
    """What the command has found. All that it prints goes to `log`."""
    # Nothing is rendered, and a machine may have no screen.
    variables = os.environ | {"MUJOCO_GL": "disable", "PYTHONUTF8": "1"}
    with log.open("w") as file:
        try:
            code = subprocess.run(
                [python, "-c", TENON, *arguments],
                cwd=ROOT,
                env=variables,
                stdout=file,
                stderr=subprocess.STDOUT,
                timeout=SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            return {"error": f"It had not ended after {SECONDS} seconds."}
    text = log.read_text("utf-8", "replace")
    error = [*findings(text, "problem"), *text.strip().splitlines()[-1:], "It failed."][0]
    return {"error": error if code else None, "warnings": findings(text, "warning")}


def findings(text, kind):
    """Each goes on in indented lines."""
    return [" ".join(x.split()) for x in re.findall(rf"^{kind}: (.*(?:\n  .*)*)", text, re.M)]


def row(package, result):
    check, train = result["check"], result["train"]
    returns = (train or {}).get("returns")
    cells = [
        f"{package.name} {result['version']}".strip(),
        package.subject,
        package.interface,
        f"`{package.env.rpartition(':')[2]}`",
        verdict(check),
        verdict(train) if train else "",
        f"{package.steps:,}",
        f"{returns[0]:.3g}, {returns[-1]:.3g}" if returns else "",
    ]
    return f"| {' | '.join(cells)} |"


def verdict(outcome):
    return "fails" if outcome["error"] else "warns" if outcome["warnings"] else "passes"


def remarks(package, result):
    """The error or else the first warning of each command, as code so that it stays text."""
    for command in ("check", "train"):
        outcome = result[command]
        if outcome and (said := outcome["error"] or next(iter(outcome["warnings"]), None)):
            yield f"- {package.name}, in `tenon {command}`: ``{said.replace('`', chr(39))}``"


def page(results):
    said = [line for each in results for line in remarks(*each)]
    return PAGE.format(
        training=TRAINING,
        rows="\n".join(row(*each) for each in results),
        remarks="\n## Messages from Tenon\n\n" + "\n".join(said) + "\n" if said else "",
    )


PAGE = """\
# Third-party environments

To train on an environment from another package, install that package alongside Tenon. Then put the
module that registers the environment before its id:

```sh
tenon check --env highway_env:highway-fast-v0
tenon train --env highway_env:highway-fast-v0
```

`make ecosystem` runs both commands for each package below, in a separate virtual environment, and
writes this page. Environments that have no id are created by a function in
`benchmarks/ecosystem/makers.py`. For dm_env and the old Gym API, see [simulators](simulators.md).

Each training run uses PPO with `{training}`. The run shows that the package works with Tenon, but
is too short to solve the task. The table gives the first and last returns that the run reported.

| Package | Subject | Interface | Environment | Check | Training | Steps | Returns |
| --- | --- | --- | --- | --- | --- | --- | --- |
{rows}
{remarks}"""


def main():
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these packages")
    parser.add_argument("--out", type=Path, default=ROOT / f"runs/ecosystem-{commit.strip()}")
    options = parser.parse_args()
    if unknown := set(options.names) - {package.name for package in PACKAGES}:
        parser.error(f"there is no package {', '.join(sorted(unknown))}")
    folder = options.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    files = {package: folder / f"{package.name}.json" for package in PACKAGES}
    for package, file in files.items():
        if package.name in options.names or not (options.names or file.exists()):
            result = trial(package, folder)
            file.write_text(json.dumps(result))
            print(row(package, result), *remarks(package, result), sep="\n", flush=True)
    results = [(x, json.loads(file.read_text())) for x, file in files.items() if file.exists()]
    if len(results) == len(PACKAGES):
        (ROOT / "docs/ecosystem.md").write_text(page(results), "utf-8")
    if any(not result["train"] or result["train"]["error"] for _, result in results):
        sys.exit(f"A training failed. The output is in {folder}.")


if __name__ == "__main__":
    main()
