"""Times Tenon and its peers in turn, and prints the tables of docs/benchmarks.md.

python -m benchmarks.speed [--rounds N] [NAME ...]
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from statistics import median

from benchmarks.workloads import GAME, WORKLOADS

HERE = Path(__file__).parent
PEERS = HERE / ".venv"
PEER_NAMES = {
    "sb3": "Stable-Baselines3",
    "sb3-processes": "Stable-Baselines3, SubprocVecEnv",
    "sb3-default": "Stable-Baselines3, its defaults",
    "sbx": "SBX",
    "rejax": "Rejax",
    "rltools": "RLtools",
}
OWN_NAMES = {"tenon": "Tenon", "no-workers": "Tenon, workers=0", "overlap": "Tenon, overlap=True"}
NAMES = OWN_NAMES | {"floor": "The floor"} | PEER_NAMES


def compile_the_checkout():
    """pip has done this for the peers, whose starts would otherwise be the quicker for it."""
    compileall.compile_dir(HERE.parent / "src", quiet=1)


def install_peers():
    pins, installed = HERE / "peers.txt", PEERS / "peers.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        venv.create(PEERS, with_pip=True)
        subprocess.run([PEERS / "bin/python", "-m", "pip", "install", "-qr", pins], check=True)
        installed.write_text(pins.read_text())


def trial(library, *arguments):
    python = PEERS / "bin/python" if library in PEER_NAMES else sys.executable
    command = [python, "-m", "benchmarks.trial", library, *map(str, arguments)]
    launched = time.time()
    done = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    result = json.loads([x for x in done.stdout.splitlines() if x.startswith("{")][-1])
    return result | {"seconds": result["ready_at"] - launched}


def in_turn(libraries, name, mode, rounds):
    """A machine's speed drifts, so ratios are taken within a round, which runs each library."""
    return [{each: trial(each, name, mode, seed) for each in libraries} for seed in range(rounds)]


def middle(results, library, key):
    return median(each[library][key] for each in results)


def ratios(results, key, above, below):
    values = sorted(each[above][key] / each[below][key] for each in results)
    return f"{median(values):.3g} ({values[0]:.3g} to {values[-1]:.3g})"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def speed(names, rounds):
    table("Work", "Library", "Steps a second", "Tenon's ratio", "Start to warm (s)", "Peak MB")
    for name in names:
        workload = WORKLOADS[name]
        results = in_turn(workload.steps, name, "speed", rounds)
        for library in workload.steps:
            row(
                workload.title if library == "tenon" else "",
                NAMES[library],
                f"{middle(results, library, 'rate'):,.0f}",
                "" if library == "tenon" else ratios(results, "rate", "tenon", library),
                f"{middle(results, library, 'seconds'):.1f}",
                f"{middle(results, library, 'megabytes'):,.0f}",
            )


def start(rounds):
    """Whole commands that end after their first update, with a compilation cache that is new."""
    table("Command", "First start (s)", "Second start (s)", "The second's share")
    for name, steps in (("ppo", 1), ("sac", 1024)):
        line = f"-m tenon train --alg {name} --env Pendulum-v1 --steps {steps} --quiet".split()
        results = []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as cache:
                results.append({x: seconds_of(line, cache) for x in ("first", "second")})
        times = (f"{middle(results, x, 'seconds'):.1f}" for x in ("first", "second"))
        row(f"{name.upper()}, Pendulum-v1", *times, ratios(results, "seconds", "second", "first"))


def seconds_of(arguments, cache=None):
    """From start to exit. Without a `cache`, the start is a cold one."""
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"XDG_CACHE_HOME": cache or folder}
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, check=True)
        return {"seconds": time.perf_counter() - began}


def memory(_rounds):
    table("PPO on CartPole-v1, steps", "Tenon's peak MB")
    for steps in (100_000, 1_000_000):
        row(f"{steps:,}", f"{trial('tenon', 'ppo-cartpole', 'speed', 0, steps)['megabytes']:.0f}")


def replay(_rounds):
    table("DQN on Pong, steps in replay", "Tenon's peak GB")
    row(
        "1,000,000",
        f"{trial('tenon', 'dqn-pong', 'replay', 0, 10**6)['megabytes'] * 2**20 / 1e9:.2f}",
    )


def game(rounds):
    table(GAME, "Steps a second", "Share of the environment's speed")
    results = [trial("tenon", GAME, "game", seed) for seed in range(rounds)]
    row("The environment alone", f"{middle(results, 'alone', 'rate'):,.0f}", "")
    for library, title in (("ppo", "PPO"), ("mappo", "PPO with a centralized critic")):
        share = ratios(results, "rate", library, "alone")
        row(title, f"{middle(results, library, 'rate'):,.0f}", share)


def imitation(rounds):
    table("Environment", "PPO's steps a second", "GAIL's, with PPO", "GAIL's share")
    for name in ("ppo-cartpole", "ppo-halfcheetah"):
        results = in_turn(("tenon", "gail"), name, "speed", rounds)
        rates = (f"{middle(results, library, 'rate'):,.0f}" for library in ("tenon", "gail"))
        row(WORKLOADS[name].env, *rates, ratios(results, "rate", "gail", "tenon"))


def seeds(rounds):
    """Whole commands, from start to exit. One after another, the runs share one compilation."""
    table("Ten seeds of PPO", "One after another (s)", "As a study (s)", "Ratio")
    for env in ("CartPole-v1", "tenon/JaxCartPole-v0"):
        study = f"-m tenon train --env {env} --steps 1e5 --seeds 0-9 --quiet".split()
        loop = (
            "import tenon\nfor seed in range(10):\n"
            f"    with tenon.Agent({env!r}, tenon.PPO(), seed=seed, run_dir=str(seed), "
            "progress=False) as agent: agent.learn(1e5).evaluate()"
        )
        results = [
            {"loop": seconds_of(["-c", loop]), "study": seconds_of(study)} for _ in range(rounds)
        ]
        times = (f"{middle(results, way, 'seconds'):.0f}" for way in ("loop", "study"))
        row(f"{env}, 100,000 steps", *times, ratios(results, "seconds", "loop", "study"))


def main():
    others = {each.__name__: each for each in (start, memory, replay, game, imitation, seeds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(WORKLOADS | others)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    names = arguments.names or [*WORKLOADS, *others]
    if unknown := set(names).difference(WORKLOADS, others):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    install_peers()
    compile_the_checkout()
    if workloads := [name for name in names if name in WORKLOADS]:
        speed(workloads, arguments.rounds)
    for name, measure in others.items():
        if name in names:
            measure(arguments.rounds)


if __name__ == "__main__":
    main()
