"""Runs a file or imports a module that the user names. Names in checkpoints never get here."""

import importlib
import importlib.util
import sys
import threading
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from tenon.envs.faults import blaming
from tenon.errors import TenonError, nearest

FILES_RUN: ContextVar[dict[str, ModuleType]] = ContextVar("files_run")
"""The files run so far. Threads that share this dictionary run each once and share classes."""
GIVEN = "python"
"""The module under which a study that is run from Python keeps its script's objects."""
_LOCK = threading.RLock()


def module_at(place: str) -> ModuleType:
    if not _is_file(place):
        return _import(place)
    with _LOCK:
        if (path := anchored(place)) not in (files := FILES_RUN.get({})):
            files[path] = _run_file(Path(place))
        return files[path]


def defined_as(text: str) -> Any:
    """Returns the object that `FILE.py:name` or `module:name` names."""
    place, _, name = text.rpartition(":")
    if not hasattr(module := module_at(place), name):
        raise undefined(module, place, name, [])
    return getattr(module, name)


def anchored(place: str) -> str:
    """Returns a file's absolute path, or a module's name unchanged."""
    return str(Path(place).expanduser().resolve()) if _is_file(place) else place


def _is_file(place: str) -> bool:
    return place.lower().endswith(".py")


def undefined(module: ModuleType, place: str, name: str, others: list[str]) -> TenonError:
    defined = [each for each in vars(module) if not each.startswith("_")]
    return TenonError(f"{place} defines no {name!r}.{nearest(name, defined + others)}")


def _import(module: str) -> ModuleType:
    if module == GIVEN:
        if GIVEN not in sys.modules:
            raise TenonError(
                f"The code named {GIVEN}:NAME came from the script that began this study. Run that "
                "again, or name the code here as FILE.py:NAME."
            )
        return sys.modules[GIVEN]
    if Path(f"{module}.py").is_file() and not importlib.util.find_spec(module.partition(".")[0]):
        raise TenonError(f"{module} is not installed. To run the file, write {module}.py:Name.")
    with blaming(f"Importing {module}"):
        return importlib.import_module(module)


def _run_file(path: Path) -> ModuleType:
    if not path.expanduser().is_file():
        beside = [str(each) for each in path.parent.glob("*.py")]
        raise TenonError(f"There is no file {path}.{nearest(path, beside)}")
    path = path.expanduser().resolve()
    # The module is named after its path, so that a file called random.py shadows nothing.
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
