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
    from tenon.comparison.comparison import Comparison, compare
    from tenon.dynamics.model import DynamicsModel

__all__ = [
    "A2C",
    "APG",
    "BC",
    "DQN",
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
    "SelfPlay",
    "Spaces",
    "TenonError",
    "TenonWarning",
    "compare",
    "load",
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


def __getattr__(name: str) -> Any:
    # These names import JAX, which takes a second. Lazy loading keeps `tenon --help` fast.
    if name in ("Comparison", "compare"):
        return getattr(_imported("tenon.comparison.comparison"), name)
    if name == "DynamicsModel":
        return _imported("tenon.dynamics.model").DynamicsModel
    if name in __all__:
        return getattr(_imported("tenon.agent"), name)
    if name == "extend":
        return _imported("tenon.extend")
    raise AttributeError(f"module 'tenon' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
