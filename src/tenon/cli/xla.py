"""Configures JAX through environment variables, which a study's processes inherit."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from tenon.cli.compilation_cache import remove_damaged_entries
from tenon.cli.parser import UsageError
from tenon.errors import warn

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_SIZE = "JAX_COMPILATION_CACHE_MAX_SIZE"
_MOST_BYTES = 2**29
_DETERMINISM = "--xla_gpu_deterministic_ops=true"


def keep_compiled_programs() -> None:
    """Enables JAX's compilation cache and removes damaged entries, unless caching is off."""
    if os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "false"):
        return
    if _FOLDER not in os.environ:
        _use_the_users_cache_folder()
    if folder := os.environ.get(_FOLDER):
        remove_damaged_entries(Path(folder), is_bounded=os.environ.get(_SIZE, "-1") != "-1")


def _use_the_users_cache_folder() -> None:
    folder = platformdirs.user_cache_path("tenon", appauthor=False) / "compiled"
    try:
        _make_private(folder)
    except OSError as error:
        warn(
            f"Compiled programs can't be kept in {folder}: {error}. Each start compiles them anew. "
            f"Set {_FOLDER} to a folder of your own, or JAX_ENABLE_COMPILATION_CACHE=false."
        )
        return
    os.environ[_FOLDER] = str(folder)
    os.environ.setdefault(_SIZE, str(_MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _make_private(folder: Path) -> None:
    """Makes the folder for this user alone, since whoever can write to it can run code."""
    for each in (folder.parent, folder):
        each.mkdir(0o700, parents=True, exist_ok=True)
        if hasattr(os, "getuid") and each.stat().st_uid != os.getuid():
            raise PermissionError(f"{each} is another user's")
        each.chmod(0o700)


def remedy_for(warning: str) -> str:
    """Returns what to add to a warning of JAX's about its cache, such as that it is read-only."""
    is_of_the_cache = "persistent compilation cache" in warning and _FOLDER in os.environ
    return f" If this recurs, delete {os.environ[_FOLDER]}." if is_of_the_cache else ""


def make_reproducible_if_asked(options: Mapping[str, Any]) -> None:
    """Makes XLA deterministic for `--reproducible`. Call it before JAX computes anything."""
    if not options.get("reproducible"):
        return
    if "ray" in options:
        raise UsageError(
            "--reproducible doesn't reach a cluster's nodes. Leave it out, and start Ray there "
            f"with XLA_FLAGS={_DETERMINISM}."
        )
    flags = os.environ.get("XLA_FLAGS", "").split()
    os.environ["XLA_FLAGS"] = " ".join(dict.fromkeys([*flags, _DETERMINISM]))
