"""Keeps Tenon's computations in 32 bits, even when a simulator needs JAX's 64-bit mode."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")


def in_32_bits(function: Callable[P, T]) -> Callable[P, T]:
    """Wraps a function that builds or trains networks, so that it runs in JAX's 32-bit mode.

    Environments and callbacks must run outside the wrapped function.
    """

    @wraps(function)
    def narrow(*arguments: P.args, **options: P.kwargs) -> T:
        with jax.enable_x64(False):
            return function(*arguments, **options)

    return narrow
