"""The time from a cold start to a score: Tenon's defaults against the peers' tuned settings.

python -m benchmarks.time_to_score [--seeds 0 1 2] [WORD ...]

It goes on where it was stopped. Delete runs/time-to-score.jsonl to begin again.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median_low

from benchmarks.races import RACES
from benchmarks.speed import HERE, NAMES, PEERS, compile_the_checkout, install_peers, row, table
from benchmarks.workloads import PONG

RESULTS = Path("runs/time-to-score.jsonl")
LIBRARIES = ("tenon", "sb3", "sbx")
PATIENCE = 10
"""A peer is stopped after so many times Tenon's time."""


def raced(library, name, seed, most_seconds):
    python = sys.executable if library == "tenon" else PEERS / "bin/python"
    arguments = map(str, (library, name, seed, time.time(), most_seconds))
    command = [python, "-m", "benchmarks.racer", *arguments]
    done = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def round_of(name, seed):
    """All libraries in turn, since a machine's speed drifts."""
    for saved in map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else ()):
        if (saved["race"], saved["seed"]) == (name, seed):
            return saved
    results = {"race": name, "seed": seed, "tenon": raced("tenon", name, seed, math.inf)}
    for peer in LIBRARIES[1:]:
        results[peer] = raced(peer, name, seed, PATIENCE * results["tenon"]["seconds"])
    RESULTS.parent.mkdir(exist_ok=True)
    with RESULTS.open("a") as file:
        print(json.dumps(results), file=file)
    return results


def own_median(runs):
    """The seconds, and whether the score was reached. A run without it counts as the slowest."""
    missed, seconds = median_low((not x["reached"], x["seconds"]) for x in runs)
    return seconds, not missed


def peers_median(runs):
    """A stopped run counts at its stop. So this is a lower bound, unless it is said to be exact."""
    seconds = median_low(x["seconds"] for x in runs)
    return seconds, all(x["reached"] for x in runs if x["seconds"] <= seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows that hold one of these")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    install_peers()
    compile_the_checkout()
    table("Task", "Score", *(f"{NAMES[x]} (s)" for x in LIBRARIES))
    ratios = {peer: [] for peer in LIBRARIES[1:]}
    for name, race in RACES.items():
        if given.words and not any(word in name for word in given.words):
            continue
        rounds = [round_of(name, x) for x in given.seeds[: 1 if race.env == PONG else None]]
        ours, has_it = own_median([x["tenon"] for x in rounds])
        cells = [f"{ours:.1f}" if has_it else f"not reached in {ours:.0f}"]
        for peer, own in ratios.items():
            seconds, is_exact = peers_median([x[peer] for x in rounds])
            ratio = f" ({seconds / ours:.1f} times)" if has_it else ""
            cells.append(f"{'' if is_exact else 'over '}{seconds:.0f}{ratio}")
            own += [seconds / ours] * has_it
        row(name, f"{race.mark:,}", *cells)
    if all(ratios.values()):
        means = (f"{geometric_mean(each):.1f} times" for each in ratios.values())
        row("Geometric mean, where Tenon has the score", "", "", *means)


if __name__ == "__main__":
    main()
