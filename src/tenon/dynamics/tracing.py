"""Lets a function that was written for NumPy run on JAX's traced arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from numpy.lib.mixins import NDArrayOperatorsMixin


class Traced(NDArrayOperatorsMixin):
    """An array that hands each call of a NumPy function to JAX's function of that name."""

    def __init__(self, array: Array, words: Sequence[str] = ()) -> None:
        self.array, self.words = array, [word.casefold() for word in words]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        function = getattr(jnp, ufunc.__name__)
        function = function if method == "__call__" else getattr(function, method)
        codes = (self.words.index(x.casefold()) if isinstance(x, str) else x for x in inputs)
        # `x += y` asks for its result in x, and Python then binds x to what is returned.
        options.pop("out", None)
        return _called(function, *codes, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _called(getattr(jnp, function.__name__), *args, **kwargs)

    def __getitem__(self, index: Any) -> Any:
        return _called(self.array.__getitem__, index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.array, name)
        return (lambda *x, **y: _called(found, *x, **y)) if callable(found) else _wrapped(found)

    def __iter__(self) -> Iterator[Any]:
        # Otherwise Python would index it until an IndexError, which JAX never raises.
        return map(_wrapped, self.array)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A traced array has no values yet.")

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        return bool(self.array)


def unwrapped(value: Any) -> Any:
    return jax.tree.map(lambda x: x.array if isinstance(x, Traced) else x, value)


def _wrapped(value: Any) -> Any:
    return jax.tree.map(lambda x: Traced(x) if isinstance(x, Array) else x, value)


def _called(function: Any, *arguments: Any, **options: Any) -> Any:
    with jax.numpy_rank_promotion("allow"):
        return _wrapped(function(*unwrapped(arguments), **unwrapped(options)))
