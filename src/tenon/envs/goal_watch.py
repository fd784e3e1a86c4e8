"""Detects a wrapper that changes the goals without overriding `compute_reward`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenon.envs.layers import influential_wrappers, overhearing_reset, wrappers_around
from tenon.errors import TenonError
from tenon.spaces.goals import ACHIEVED, DESIRED

# A wrapper may round either goal, and may add sensor noise to the achieved goal.
_TOLERANCES = {DESIRED: 1e-3, ACHIEVED: 0.5}


def requiring_unchanged_goals(env: Any, reset: Callable[[], Any]) -> Any:
    """Returns `reset()`. Raises if wrappers change the goals that `compute_reward` expects."""
    wrappers = list(wrappers_around(env))
    layers = [*wrappers, getattr(wrappers[-1], "env", None)] if wrappers else []
    owner = next((x for x in layers if "compute_reward" in dir(x)), env)
    with overhearing_reset(None if owner is env else owner) as heard:
        result = reset()
    inner, outer = (_goals_in(x) for x in (heard[-1] if heard else None, result))
    for key in inner.keys() & outer.keys():
        if _differ(inner[key], outer[key], _TOLERANCES[key]):
            names = influential_wrappers(env)[len(influential_wrappers(owner)) :]
            raise TenonError(
                f"The wrapper {' or '.join(names)} changes {key}, so hindsight would give "
                "compute_reward other goals than it is written for. Give the wrapper a "
                "compute_reward that converts them back, or leave it out: Tenon flattens and "
                "normalizes observations itself."
            )
    return result


def _goals_in(result: Any) -> dict[str, Any]:
    observation = result[0] if isinstance(result, tuple | list) and result else result
    if not isinstance(observation, Mapping):
        return {}
    return {key: observation[key] for key in _TOLERANCES if key in observation}


def _differ(inner: Any, outer: Any, tolerance: float) -> bool:
    if isinstance(inner, Mapping) or isinstance(outer, Mapping):
        if not (isinstance(inner, Mapping) and isinstance(outer, Mapping)):
            return True
        return inner.keys() != outer.keys() or any(
            _differ(inner[key], outer[key], tolerance) for key in inner
        )
    if isinstance(inner, tuple) and isinstance(outer, tuple) and len(inner) == len(outer):
        return any(_differ(*pair, tolerance) for pair in zip(inner, outer, strict=True))
    if isinstance(inner, tuple) or np.shape(inner) != np.shape(outer):
        return True
    size, gap = (
        np.linalg.norm(x) for x in (np.multiply(inner, 1.0), np.subtract(inner, outer, dtype=float))
    )
    return bool(size and gap > tolerance * size)
