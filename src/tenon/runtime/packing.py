"""Calls a small compiled function with its arguments packed into one array.

Each array that is passed to a compiled function costs a microsecond or more, and one from NumPy
about four. For a small network, that is most of the call.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from tenon.runtime.devices import default_device

_MOST_ELEMENTS = 4096
"""Copying a larger array takes longer than passing it by itself."""
# float32 holds each of these exactly, but for float64, which JAX would round in the same way.
_PACKED_DTYPES = frozenset(map(np.dtype, ["?", "u1", "i1", "u2", "i2", "f4", "f8"]))

_Form = tuple[tuple[int, ...], np.dtype[Any]] | None
"""The shape and dtype of a packed array, or None for an array that is passed by itself."""


class PackedCall:
    """`function(weights, *inputs)` on one device, for weights that stay the same between calls."""

    def __init__(self, function: Callable[..., Array], weights: Any, device: Any) -> None:
        arrays, structure = jax.tree.flatten(weights)
        is_alone = len({device, default_device(), *arrays[-1].devices()}) == 1
        # A computation runs where its arrays have been put.
        arrays = arrays if is_alone else jax.device_put(arrays, device)
        packs = is_alone and device.platform == "cpu"
        forms = _forms(arrays) if packs else (None,) * len(arrays)
        packed, self.apart = _divided(arrays, forms)
        self._vector = np.concatenate([(), *map(np.asarray, packed)], None, dtype=np.float32)
        self._program = _program_for(function, structure, forms)

    def __call__(self, *inputs: Any) -> np.ndarray:
        arrays, structure = jax.tree_util.tree_flatten(inputs)
        packed, apart = _divided(arrays, forms := _forms(arrays))
        vector = np.concatenate([self._vector, *packed], None, dtype=np.float32)
        return np.asarray(self._program(structure, forms)(vector, *self.apart, *apart))


def _forms(arrays: Sequence[Any]) -> tuple[_Form, ...]:
    return tuple(
        [
            (x.shape, x.dtype) if x.size <= _MOST_ELEMENTS and x.dtype in _PACKED_DTYPES else None
            for x in arrays
        ]
    )


def _divided(arrays: Sequence[Any], forms: Sequence[_Form]) -> tuple[Sequence[Any], Sequence[Any]]:
    """Returns the arrays to pack, and the others."""
    if all(forms):
        return arrays, ()
    pairs = list(zip(arrays, forms, strict=True))
    return [x for x, form in pairs if form], [x for x, form in pairs if not form]


@functools.lru_cache(maxsize=64)
def _program_for(
    function: Callable[..., Array], weights: Any, weight_forms: tuple[_Form, ...]
) -> Callable[..., Callable[..., Array]]:
    """Returns a function from the inputs' structure and forms to the compiled program."""

    @functools.cache
    def program(inputs: Any, input_forms: tuple[_Form, ...]) -> Callable[..., Array]:
        def unpacking(vector: Array, *apart: Array) -> Array:
            arrays = list(_unpacked(vector, iter(apart), weight_forms + input_forms))
            count = len(weight_forms)
            return function(weights.unflatten(arrays[:count]), *inputs.unflatten(arrays[count:]))

        return jax.jit(unpacking)

    return program


def _unpacked(vector: Array, apart: Iterator[Array], forms: Sequence[_Form]) -> Iterator[Array]:
    end = 0
    for form in forms:
        if form is None:
            yield next(apart)
            continue
        shape, dtype = form
        start, end = end, end + math.prod(shape)
        yield vector[start:end].reshape(shape).astype(jax.dtypes.canonicalize_dtype(dtype))
