"""Supports Safety-Gymnasium's `step`, which returns six values with a cost as the third."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np

COST_KEY = "cost"
# Gymnasium's own wrappers that pass a step's result on without unpacking it.
_PASSING = {"Wrapper", "ActionWrapper", "OrderEnforcing"}


def with_cost_in_info(result: Any) -> Any:
    """Moves the cost of a six-value step result into `info`. Other results are unchanged."""
    if not (isinstance(result, tuple | list) and len(result) == 6):
        return result
    observation, reward, cost, *flags, info = result
    are_flags = all(np.asarray(flag).dtype == bool for flag in flags)
    if not (are_flags and isinstance(info, Mapping)):
        return result
    return observation, reward, *flags, {**info, COST_KEY: cost}


def pass_costs_through_wrappers(env: Any) -> None:
    """Patches inner layers so that Gymnasium's wrappers, such as TimeLimit, get five values."""
    while isinstance(env, gymnasium.Wrapper):
        module, kind = type(env).step.__module__, type(env).step.__qualname__.partition(".")[0]
        env = env.env
        if module.startswith("gymnasium.") and kind not in _PASSING and "step" not in vars(env):
            env.step = partial(_first_step, env, env.step)


def _first_step(env: Any, step: Callable[[Any], Any], action: Any) -> Any:
    """Wraps `step` to move the cost into `info`. Removes itself after a step with no cost."""
    result = step(action)
    is_in_place = getattr(vars(env).get("step"), "func", None) is _first_step
    if (five := with_cost_in_info(result)) is result and is_in_place:
        del env.step
    return five
