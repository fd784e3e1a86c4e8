"""Reads runs' metrics from their folders, and aggregates them over seeds."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tenon.errors import TenonError, brief, nearest, warn
from tenon.settings.config import read_config
from tenon.studies import names
from tenon.studies.design import shown
from tenon.studies.statistics import interquartile_mean
from tenon.studies.table import bootstrap_interval
from tenon.training import layout

_COUNTERS = ("steps", "iteration", "seconds", "episodes")
_HEADLINES = ("episode_return", "reward_per_move", "held_out_loss", "loss")

History = dict[str, np.ndarray]
"""Each metric's value at each iteration, with NaN where it was absent."""


class Curve(NamedTuple):
    x: np.ndarray
    middle: np.ndarray
    interval: np.ndarray | None
    """The lower and upper bounds, `[2, point]`, or None if there is only one seed."""


class Group(NamedTuple):
    """Runs that differ only in their seed."""

    task: str
    method: str
    runs: list[History]

    def curve(self, metric: str, axis: str, points: int) -> Curve | None:
        """Returns a metric's curve over the range that all runs cover, so none drops out midway."""
        own = [_thinned(run[axis], run[metric], points) for run in self.runs if metric in run]
        if not (own := [(x, y) for x, y in own if len(x)]):
            return None
        if len(own) == 1:
            return Curve(*own[0], None)
        first, last = max(x[0] for x, _ in own), min(x[-1] for x, _ in own)
        if first > last:
            return None
        grid = np.linspace(first, last, points if first < last else 1)
        values = np.stack([np.interp(grid, x, y) for x, y in own], axis=-1)
        return Curve(
            grid, interquartile_mean(values), np.array([*map(bootstrap_interval, values)]).T
        )


def grouped(paths: Sequence[Path]) -> list[Group]:
    """Returns the runs by task and by method. A method has the same name on every task."""
    folders = {folder.resolve(): (folder, x) for path in paths for folder, x in _runs_at(path)}
    tasks: dict[str, dict[frozenset[Any], dict[Any, Path]]] = {}
    for folder, _ in folders.values():
        task, settings = _settings(folder)
        seed, alike = settings.pop("seed", None), tasks.setdefault(task, {})
        if seed in alike.get(frozenset(settings.items()), ()):
            # A repeated seed is not an independent sample, so it gets a group of its own.
            settings["folder"] = str(folder)
        alike.setdefault(frozenset(settings.items()), {})[seed] = folder
    groups, in_a_study = [], dict(folders.values())
    for task, shown_as in names.told_apart(list(tasks)).items():
        everyones = [dict(settings) for settings in tasks[task]]
        if len({x.get("wrappers") or "[]" for x in everyones}) > 1:
            warn(
                f"On {shown_as}, the runs have different wrappers, and each curve shows what its "
                "own wrappers pay. If they change rewards, go by tenon compare."
            )
        runs = [list(by_seed.values()) for by_seed in tasks[task].values()]
        methods = [in_a_study[own[0]] for own in runs]
        if not all(methods) or len(set(methods)) < len(methods):
            methods = [_label(x, everyones, own) for x, own in zip(everyones, runs, strict=True)]
        groups += [
            Group(shown_as, x, _histories(own)) for x, own in zip(methods, runs, strict=True)
        ]
    return groups


def chosen(groups: Sequence[Group], asked: Sequence[str], with_the_rest: bool) -> list[str]:
    runs = [run for group in groups for run in group.runs]
    known = [*dict.fromkeys(name for run in runs for name in run)]
    for name in (name for name in asked if name not in known):
        raise TenonError(
            f"No run has the metric {brief(name)}.{nearest(name, known)} "
            f"They have: {', '.join(known)}."
        )
    by_kind = ([x for x in known if x.rpartition("/")[2] == kind] for kind in _HEADLINES)
    first = list(asked) or next(filter(None, by_kind), [])
    if not asked and len({group.task for group in groups}) == 1:
        first += [x for x in known if x == "evaluation_return" or "total/" in x]
    elif not asked and all("evaluation_return" in run for run in runs):
        first = ["evaluation_return"]
    if not first:
        warn("No episode has ended yet, so the other metrics are drawn.")
    rest = [name for name in known if name.rpartition("/")[2] not in _COUNTERS]
    return [*dict.fromkeys(first + rest if with_the_rest or not first else first)]


