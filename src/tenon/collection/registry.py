"""Finding an environment from text: a registered id, or `file.py:Name`."""

import importlib
import re
import sys
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tenon.collection import code
from tenon.errors import TenonError, brief, missing_extra, nearest

_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}

# The module that registers each family of ids. These are all that an id alone can import.
_FAMILIES = {
    **dict.fromkeys(("atari", "butterfly", "classic", "sisl"), "pettingzoo"),
    "mpe": "mpe2",
    "tenon": "tenon.tasks",
}


@dataclass(frozen=True)
class Registered:
    """An entry of Gymnasium's registry or PettingZoo's."""

    spec: Any

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def is_listed(self) -> bool:
        return _usable().get(self.id) is self.spec

    def make(self, **kwargs: Any) -> Any:
        try:
            if not isinstance(self.spec, EnvSpec):
                return self.spec.make(**kwargs)
            # Tenon checks every step itself, and accepts things that Gymnasium's checker doesn't.
            return gymnasium.make(self.spec, **{"disable_env_checker": True, **kwargs})
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            entry_point = str(self.spec.entry_point)
            for package, extra in _EXTRAS.items():
                if entry_point.startswith(package):
                    raise missing_extra(self.id, extra) from error
            if entry_point.startswith("pettingzoo."):
                raise TenonError(
                    f'{self.id} needs more ({error}). Run: pip install "pettingzoo'
                    f'[{self.spec.namespace}]"'
                ) from error
            raise


def find(given: Any) -> Any:
    """What text names: a registry's entry, or whatever a file or module defines under a name."""
    if not isinstance(given, str):
        return Registered(given) if isinstance(given, EnvSpec) else given
    # The last colon, since a Windows path has one of its own.
    place, _, name = given.rpartition(":")
    if given.lower().endswith(".py"):
        raise TenonError(f"Name the environment's class or function too: {given}:Name.")
    if not place:
        return registered(name)
    module = code.module_at(place)
    if hasattr(module, name):
        return getattr(module, name)
    if name in gymnasium.registry or name in _usable():
        return registered(name)
    raise code.undefined(module, place, name, list(_usable()))


def registered(env_id: str) -> Registered:
    """Looks an id up without importing anything that the id names."""
    if (module := _FAMILIES.get(env_id.rpartition("/")[0])) and env_id not in _usable():
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise missing_extra(env_id, "pettingzoo") from error
    usable = _usable()
    # PettingZoo's modules are spelt with an underscore, and it accepts its ids so too.
    for spelling in (env_id, re.sub(r"_v(\d+)$", r"-v\1", env_id)):
        if spelling in usable:
            return Registered(usable[spelling])
    versions = [spec for spec in usable.values() if _unversioned(spec.id) == _unversioned(env_id)]
    if versions:
        latest = max(versions, key=lambda spec: spec.version or 0).id
        raise TenonError(f"There is no usable environment {brief(env_id)}. Use {latest}.")
    raise TenonError(
        f"No environment is registered as {brief(env_id)}.{nearest(env_id, usable)} "
        "For one of your own, write file.py:Name, or module:ID if importing a module registers it."
    )


def _unversioned(env_id: str) -> str:
    return re.sub(r"[-_]v\d+$", "", env_id)


def _usable() -> dict[str, Any]:
    """Of a game that is registered both ways, this has the Parallel form."""
    zoo = sys.modules.get("pettingzoo")
    games = getattr(zoo, "aec_registry", {}) | getattr(zoo, "parallel_registry", {})
    return games | {key: spec for key, spec in gymnasium.registry.items() if not _is_retired(spec)}


def _is_retired(spec: EnvSpec) -> bool:
    """Gymnasium keeps ids such as Humanoid-v2 registered, with an entry point that only raises."""
    return getattr(spec.entry_point, "__module__", None) == "gymnasium.envs"
