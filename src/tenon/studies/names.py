"""Says which task and which method each run of a saved study belongs to."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tenon.envs.code import GIVEN
from tenon.errors import TenonError
from tenon.settings.config import read_config, read_kwargs
from tenon.settings.values import count
from tenon.studies import design
from tenon.training import layout

_OF_A_TASK = ("env", "env_kwargs")
_SEPARATOR = "\n"
"""It joins the parts of a task's name, none of which can hold it."""


class NamedRun(NamedTuple):
    name: str
    """Its folder, relative to the study's."""
    task: str
    method: str
    wrappers: tuple[str, ...]
    """Those through which its score was measured."""


def runs_of(study: Path) -> tuple[list[NamedRun], int]:
    """Returns the runs that a study's config calls for, and their steps."""
    if not (study / layout.STUDY).is_file():
        raise TenonError(f"{study} holds no study. Pass the folder of a study's tenon train --out.")
    config = read_config(study / layout.STUDY)
    seeds, grid = design.SEEDS.read("seeds", config.pop("seeds", 0)), config.pop("grid", {})
    wrappers = tuple(map(short, config.get("wrappers", ())))
    runs = [
        NamedRun(x.name, task_name(x.variant.config), _method_name(x.variant), wrappers)
        for x in design.trials(config, grid, seeds)
    ]
    return runs, count(0).read("steps", config.get("steps", 0))


def task_name(config: Mapping[str, Any]) -> str:
    """Returns the environment's name without its file, and then its arguments."""
    arguments = sorted(read_kwargs(config.get("env_kwargs", {})).items())
    name = short(design.shown(config.get("env", "")))
    return _SEPARATOR.join([name, *(f"{key}={design.shown(x)}" for key, x in arguments)])


def told_apart(tasks: list[str]) -> dict[str, str]:
    """Shortens the tasks' names to the arguments in which an environment's tasks differ."""
    parts = {task: task.split(_SEPARATOR) for task in tasks}

    def shortened(env: str, *arguments: str) -> str:
        peers = [each for each in parts.values() if each[0] == env]
        return ", ".join([env, *(x for x in arguments if any(x not in each for each in peers))])

    return {task: shortened(*own) for task, own in parts.items()}


def short(value: str) -> str:
    """Returns the name in `FILE.py:name` or `module:name`, and any other text as it is."""
    place, _, name = value.rpartition(":")
    name = re.sub(r"__[0-9a-f]{8}$", "", name) if place == GIVEN else name
    return name if name.replace("-", "_").isidentifier() else value


def _method_name(variant: design.Variant) -> str:
    own = {x: y for x, y in variant.values.items() if x.partition(".")[0] not in _OF_A_TASK}
    own.pop("alg", None)
    alg = "" if "seats" in variant.config else str(variant.config.get("alg", "ppo"))
    usual = short(alg) if ":" in alg else alg.upper()
    name = own.pop(design.METHOD, usual)
    settings = (f"{x.removeprefix('seats.')}={short(design.shown(y))}" for x, y in own.items())
    return ", ".join(filter(None, [name, *settings])) or "the seats"
