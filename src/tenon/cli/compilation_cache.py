"""Removes damaged entries from JAX's compilation cache, so that JAX writes them again.

JAX writes an entry in place, and then a companion file with the time of its last use. It never
replaces an entry that a kill or a full disk has truncated, and warns at each read. In a cache of
bounded size, one entry without its companion makes every later write fail.
"""

import os
import time
import zlib
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from filelock import FileLock

_ENTRIES = f"*-{'[0-9a-f]' * 64}-cache"
_JAX_LOCK = ".lockfile"
_CHECKED = ".checked"
"""An empty marker file. Entries older than its modification time have been checked."""
_ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"
_SECONDS_TO_WAIT = 1.0


def remove_damaged_entries(folder: Path, is_bounded: bool) -> None:
    """Removes damaged entries. It reads only new entries, so a large cache costs little."""
    # A cache that is busy or read-only is no reason to stop a command. Timeout is an OSError.
    with suppress(OSError):
        if any(folder.glob(_ENTRIES)):
            with FileLock(folder / _JAX_LOCK, timeout=_SECONDS_TO_WAIT):
                _remove(folder, is_bounded)


def _remove(folder: Path, is_bounded: bool) -> None:
    mark, now = folder / _CHECKED, time.time_ns()
    checked = newest = mark.stat().st_mtime_ns if mark.exists() else 0
    for entry in list(folder.glob(_ENTRIES)):
        companion = entry.with_name(entry.name.removesuffix("cache") + "atime")
        written = entry.stat().st_mtime_ns
        is_alone = is_bounded and not companion.exists()
        if is_alone or (written >= checked and not _is_whole(entry.read_bytes())):
            entry.unlink()
            companion.unlink(missing_ok=True)
        newest = max(newest, written)
    mark.touch()
    os.utime(mark, ns=(now, min(newest, now)))


def _is_whole(entry: bytes) -> bool:
    """Says whether an entry can be decompressed, with the libraries that JAX would use."""
    is_zstandard = entry.startswith(_ZSTANDARD_MAGIC)
    for name in ("compression.zstd", "zstandard") if is_zstandard else ():
        with suppress(ImportError):
            library = import_module(name)
            try:
                return bool(library.decompress(entry))
            except library.ZstdError:
                return False
    try:
        # Without those libraries, JAX never asks for an entry that needs them.
        return is_zstandard or bool(zlib.decompress(entry))
    except zlib.error:
        return False
