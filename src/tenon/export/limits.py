"""Refuses to export a policy that is known to exceed its limits."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tenon import checkpoint
from tenon.errors import TenonError, quoted, warn
from tenon.seats.seat import Seat
from tenon.settings.groups import RewardGroup, group
from tenon.training import layout

FLAG = "--ignore-limits"
_EVALUATED, _IN_TRAINING = "evaluation_total", "total"


def require_limits_kept(file: Path, seat: Seat) -> None:
    """Raises if the policy's last evaluation exceeded a limit.

    Totals from training only cause a warning, since they include exploration and hover at a limit.
    """
    if excess := _excess(file, seat, _EVALUATED):
        raise TenonError(
            f"Nothing was written, since the policy exceeds its limits. In its last evaluation, "
            f"{excess}. {_about_the_best(file, seat)} To export this policy anyway, pass {FLAG}."
        )
    if excess is None and (excess := _excess(file, seat, _IN_TRAINING)):
        warn(
            f"The policy wasn't evaluated in training, and may exceed its limits. In its last "
            f"episodes, with exploration, {excess}. Check it with: tenon evaluate {quoted(file)}"
        )


def _about_the_best(file: Path, seat: Seat) -> str:
    best = file.with_name(layout.BEST)
    if not (file in layout.run_files(file.parent) and best.exists()):
        return f"Export its run's {layout.BEST} instead, or train for longer."
    if _excess(best, seat, _EVALUATED) == "":
        return f"{layout.BEST} kept them, so export that: tenon export {quoted(best)}."
    return f"Nor is {layout.BEST}, the run's best policy, known to keep them, so train for longer."


def _excess(file: Path, seat: Any, kind: str) -> str | None:
    """Describes the newest totals that exceed limits. Returns "" if none do, or None if unknown."""
    if not (limits := group(RewardGroup, seat.settings).limits):
        return None
    prefix = f"{seat.place.key}/" if seat.place.key else ""
    for metrics in _history(file):
        totals: dict[str, Any] = {key: metrics.get(f"{prefix}{kind}/{key}") for key in limits}
        if None not in totals.values():
            over = " and ".join(
                f"{key} was {totals[key]:.4g} against a limit of {bound:g}"
                for key, bound in limits.items()
                if not totals[key] <= bound
            )
            return over and f"at {metrics['steps']:,.0f} steps, {over}"
    return None


def _history(file: Path) -> Iterator[Mapping[str, Any]]:
    """Yields the metrics that led up to a checkpoint in its current stage, newest first."""
    evaluated, steps, stage = (_entry(file, key) for key in ("evaluated", "steps", "stage"))
    if evaluated:
        yield evaluated
    log = file.with_name(layout.METRICS)
    # The log applies only to the run's own files. Other files here may come from another run.
    if not (file in layout.run_files(file.parent) and log.is_file()):
        return
    for line in reversed(log.read_bytes().splitlines()):
        try:
            metrics = json.loads(line)
        except ValueError:
            # A run that was killed may have left half a line.
            continue
        if metrics.get("stage") == (stage or None) and metrics["steps"] <= steps:
            yield metrics


def _entry(file: Path, key: str) -> Any:
    """Returns a checkpoint's entry, or None if the release that saved it didn't write one."""
    try:
        return checkpoint.peek(file, key)[0]
    except TenonError:
        return None