def _histories(folders: list[Path]) -> list[History]:
    runs = [*map(_history, folders)]
    ends = [np.nanmax(run["steps"], initial=0) for run in runs]
    if min(ends) < 0.9 * max(ends):
        warn(
            f"{folders[np.argmin(ends)]} has {min(ends):,.0f} steps and another seed has "
            f"{max(ends):,.0f}, so their curve ends early. Finish that run, or leave it out."
        )
    return runs


def _runs_at(path: Path) -> list[tuple[Path, str]]:
    """Returns each run that has metrics, with the name that its study has for its method."""
    folders = {path: ""}
    if (path / layout.STUDY).exists():
        folders = {path / run.name: run.method for run in names.runs_of(path)[0]}
        folders |= {folder: "" for folder in layout.runs_in(path) if folder not in folders}
    files = [folder / layout.METRICS for folder in folders]
    runs = [(x.parent, folders[x.parent]) for x in files if x.is_file() and x.stat().st_size]
    if not runs:
        raise TenonError(
            f"{path} has no metrics. Pass the folder of a run or a study that has finished an "
            "iteration, as named by tenon train --out."
        )
    return runs


def _settings(folder: Path) -> tuple[str, dict[str, str]]:
    """Returns the name of a run's task, and its settings."""

    def flat(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
        for key, value in table.items():
            if isinstance(value, dict):
                yield from flat(value, f"{prefix}{key}.")
            else:
                yield prefix + key, shown(value)

    if not (file := folder / layout.SETTINGS).exists():
        return "", {"folder": str(folder)}
    return names.task_name(config := read_config(file)), dict(flat(config, ""))


def _label(own: dict[str, str], everyones: list[dict[str, str]], folders: list[Path]) -> str:
    """Returns a label: the algorithm, and the settings that differ from its other runs."""
    peers = [other for other in everyones if other.get("alg") == own.get("alg")]
    apart = [
        f"{key.removeprefix('seats.')}={value}"
        for key, value in own.items()
        if any(other.get(key) != value for other in peers)
    ]
    if len(apart) > 3 or not (apart or "alg" in own):
        apart = [str(folders[0].parent if len(folders) > 1 else folders[0])]
    return ", ".join([own["alg"].upper(), *apart] if "alg" in own else apart)


def _history(folder: Path) -> History:
    file = folder / layout.METRICS
    try:
        lines = file.read_bytes().splitlines(keepends=True)
    except OSError as error:
        raise TenonError(f"Can't read {file}: {error.strerror}.") from None
    rows = []
    for number, line in enumerate(lines, 1):
        # The file of a run that is still training, or was killed, may end in a partial line.
        if line.strip() and line.endswith((b"\n", b"}")):
            try:
                rows.append({k: float(x) for k, x in json.loads(line).items() if x is not None})
            except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
                raise TenonError(
                    f"{file} is damaged in line {number}, {brief(line.decode(errors='replace'))}, "
                    "which is no JSON object of numbers. Delete that line, or leave the run out."
                ) from None
    keys = dict.fromkeys(["steps", "seconds", *(key for row in rows for key in row)])
    return {key: np.array([row.get(key) for row in rows], float) for key in keys}


def _thinned(x: np.ndarray, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Reduces a curve to at most `most` points, by averaging consecutive points."""
    points = np.stack([x, y], axis=-1)[np.isfinite(x) & np.isfinite(y)]
    if len(points) > most:
        parts = np.split(points, np.arange(1, most) * len(points) // most)
        points = np.array([part.mean(0) for part in parts])
    return points[:, 0], points[:, 1]
