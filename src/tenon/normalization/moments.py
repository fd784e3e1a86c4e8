"""A running mean and variance that stay accurate in float32.

After 2**24 samples a float32 count stops growing, and a mean stops moving long before that. So each
quantity is stored as the sum of two floats, where the second holds the first's rounding error.
"""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn.layers import on_device


def _add(pair: Array, term: Array) -> Array:
    """Adds to a pair `[2, ...]`, keeping the rounding error (Knuth's two-sum)."""
    rounded = pair[0] + term
    absorbed = rounded - pair[0]
    error = (pair[0] - (rounded - absorbed)) + (term - absorbed) + pair[1]
    high = rounded + error
    return jnp.stack([high, error - (high - rounded)])


def pooled_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (0, *(axis + 1 for axis, length in enumerate(shape) if length == 1))


class Moments(eqx.Module):
    count: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(*(on_device(np.zeros((2, *each))) for each in ((), shape, shape)))

    @property
    def spread(self) -> Array:
        return jnp.sqrt(jnp.maximum(self.variance[0], 0))

    @property
    def axes(self) -> tuple[int, ...]:
        """The batch axes to average over: the rows, and any where the moments have length 1."""
        return pooled_axes(self.mean.shape[1:])

    def as_of(self, most: int) -> Self:
        """Returns the same moments with their sample count capped at `most`."""
        count = on_device(np.array([min(np.asarray(self.count)[0], most), 0]))
        return type(self)(count, self.mean, self.variance)

    def fold(self, batch: Array, valid: Array) -> Self:
        """Adds the valid rows of `batch` (Chan et al., 1979)."""
        shape, axes = self.mean.shape[1:], self.axes
        keep = valid.reshape(-1, *(1,) * len(shape))
        rows = valid.sum().astype(jnp.float32)

        def average(values: Array) -> Array:
            return jnp.where(keep, values, 0).mean(axes).reshape(shape) * (
                len(batch) / jnp.maximum(rows, 1)
            )

        # Subtracting one sample keeps values near 1e6 precise, and gives a constant zero variance.
        batch = batch.astype(jnp.float32)
        origin = batch[jnp.argmax(valid)][tuple(slice(length) for length in shape)]
        offset = average(batch - origin[None])
        variance = average((batch - origin[None] - offset[None]) ** 2)

        count = _add(self.count, rows)
        weight = rows / jnp.maximum(count[0], 1)
        earlier = self.count[0] / jnp.maximum(count[0], 1)
        coarse, fine = origin - self.mean[0], offset - self.mean[1]
        shift = coarse + fine
        growth = weight * (variance - self.variance[0] + earlier * shift * shift)
        mean = _add(_add(self.mean, weight * coarse), weight * fine)
        return type(self)(count, mean, _add(self.variance, growth))
