"""The algorithms' settings, as plain data."""

from collections.abc import Mapping
from typing import Any

from tenon.errors import TenonError, brief, nearest
from tenon.settings.algorithm import Algorithm
from tenon.settings.ppo import PPO
from tenon.settings.schedules import Linear

__all__ = ["ALGORITHMS", "PPO", "Algorithm", "Linear", "algorithm_named"]

ALGORITHMS: Mapping[str, type[Algorithm]] = {kind.name: kind for kind in (PPO,)}

_BASELINES_NAMES = {"ppo2": "ppo"}


def algorithm_named(name: Any) -> type[Algorithm]:
    key = str(name).lower()
    key = _BASELINES_NAMES.get(key, key)
    if key not in ALGORITHMS:
        raise TenonError(
            f"There is no algorithm {brief(name)}.{nearest(name, ALGORITHMS)} "
            f"The algorithms are: {', '.join(ALGORITHMS)}."
        )
    return ALGORITHMS[key]
