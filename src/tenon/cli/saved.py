"""Matching a command's flags with a saved run."""

from pathlib import Path
from typing import Any

import numpy as np

from tenon.collection.environment import Environment
from tenon.errors import TenonError, brief
from tenon.runs import checkpoint
from tenon.runs.provenance import Provenance
from tenon.settings import algorithm_named


def provenance_of(file: Path) -> Provenance:
    (saved,) = checkpoint.peek(file, "environment")
    with checkpoint.blaming_damage(file):
        return Provenance(**saved)


def environment_for(file: Path, name: str | None, kwargs: dict[str, Any]) -> Environment:
    """The environment that the flags name or, if they name none, the checkpoint's."""
    return provenance_of(file).remake(kwargs) if name is None else Environment(name, kwargs)


def require_agreement(file: Path, options: dict[str, Any], same_environment: bool) -> None:
    """Refuses options that a saved run has already decided otherwise."""
    algorithm, seed, num_envs = checkpoint.peek(file, "algorithm", "seed", "num_envs")
    saved = {"alg": algorithm, "seed": seed, "num_envs": num_envs}
    given = options | ({"alg": algorithm_named(options["alg"]).name} if "alg" in options else {})
    if same_environment:
        provenance = provenance_of(file)
        if "env" in given and not provenance.is_named(given["env"]):
            saved["env"] = provenance.name
        saved |= {"env_kwargs": provenance.kwargs} if given["env_kwargs"] else {}
    for name in saved.keys() & given.keys():
        if not _same(saved[name], given[name]):
            raise TenonError(
                f"{file} was trained with {name} {brief(saved[name])}, not {brief(given[name])}. "
                "Leave that option out, or start a new run."
            )


def _same(saved: Any, given: Any) -> bool:
    if isinstance(saved, dict) and isinstance(given, dict):
        return all(key in saved and _same(saved[key], value) for key, value in given.items())
    return bool(np.array_equal(saved, given) if isinstance(saved, np.ndarray) else saved == given)
