"""A convolution over arrays `[batch, height, width, channels]`.

On the CPU, the gradient of XLA's own convolution is about thirty times slower inside a compiled
loop than outside one. So on the CPU the convolution is written as matrix products.
"""

import itertools
import math
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from tenon.nn.layers import Dense


class Convolution(eqx.Module):
    """A convolutional layer whose square kernel is `reach` blocks of `stride` pixels wide.

    The image is padded to whole blocks, so that no pixel at an edge is dropped.
    """

    dense: Dense
    """The kernel. Its rows are ordered by block, then by pixel in the block, then by channel."""
    reach: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __init__(
        self, channels: int, filters: int, reach: int, stride: int, rng: np.random.Generator
    ) -> None:
        self.dense = Dense(channels * (reach * stride) ** 2, filters, rng)
        self.reach = reach
        self.stride = stride

    def side(self, pixels: int) -> int:
        """Returns the output's length along a side of the input that is `pixels` long."""
        return max(math.ceil(pixels / self.stride) - self.reach + 1, 1)

    def __call__(self, x: Array) -> Array:
        margins = [(0, (self.side(n) + self.reach - 1) * self.stride - n) for n in x.shape[1:3]]
        x = jnp.pad(x, ((0, 0), *margins, (0, 0)))
        # Patches store each pixel several times, which is too costly for a large image.
        on_cpu = Convolution.by_shifts if self.stride > 2 else Convolution.by_patches
        products = jax.lax.platform_dependent(self, x, cpu=on_cpu, default=Convolution.natively)
        return products + self.dense.bias[None, None, None]

    def natively(self, x: Array) -> Array:
        layouts = "NHWC", "HWIO", "NHWC"
        blocks = _blocks(x, self.stride)
        return jax.lax.conv_general_dilated(
            blocks, self._kernel(), (1, 1), "VALID", dimension_numbers=layouts
        )

    def by_shifts(self, x: Array) -> Array:
        blocks, kernel = _blocks(x, self.stride), self._kernel()
        rows = blocks.reshape(-1, blocks.shape[-1])
        terms = [
            _product(rows, kernel[corner]).reshape(*blocks.shape[:3], -1)[window]
            for corner, window in _windows(blocks, self.reach).items()
        ]
        return sum(terms[1:], terms[0])

    def by_patches(self, x: Array) -> Array:
        patches = _patches(x, self.reach, self.stride)
        products = _product(patches.reshape(-1, patches.shape[-1]), self.dense.weight)
        return products.reshape(*patches.shape[:3], -1)

    def _kernel(self) -> Array:
        return self.dense.weight.reshape(self.reach, self.reach, -1, len(self.dense.bias))


def _product(rows: Array, weight: Array) -> Array:
    """Returns `rows @ weight`, computed from the transposed weight.

    With few filters, XLA computes the weight's gradient up to three times faster this way.
    """
    return jnp.einsum("ri,oi->ro", rows, jax.lax.optimization_barrier(weight.T))


def _blocks(x: Array, stride: int) -> Array:
    """Merges each square of `stride` by `stride` pixels into one pixel with all their channels."""
    batch, down, across = len(x), x.shape[1] // stride, x.shape[2] // stride
    return (
        x.reshape(batch, down, stride, across, -1).swapaxes(2, 3).reshape(batch, down, across, -1)
    )


def _windows(blocks: Array, reach: int) -> dict[tuple[int, int], tuple[slice, ...]]:
    """Returns, for each block of the kernel, the slice of the input that it passes over."""
    rows, columns = (length - reach + 1 for length in blocks.shape[1:3])
    corners = itertools.product(range(reach), range(reach))
    return {(i, j): np.s_[:, i : i + rows, j : j + columns] for i, j in corners}


def _sliced_patches(x: Any, reach: int, stride: int, xp: Any = jnp) -> Any:
    blocks = _blocks(x, stride)
    return xp.concatenate([blocks[window] for window in _windows(blocks, reach).values()], -1)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _patches(x: Array, reach: int, stride: int) -> Array:
    """Returns the image patches that the kernel is applied to.

    A gather is the faster way to build them, and slices are the faster way to differentiate them.
    """
    # If the gather were inlined, XLA would recompute the previous layer's pixel for every patch.
    with set_xla_metadata(inlineable="false"):
        return _gathered_patches(x, reach, stride)


@partial(jax.jit, static_argnums=(1, 2))
def _gathered_patches(x: Array, reach: int, stride: int) -> Array:
    batch, height, width, channels = x.shape
    numbers = np.arange(height * width, dtype=np.int32).reshape(1, height, width, 1)
    pixels = _sliced_patches(numbers, reach, stride, np)
    chosen = height * width * jnp.arange(batch)[:, None] + pixels.reshape(1, -1)
    gathered = x.reshape(-1, channels).at[chosen.ravel()].get(mode="promise_in_bounds")
    return gathered.reshape(batch, *pixels.shape[1:3], -1)


_patches.defjvp(
    lambda reach, stride, primals, tangents: (
        _patches(primals[0], reach, stride),
        _sliced_patches(tangents[0], reach, stride),
    )
)
