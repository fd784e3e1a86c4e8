"""The algorithms' settings, as plain data."""

from typing import Any

from tenon.errors import TenonError, brief, nearest
from tenon.settings.algorithm import PolicySettings
from tenon.settings.declaring import ALGORITHMS, Settings
from tenon.settings.imitation import core
from tenon.settings.players import RandomPlayer, SelfPlay

__all__ = [
    "ALGORITHMS",
    "PolicySettings",
    "RandomPlayer",
    "SelfPlay",
    "Settings",
    "algorithm_named",
    "core",
]

_BASELINES_NAMES = {"ppo2": "ppo", "trpo_mpi": "trpo", "deepq": "dqn"}


def algorithm_named(name: Any) -> type[Settings]:
    key = str(name).lower()
    key = _BASELINES_NAMES.get(key, key)
    if key not in ALGORITHMS:
        raise TenonError(
            f"There is no algorithm {brief(name)}.{nearest(name, ALGORITHMS)} "
            f"The algorithms are: {', '.join(ALGORITHMS)}."
        )
    return ALGORITHMS[key]
