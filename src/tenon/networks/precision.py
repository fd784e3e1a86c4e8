"""Tenon computes in 32 bits, also where a simulator needs JAX's 64-bit mode."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")


def in_32_bits(function: Callable[P, T]) -> Callable[P, T]:
    """For what makes or trains networks. Environments and callbacks must stay outside it."""

    @wraps(function)
    def narrow(*arguments: P.args, **options: P.kwargs) -> T:
        with jax.enable_x64(False):
            return function(*arguments, **options)

    return narrow
