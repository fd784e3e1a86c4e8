"""Keeps a study to the defaults that it began with, so that its table compares like with like."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from tenon import checkpoint
from tenon.errors import TenonError, warn
from tenon.studies.design import Trial
from tenon.training import layout

BySeat = dict[str, dict[str, Any]]
"""For each learning seat's key, some of its settings as plain data."""


def keep_first_defaults(
    trials: list[Trial], folder: Path, resolve: Callable[[dict[str, Any]], BySeat]
) -> None:
    """Adds each default that has changed since the study began to the configs of its new runs.

    A default has changed where a saved run has another value than `resolve` gives its config today.
    """
    variants = {trial.variant.folder: trial.variant for trial in trials}
    saved: dict[str, BySeat] = {}
    waiting = []
    for trial in trials:
        if not (file := folder / trial.name / layout.LATEST).exists():
            waiting.append(trial.variant.folder)
        elif trial.variant.folder not in saved and (settings := _settings_in(file)):
            saved[trial.variant.folder] = settings
    today = cache(lambda name: resolve(variants[name].config))
    pinned = {}
    for name in dict.fromkeys(waiting) if saved else ():
        # A variant that has no run yet goes by the one that is most like it.
        values = variants[name].values.items()
        model = max(saved, key=lambda x: sum(each in variants[x].values.items() for each in values))
        changed = {key: _changed(x, today(model)[key]) for key, x in saved[model].items()}
        if not any(changed.values()):
            continue
        pinned[name] = {
            key: {
                x: y
                for x, y in old.items()
                if today(name).get(key, {}).get(x) == today(model)[key][x]
            }
            for key, old in changed.items()
        }
        given = repr(variants[name].values)
        if any(
            x not in pinned[name][key] and x not in given for key in changed for x in changed[key]
        ):
            warn(
                f"This study was begun by an older Tenon, and {variants[name].label} has no run "
                "from then. It takes some of today's defaults, so compare it with care, or begin a "
                "new study."
            )
    for name, by_seat in pinned.items():
        for key, defaults in by_seat.items():
            config = variants[name].config
            table = _table_of(key, config) if defaults else {}
            table |= {x: defaults[x] for x in defaults if x not in table | config}


def _settings_in(file: Path) -> BySeat:
    try:
        seats = checkpoint.read(file)["seats"]
    except TenonError:
        # That run reports its own damage, and needn't hold the others up.
        return {}
    return {x["place"]["key"]: x["settings"] for x in seats if x["kind"] == "learning"}


def _changed(saved: dict[str, Any], today: dict[str, Any]) -> dict[str, Any]:
    """Returns the saved values that differ from today's, but not only by a schedule's length."""

    def unplanned(value: Any) -> Any:
        return (
            re.sub(r"^(linear\([^,]*,[^,]*),.*", r"\1)", value) if isinstance(value, str) else value
        )

    return {x: y for x, y in saved.items() if today.get(x, y) not in (y, unplanned(y))}


def _table_of(key: str, config: dict[str, Any]) -> dict[str, Any]:
    """Returns the table of a config that holds a seat's settings."""
    if not (seats := config.get("seats")):
        return config
    if isinstance(seats[key], str):
        seats[key] = {"alg": seats[key]}
    return seats[key]
