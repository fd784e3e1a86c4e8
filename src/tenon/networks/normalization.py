"""The scaling of observations and rewards. It belongs to the policy, so it is saved with it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.networks.layers import on_device
from tenon.networks.moments import Moments
from tenon.settings.algorithm import PolicySettings
from tenon.spaces.leaves import Image, Leaf, Numbers, Observation
from tenon.spaces.varying import Layout, Padded, Tables, tables_in

_LINEAR_DEVIATIONS = 5.0
_SMALLEST_SPREAD = 1e-8
_LARGEST_SCALED_REWARD = 10.0


class Scaler(eqx.Module):
    @abstractmethod
    def __call__(self, batch: Array) -> Any: ...

    def fold(self, batch: Array, valid: Array) -> Self:
        return self

    def frozen(self) -> Self:
        """One that `fold` no longer changes, unless it has seen nothing yet."""
        return self


class Unscaled(Scaler):
    def __call__(self, batch: Array) -> Array:
        return batch


class ByBounds(Scaler):
    centre: Array
    radius: Array

    def __call__(self, batch: Array) -> Array:
        return (batch - self.centre[None]) / self.radius[None]


class Standardized(Scaler):
    moments: Moments

    def __call__(self, batch: Array) -> Array:
        spread = jnp.sqrt(jnp.maximum(self.moments.variance[0], 0))
        # What has been constant so far keeps its own units, should it start to move.
        scale = 1 / jnp.where(spread > _SMALLEST_SPREAD, spread, 1)
        z = (batch - self.moments.mean[:1]) * scale[None]
        # Outliers are compressed. Clipping would make all rare values look the same.
        linear = jnp.clip(z, -_LINEAR_DEVIATIONS, _LINEAR_DEVIATIONS)
        return linear + jnp.sign(z) * jnp.log(1 + jnp.abs(z - linear))

    def fold(self, batch: Array, valid: Array) -> Self:
        return replace(self, moments=self.moments.fold(batch, valid))

    def frozen(self) -> Self:
        if not self.moments.count[0]:
            return self
        # Beside so many samples, all later ones weigh nothing.
        return replace(self, moments=replace(self.moments, count=on_device(np.array([1e30, 0]))))


class Foreground(Standardized):
    """An image less its mean, which leaves what moves. All places share a channel's scale."""

    grid_axes: tuple[int, int] = eqx.field(static=True)

    def __call__(self, batch: Array) -> Array:
        spread = jnp.sqrt(jnp.maximum(self.moments.variance[0], 0).mean(self.grid_axes))
        scale = 1 / jnp.where(spread > _SMALLEST_SPREAD, spread, 1)
        z = (batch - self.moments.mean[:1]) * jnp.expand_dims(scale, self.grid_axes)[None]
        # A soft limit, since a logarithm for each pixel would cost as much as a convolution.
        return z / (1 + jnp.abs(z) * (1 / _LINEAR_DEVIATIONS))


class ObservationNormalizer(eqx.Module):
    leaves: tuple[Scaler, ...]

    @classmethod
    def of(cls, leaves: Sequence[Leaf], settings: PolicySettings) -> Self:
        return cls(tuple(_scaler(leaf, settings) for leaf in leaves))

    def __call__(self, observation: Observation) -> Observation:
        return tuple(scale(batch) for scale, batch in zip(self.leaves, observation, strict=True))

    def fold(self, observation: Observation, valid: Array) -> Self:
        pairs = zip(self.leaves, observation, strict=True)
        return type(self)(tuple(scaler.fold(batch, valid) for scaler, batch in pairs))

    def frozen(self) -> Self:
        return type(self)(tuple(scaler.frozen() for scaler in self.leaves))


class ByTable(Scaler):
    """Takes a leaf of tables apart. A table's rows share statistics, which padding isn't in."""

    tables: tuple[ObservationNormalizer, ...]
    layouts: tuple[Layout, ...] = eqx.field(static=True)

    def __call__(self, batch: Array) -> tuple[Padded, ...]:
        def scaled(normalizer: ObservationNormalizer, table: Padded) -> Padded:
            def in_rows(x: Array) -> Array:
                x = jnp.where(
                    table.present.reshape(-1, *(1,) * (x.ndim - 1)), x, jnp.zeros((), x.dtype)
                )
                return x.reshape(*table.present.shape, *x.shape[1:])

            return Padded(jax.tree.map(in_rows, normalizer(_flat(table))), table.present)

        return tuple(map(scaled, self.tables, tables_in(batch, self.layouts)))

    def fold(self, batch: Array, valid: Array) -> Self:
        def folded(normalizer: ObservationNormalizer, table: Padded) -> ObservationNormalizer:
            counts = table.present.reshape(len(valid), -1) & valid[:, None]
            return normalizer.fold(_flat(table), counts.ravel())

        return replace(self, tables=tuple(map(folded, self.tables, tables_in(batch, self.layouts))))

    def frozen(self) -> Self:
        return replace(self, tables=tuple(table.frozen() for table in self.tables))


def _flat(table: Padded) -> Observation:
    return tuple(
        x.reshape(table.present.size, *x.shape[table.present.ndim :]) for x in table.values
    )


def _scaler(leaf: Leaf, settings: PolicySettings) -> Scaler:
    if isinstance(leaf, Tables):
        tables = tuple(ObservationNormalizer.of(each.leaves, settings) for each in leaf.tables)
        return ByTable(tables, leaf.layouts)
    if not isinstance(leaf, Numbers):
        return Unscaled()
    if not settings.normalize_observations:
        return ByBounds(*map(on_device, leaf.declared_range()))
    if isinstance(leaf, Image) and settings.subtract_background:
        return Foreground(Moments.empty(leaf.shape), leaf.grid_axes)
    # A convolution treats all places alike, so an image's statistics are by channel.
    pooled = leaf.grid_axes if isinstance(leaf, Image) else ()
    shape = tuple(1 if axis in pooled else length for axis, length in enumerate(leaf.shape))
    return Standardized(Moments.empty(shape))


class RewardNormalizer(eqx.Module):
    returns: Moments
    largest_reward: Array

    @classmethod
    def empty(cls) -> Self:
        return cls(Moments.empty(()), on_device(np.zeros(())))

    def fold(self, reward: Array, discounted_return: Array, valid: Array) -> Self:
        largest = jnp.maximum(self.largest_reward, jnp.where(valid, jnp.abs(reward), 0).max())
        return type(self)(self.returns.fold(discounted_return, valid), largest)

    def scale(self) -> Array:
        """What to divide rewards by.

        Constant returns have no spread, and a first reward after a long drought dwarfs it. A floor
        keeps both moderate, and unlike a clip it leaves rewards in proportion.
        """
        spread = jnp.sqrt(jnp.maximum(self.returns.variance[0], 0))
        size = jnp.maximum(self.largest_reward, jnp.abs(self.returns.mean[0]))
        scale = jnp.maximum(spread, size / _LARGEST_SCALED_REWARD)
        return jnp.where(scale > 0, scale, 1)
