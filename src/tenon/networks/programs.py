"""Compiling Tenon's large programs, and keeping them within what a process may hold."""

import gc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_LARGEST_SHARE = 0.75

# On a CPU each kernel takes some 15 ms to compile, and this pass splits every sum into several.
program: Callable[..., Any] = partial(
    jax.jit, compiler_options={"xla_disable_hlo_passes": "tree_reduction_rewriter"}
)
"""`jax.jit`, for a function that is called from Python. Another program calls its `__wrapped__`."""


def make_room_for_programs() -> None:
    """Drops all compiled programs near the limit. Those still in use are compiled again.

    Each kernel takes a few of the memory mappings that Linux allows, and XLA crashes when there are
    none left. About a hundred agents of different shapes are enough for that.
    """
    try:
        used, limit = _MAPPINGS.read_bytes().count(b"\n"), int(_LIMIT.read_text())
    except OSError:  # Not Linux.
        return
    if used > _LARGEST_SHARE * limit:
        jax.clear_caches()
        gc.collect()
