"""Times this checkout beside an earlier commit, on every workload of the speed benchmark.

    python -m benchmarks.earlier COMMIT [NAME ...]

Both stay warm in processes of their own, and take short turns, so that drift hits them alike. It
names each workload that has become slower, and then exits with an error.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import tenon
from benchmarks import trial
from benchmarks.speed import row, table
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
TURNS = 12
TOLERANCE = 0.03
"""A workload is slower if it loses this share in the median, and something in most turns."""
NAMES = [*WORKLOADS, "gail:ppo-cartpole", "gail:ppo-halfcheetah", "game", "centralized game"]


def serve(name):
    """Prints a rate when it is warm, and then one for each line that it reads."""
    if "game" in name:
        runner, warm_up, steps = trial.TenonInGame(0, "centralized" in name), 2048, 2048
    else:
        workload = WORKLOADS[name.removeprefix("gail:")]
        # A commit that lacks one of these settings did as the workload has it.
        known = vars(getattr(tenon, workload.algorithm)())
        workload = replace(workload, tenon={k: x for k, x in workload.tenon.items() if k in known})
        runner = (trial.TenonImitating if "gail" in name else trial.Tenon)(workload, 0)
        warm_up, steps = workload.warm_up, workload.steps["tenon"] // 12
    print(trial.rate_of(runner, warm_up), flush=True)
    for _ in sys.stdin:
        print(trial.rate_of(runner, steps), flush=True)


def started(source, name):
    return subprocess.Popen(
        [sys.executable, "-c", f"from benchmarks.earlier import serve; serve({name!r})"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def turn(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def is_slower(ratios):
    """By chance alone, ten or more of twelve turns are slower in 2% of runs."""
    return median(ratios) < 1 - TOLERANCE and sum(x < 1 for x in ratios) >= len(ratios) * 5 / 6


def main(commit, *names):
    archive = subprocess.run(
        ["git", "archive", commit, "src"], cwd=ROOT, capture_output=True, check=True
    )
    table("Work", f"Steps a second at {commit}", "Now", "Ratio", "Verdict")
    slower = []
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        for name in names or NAMES:
            with ExitStack() as stack:
                both = [stack.enter_context(started(x / "src", name)) for x in (Path(folder), ROOT)]
                for process in both:
                    process.stdout.readline()
                rates = [list(map(turn, both)) for _ in range(TURNS)]
            ratios = sorted(now / then for then, now in rates)
            medians = (f"{median(each):,.0f}" for each in zip(*rates, strict=True))
            spread = f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            slower += [name] * is_slower(ratios)
            row(name, *medians, spread, "SLOWER" * is_slower(ratios))
    if slower:
        sys.exit(f"\nOver {TOLERANCE:.0%} slower than {commit}: {', '.join(slower)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
