"""Compiles Tenon's large programs, and keeps them within the process's memory-mapping limit."""

import gc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_LARGEST_SHARE = 0.75

# On a CPU each kernel takes about 15 ms to compile, and this pass splits a sum into several
# kernels.
_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
_UNOPTIMIZED = _OPTIONS | {"xla_backend_optimization_level": 0}
# These older emitters compile four times as fast, and later releases of JAX lack them.
if jax.__version_info__ < (0, 11):
    _UNOPTIMIZED["xla_cpu_use_fusion_emitters"] = False

program: Callable[..., Any] = partial(jax.jit, compiler_options=_OPTIONS)
"""`jax.jit` for a function called from Python. Other compiled code must call its `__wrapped__`."""

unoptimized_program: Callable[..., Any] = partial(jax.jit, compiler_options=_UNOPTIMIZED)
"""Like `program`, for so little work that optimizing it would take longer than all of its calls."""


def make_room_for_programs() -> None:
    """Clears JAX's compiled programs if the process is near Linux's limit on memory mappings.

    Programs that are still in use are compiled again. Each kernel takes a few mappings, and XLA
    crashes when none are left. About a hundred agents of different shapes are enough for that.
    """
    try:
        used, limit = _MAPPINGS.read_bytes().count(b"\n"), int(_LIMIT.read_text())
    except OSError:  # Not Linux.
        return
    if used > _LARGEST_SHARE * limit:
        jax.clear_caches()
        gc.collect()
