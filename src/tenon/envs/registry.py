"""Finds an environment by name: a registered id, or `file.py:Name`."""

import importlib
import os
import pkgutil
import re
import sys
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tenon.envs import atari, code
from tenon.envs.adapters.registered import old_gym_specs
from tenon.envs.fmus.named import NamedFMU, names_an_fmu
from tenon.errors import TenonError, brief, missing_extra, nearest

_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}

# For each family of ids, the module that registers it and the extra that installs it. A bare id can
# import only these modules.
_FAMILIES = {
    r"(atari|butterfly|classic|sisl)/.*": ("pettingzoo", "pettingzoo"),
    r"mpe/.*": ("mpe2", "pettingzoo"),
    r"tenon/Market.*": ("tenon.tasks.market", "pettingzoo"),
    r"tenon/(Building|Inventory|Reactor).*": ("tenon.tasks", None),
    r"ALE/.*|\w+NoFrameskip-v\d+": ("ale_py", "atari"),
    r"(MiniGrid|BabyAI)-.*": ("minigrid", "minigrid"),
    r"gymnax/.*": ("gymnax", None),
    r"brax/.*": ("brax.envs", None),
    r"playground/.*": ("mujoco_playground", None),
}


@dataclass(frozen=True)
class _PureSpec:
    """A registry entry for a JAX environment, which Gymnasium and PettingZoo can't create."""

    id: str
    entry_point: str
    arguments: tuple[str, ...] = ()
    version = 0

    def make(self, **kwargs: Any) -> Any:
        return pkgutil.resolve_name(self.entry_point)(*self.arguments, **kwargs)


# For each family of ids: the module that lists the names, the list's name, and the factory.
_PURE_LIBRARIES = {
    "gymnax": ("gymnax", "registered_envs", "gymnax:make"),
    "brax": ("brax.envs", "_envs", "tenon.envs.jax_envs.brax:from_brax"),
    "playground": (
        "mujoco_playground._src.registry",
        "ALL_ENVS",
        "tenon.envs.jax_envs.brax:from_playground",
    ),
}

_BUNDLED = [
    _PureSpec("tenon/JaxCartPole-v0", "tenon.tasks.pure:CartPole"),
    _PureSpec("tenon/JaxPendulum-v0", "tenon.tasks.pure:Pendulum"),
]


@dataclass(frozen=True)
class Registered:
    """An entry of Gymnasium's or another library's registry, or a bundled environment's."""

    spec: Any

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def is_listed(self) -> bool:
        return _usable().get(self.id) == self.spec

    def as_saved(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Returns the arguments that recreate an environment from a checkpoint's `kwargs`."""
        return atari.as_saved(self.spec, kwargs)

    def make(self, **kwargs: Any) -> Any:
        try:
            if not isinstance(self.spec, EnvSpec):
                return self.spec.make(**kwargs)
            if preprocessing := atari.preprocessing(self.spec, kwargs):
                return atari.Atari(self.spec.kwargs["game"], preprocessing)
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
    """Resolves a name to a registry entry, a model, an FMU, or what a file or module defines."""
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(given, str):
        return Registered(given) if isinstance(given, EnvSpec) else given
    if given.startswith("<"):
        raise TenonError(
            f"The environment is {brief(given)}, which only code can make. Write a function that "
            "makes it, and name that as FILE.py:name."
        )
    if names_a_model(given):
        from tenon.envs.jax_envs.fitted import model_in

        return model_in(given)
    if names_an_fmu(given):
        return NamedFMU(given)
    # Split at the last colon, since a Windows path contains one too.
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


def names_a_model(name: Any) -> bool:
    return isinstance(name, str) and name.lower().endswith(".tenon")


def registered(env_id: str) -> Registered:
    """Looks up an id. It imports only modules in `_FAMILIES`, never one that the id names."""
    for pattern, (module, extra) in _FAMILIES.items():
        if re.fullmatch(pattern, env_id) and env_id not in _usable():
            try:
                importlib.import_module(module)
            except ImportError as error:
                if extra is None:
                    raise TenonError(f"{env_id} needs {module}: {error}. Install it.") from error
                raise missing_extra(env_id, extra) from error
    usable = _usable()
    # PettingZoo's module names end in `_v1` and so on, and it accepts that form for ids too.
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
    """Returns all usable entries by id. A game's Parallel form is preferred to its AEC form."""
    zoo = sys.modules.get("pettingzoo")
    games = getattr(zoo, "aec_registry", {}) | getattr(zoo, "parallel_registry", {})
    pure = _BUNDLED + [
        _PureSpec(f"{family}/{name}", maker, (name,))
        for family, (module, names, maker) in _PURE_LIBRARIES.items()
        for name in getattr(sys.modules.get(module), names, ())
    ]
    others = games | {spec.id: spec for spec in [*_only_in_old_gym(), *pure]}
    return others | {key: spec for key, spec in gymnasium.registry.items() if not _is_retired(spec)}


def _only_in_old_gym() -> list[Any]:
    """Returns the old Gym's entries, except built-in ones that Gymnasium has in any version."""
    specs = old_gym_specs()
    names = set(map(_unversioned, gymnasium.registry)) if specs else ()
    return [
        spec
        for spec in specs
        if not (str(spec.entry_point).startswith("gym.envs.") and _unversioned(spec.id) in names)
    ]


def _is_retired(spec: EnvSpec) -> bool:
    """Returns whether the entry point only raises, as Gymnasium's does for Humanoid-v2."""
    return getattr(spec.entry_point, "__module__", None) == "gymnasium.envs"
