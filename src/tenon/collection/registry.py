"""Finding an environment from text: a registered id, or `file.py:Name`."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tenon.collection.faults import blaming
from tenon.errors import TenonError, brief, nearest

_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}


def find(text: str) -> Any:
    """What `text` names: a registered spec, or whatever a file or module defines under a name."""
    # The last colon, since a Windows path has one of its own.
    place, _, name = text.rpartition(":")
    if text.lower().endswith(".py"):
        raise TenonError(f"Name the environment's class or function too: {text}:Name.")
    if not place:
        return registered(name)
    module = _run_file(Path(place)) if place.lower().endswith(".py") else _import(place)
    if hasattr(module, name):
        return getattr(module, name)
    if name in gymnasium.registry:
        return registered(name)
    defined = [each for each in vars(module) if not each.startswith("_")]
    raise TenonError(
        f"{place} defines no {name!r}.{nearest(name, [*defined, *gymnasium.registry])}"
    )


def registered(env_id: str) -> EnvSpec:
    """Looks an id up without importing anything that the id names."""
    usable = {name: spec for name, spec in gymnasium.registry.items() if not _is_retired(spec)}
    if env_id in usable:
        return usable[env_id]
    family = re.sub(r"-v\d+$", "", env_id)
    versions = [spec for spec in usable.values() if re.sub(r"-v\d+$", "", spec.id) == family]
    if versions:
        latest = max(versions, key=lambda spec: spec.version or 0).id
        raise TenonError(f"Gymnasium has no usable environment {brief(env_id)}. Use {latest}.")
    raise TenonError(
        f"No environment is registered as {brief(env_id)}.{nearest(env_id, usable)} "
        "For one of your own, write file.py:Name, or module:ID if importing a module registers it."
    )


def _is_retired(spec: EnvSpec) -> bool:
    """Gymnasium keeps ids such as Humanoid-v2 registered, with an entry point that only raises."""
    return getattr(spec.entry_point, "__module__", None) == "gymnasium.envs"


def make_registered(spec: EnvSpec, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    try:
        # Tenon checks every step itself, and accepts some things that Gymnasium's checker doesn't.
        return gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        for package, extra in _EXTRAS.items():
            if str(spec.entry_point).startswith(package):
                raise TenonError(
                    f"{spec.id} needs Tenon's {extra} extra. In Tenon's folder, run: "
                    f'pip install ".[{extra}]"'
                ) from error
        raise


def _import(module: str) -> ModuleType:
    if Path(f"{module}.py").is_file() and not importlib.util.find_spec(module.partition(".")[0]):
        raise TenonError(f"{module} is not installed. To run the file, write {module}.py:Name.")
    with blaming(f"Importing {module}"):
        return importlib.import_module(module)


def _run_file(path: Path) -> ModuleType:
    if not path.expanduser().is_file():
        beside = [str(each) for each in path.parent.glob("*.py")]
        raise TenonError(f"There is no file {path}.{nearest(path, beside)}")
    path = path.expanduser().resolve()
    # Named by its path, so that a file called random.py shadows nothing.
    name = f"<{path}>".replace(".", "_")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with blaming(f"Running {path.name}"):
        spec.loader.exec_module(module)
    return module
