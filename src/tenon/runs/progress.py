"""What a run shows as it goes: an opening summary, then a bar on a terminal or lines elsewhere."""

import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

import jax

from tenon.algorithms.learner import Metrics
from tenon.runs.run import Run
from tenon.settings.algorithm import to_plain

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._introduced = False

    def observing(self, target: int) -> AbstractContextManager[Callable[[Metrics], None]]:
        if not self._introduced:
            print(summary(self._run), flush=True)
            self._introduced = True
        status = _Status(self._run.training.steps, target)
        return _bar(status) if sys.stdout.isatty() else _lines(status)


def summary(run: Run) -> str:
    settings, policy = run.training.settings, run.training.learner.policy
    lines = [
        f"{type(settings).__name__} on {run.provenance.name}: {run.num_envs} environments, "
        f"seed {run.seed}, {jax.devices()[0].device_kind}"
    ]
    for leaf, encoder in zip(
        run.interface.observations.leaves, policy.actor.encoder.leaves, strict=True
    ):
        lines.append(f"  {leaf.name}: {leaf}, {encoder}")
    heads = iter(policy.actor.head.describe())
    for action in run.interface.actions.leaves:
        parts = [f"{part}, {next(heads)}" for part in action.parts]
        lines.append(f"  {action.name}: {'; '.join(parts) or 'fixed'}")
    if run.mask_origin is not None:
        lines.append(f"  masks: from {run.mask_origin.value}")
    values = (f"{name}={value}".replace(" ", "") for name, value in to_plain(settings).items())
    lines += textwrap.wrap(" ".join(values), 100, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines)


class _Status:
    def __init__(self, steps: int, target: int) -> None:
        self.steps, self.target = steps, target
        self._rate: float | None = None
        self._return = "none yet"

    def update(self, metrics: Metrics) -> None:
        self.steps, rate = int(metrics["steps"]), metrics["steps_per_second"]
        # The first iteration is mostly compiling, so a faster one replaces it outright.
        stale = self._rate is None or rate > 3 * self._rate
        self._rate = rate if stale or self._rate is None else 0.8 * self._rate + 0.2 * rate
        if "episode_return" in metrics:
            self._return = f"{metrics['episode_return']:.5g}"

    def __str__(self) -> str:
        steps = f"{self.steps:,}/{self.target:,} steps"
        if self._rate is None:
            return steps
        left = timedelta(seconds=round(max(self.target - self.steps, 0) / max(self._rate, 1e-3)))
        return f"{steps}  {self._rate:,.0f}/s  {left} left  return {self._return}"


@contextmanager
def _lines(status: _Status) -> Iterator[Callable[[Metrics], None]]:
    due, shown = 0.0, status.steps

    def report(metrics: Metrics) -> None:
        nonlocal due, shown
        status.update(metrics)
        if time.monotonic() >= due:
            print(status, flush=True)
            due, shown = time.monotonic() + _SECONDS_BETWEEN_LINES, status.steps

    yield report
    if shown != status.steps:
        print(status, flush=True)


@contextmanager
def _bar(status: _Status) -> Iterator[Callable[[Metrics], None]]:
    from rich import progress

    columns = progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, refresh_per_second=2) as bar:
        task = bar.add_task(str(status), total=status.target, completed=status.steps)

        def report(metrics: Metrics) -> None:
            status.update(metrics)
            bar.update(task, description=str(status), completed=status.steps)

        yield report
