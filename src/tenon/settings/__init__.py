"""The algorithms' settings, as plain data."""

from collections.abc import Mapping
from typing import Any

from tenon.errors import TenonError, brief, nearest
from tenon.settings.algorithm import PolicySettings
from tenon.settings.declaring import Settings
from tenon.settings.imitation import BC, GAIL, LEARNER_KINDS, core
from tenon.settings.off_policy import DQN, SAC
from tenon.settings.on_policy import PPO, TRPO
from tenon.settings.players import RandomPlayer, SelfPlay
from tenon.settings.schedules import Linear

__all__ = [
    "ALGORITHMS",
    "BC",
    "DQN",
    "GAIL",
    "PPO",
    "SAC",
    "TRPO",
    "Linear",
    "PolicySettings",
    "RandomPlayer",
    "SelfPlay",
    "Settings",
    "algorithm_named",
    "core",
]

ALGORITHMS: Mapping[str, type[Settings]] = {**LEARNER_KINDS, GAIL.name: GAIL, BC.name: BC}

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
