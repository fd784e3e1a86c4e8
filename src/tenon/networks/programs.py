"""Keeping JAX's compiled programs within what a process may hold.

Each kernel takes a few of the memory mappings that Linux allows, and XLA crashes when there are
none left. About a hundred agents of different shapes are enough for that.
"""

import gc
from pathlib import Path

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_LARGEST_SHARE = 0.75


def make_room_for_programs() -> None:
    """Drops all compiled programs near the limit. Those still in use are compiled again."""
    try:
        used, limit = _MAPPINGS.read_bytes().count(b"\n"), int(_LIMIT.read_text())
    except OSError:  # Not Linux.
        return
    if used > _LARGEST_SHARE * limit:
        jax.clear_caches()
        gc.collect()
