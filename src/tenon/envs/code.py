"""Runs a file or imports a module that the user names. Names in checkpoints never get here."""

import importlib
import importlib.util
import sys
import threading
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from tenon.envs.faults import blaming
from tenon.errors import TenonError, nearest

FILES_RUN: ContextVar[dict[str, ModuleType]] = ContextVar("files_run")
"""The files run so far. Threads that share this dictionary run each once and share classes."""
_LOCK = threading.RLock()


def module_at(place: str) -> ModuleType:
    if not _is_file(place):
        return _import(place)
    with _LOCK:
        if (path := anchored(place)) not in (files := FILES_RUN.get({})):
            files[path] = _run_file(Path(place))
        return files[path]


def anchored(place: str) -> str:
    """Returns a file's absolute path, or a module's name unchanged."""
    return str(Path(place).expanduser().resolve()) if _is_file(place) else place


def _is_file(place: str) -> bool:
    return place.lower().endswith(".py")


def undefined(module: ModuleType, place: str, name: str, others: list[str]) -> TenonError:
    defined = [each for each in vars(module) if not each.startswith("_")]
    return TenonError(f"{place} defines no {name!r}.{nearest(name, defined + others)}")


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
