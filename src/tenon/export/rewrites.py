"""Rewrites the JAX primitives that ONNX lacks in terms of those that it has."""

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _integer_power(x: Array, y: int) -> Array:
    product = reduce(lax.mul, [x] * abs(y), jnp.ones((), x.dtype))
    return product if y >= 0 else 1 / product


def _split(x: Array, sizes: Any, axis: int) -> list[Array]:
    ends = itertools.pairwise([0, *itertools.accumulate(map(int, sizes))])
    return [lax.slice_in_dim(x, start, end, axis=axis) for start, end in ends]


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: Any) -> Array:
    axes = tuple(range(x.ndim))
    return lax.gather(x, jnp.stack(starts), lax.GatherDimensionNumbers(axes, (), axes), slice_sizes)


def _pooled(combine: Any, neutral: float, x: Array, **window: Any) -> Array:
    gaps = [
        (*pair, n - 1) for pair, n in zip(window["padding"], window["base_dilation"], strict=True)
    ]
    x = lax.pad(x, np.array(neutral, x.dtype), gaps)
    sizes, dilation = np.array(window["window_dimensions"]), np.array(window["window_dilation"])
    room = x.shape - (sizes - 1) * dilation
    corners = (dilation * corner for corner in np.ndindex(*sizes))
    shifted = (lax.slice(x, [*at], [*(at + room)], window["window_strides"]) for at in corners)
    return reduce(combine, shifted)


REWRITES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("copy", "stop_gradient", "device_put"), lambda *x, **_: x),
    "optimization_barrier": lambda *x: list(x),
    "ne": lambda x, y: ~lax.eq(x, y),
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "square": lambda x: x * x,
    "integer_pow": _integer_power,
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "log1p": lambda x, **_: jnp.log(1 + x),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "reduce_and": lambda x, axes, **_: x.astype(jnp.float32).min(axes) > 0,
    "reduce_or": lambda x, axes, **_: x.astype(jnp.float32).max(axes) > 0,
    "split": _split,
    "stack": lambda *x, axis: lax.concatenate([lax.expand_dims(y, [axis]) for y in x], axis),
    "dynamic_slice": _dynamic_slice,
    "reduce_window_max": partial(_pooled, lax.max, -np.inf),
    "reduce_window_sum": partial(_pooled, lax.add, 0),
}
