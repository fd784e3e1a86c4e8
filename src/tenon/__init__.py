"""Deep reinforcement learning in which every algorithm fits every space.

The names in `__all__`, and those of `tenon.extend`, are the whole public interface.
"""

import gc
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tenon.errors import TenonError, TenonWarning
from tenon.settings.budget import Budget
from tenon.settings.imitation import BC, GAIL
from tenon.settings.off_policy import DQN, SAC, TD3
from tenon.settings.offline import IQL
from tenon.settings.on_policy import A2C, APG, PPO, TRPO
from tenon.settings.players import RandomPlayer, SelfPlay
from tenon.settings.schedules import Linear

if TYPE_CHECKING:
    from tenon.agent import Agent, Demonstrations, Evaluation, Spaces, load
    from tenon.commands import plot, study, tune
    from tenon.comparison.comparison import Comparison, compare
    from tenon.dynamics.model import DynamicsModel
    from tenon.envs.fmus.environment import FMU
    from tenon.studies.results import Results

__all__ = [
    "A2C",
    "APG",
    "BC",
    "DQN",
    "FMU",
    "GAIL",
    "IQL",
    "PPO",
    "SAC",
    "TD3",
    "TRPO",
    "Agent",
    "Budget",
    "Comparison",
    "Demonstrations",
    "DynamicsModel",
    "Evaluation",
    "Linear",
    "RandomPlayer",
    "Results",
    "SelfPlay",
    "Spaces",
    "TenonError",
    "TenonWarning",
    "compare",
    "load",
    "plot",
    "study",
    "tune",
]


def _imported(name: str) -> ModuleType:
    """Imports a module without collecting garbage, which would take a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if was_enabled:
            gc.enable()


_HOMES = {
    **dict.fromkeys(("Agent", "Demonstrations", "Evaluation", "Spaces", "load"), "tenon.agent"),
    **dict.fromkeys(("Comparison", "compare"), "tenon.comparison.comparison"),
    **dict.fromkeys(("plot", "study", "tune"), "tenon.commands"),
    "DynamicsModel": "tenon.dynamics.model",
    "FMU": "tenon.envs.fmus.environment",
    "Results": "tenon.studies.results",
}


def __getattr__(name: str) -> Any:
    # Most of these import JAX, which takes a second. Lazy loading keeps `tenon --help` fast.
    if name in _HOMES:
        return getattr(_imported(_HOMES[name]), name)
    if name == "extend":
        return _imported("tenon.extend")
    raise AttributeError(f"module 'tenon' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
