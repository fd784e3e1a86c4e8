"""Observation normalization. It is part of the policy, so it is saved with the policy.

A leaf whose values could lose precision in float32 has an offset, `origin`, which is subtracted
before the cast to float32. Networks, statistics and replay buffers all get the shifted values.
"""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn.layers import on_device
from tenon.normalization.moments import Moments, pooled_axes
from tenon.normalization.outliers import Bulk
from tenon.settings.algorithm import PolicySettings
from tenon.settings.groups import NetworkGroup, group
from tenon.spaces.leaves import Image, Leaf, Numbers, Observation
from tenon.spaces.signals import Derived
from tenon.spaces.varying import Layout, Padded, Tables, tables_in

_LINEAR_DEVIATIONS = 5.0
# The square of a smaller standard deviation would underflow in float32.
_SMALLEST_SPREAD = 1e-15
_SMALLEST_PLAIN_SPREAD = 1e-8
# An offset is used for values this many spreads from 0. Nearer, float32 keeps four digits of
# signal.
_LARGE_OFFSET = 1024
# This sample count marks statistics that are frozen.
_FROZEN = 1e30

Origins = tuple[Any, ...]
"""The offset of each leaf: an array, or None."""


def narrowed(observation: Observation, origins: Origins) -> Observation:
    """Subtracts each leaf's offset, then casts float64 to float32. Any leading axes are allowed."""

    def one(batch: Any, origin: Any) -> Any:
        if origin is not None:
            batch = batch - origin[(None,) * (batch.ndim - origin.ndim)]
        return batch.astype(np.float32) if batch.dtype == np.float64 else batch

    return tuple(map(one, observation, origins))


class Scaler(eqx.Module):
    @abstractmethod
    def __call__(self, batch: Array) -> Any: ...

    def fold(self, batch: Array, valid: Array) -> Self:
        return self

    def frozen(self) -> Self:
        """Returns a scaler that `fold` no longer changes. One that has seen no data stays open."""
        return self

    def origin_in(self, xp: Any) -> Any:
        """Returns the offset, if any, as an array of `xp`, which is NumPy or `jax.numpy`."""
        origin = getattr(self, "origin", None)
        return None if origin is None else xp.asarray(origin)

    def anchored(self, batch: np.ndarray) -> Self:
        """Estimates the offset from a raw batch, unless the scaler has already seen data."""
        return self


class Unscaled(Scaler):
    def __call__(self, batch: Array) -> Array:
        return batch


class ByBounds(Scaler):
    centre: Array
    radius: Array
    origin: Array | None = None

    def __call__(self, batch: Array) -> Array:
        return (batch - self.centre[None]) / self.radius[None]


class Standardized(Scaler):
    moments: Moments
    origin: Array | None
    is_robust: bool = eqx.field(static=True)
    """Whether outliers are kept out of the statistics, and very small spreads are scaled up too."""
    settled: Array | None = eqx.field(default=None, kw_only=True)
    """For a leaf that has gained elements, 1 for each old element, whose statistics are frozen."""
    limit: Array | None = eqx.field(default=None, kw_only=True)
    """With `clip_observations`, the size at which values are clipped."""

    def __call__(self, batch: Array) -> Array:
        deviation = batch - self._centre()
        if self.limit is not None:
            # An imported feature that never varied has a tiny spread, which magnifies rounding.
            deviation -= self.moments.mean[1:]
        z = deviation * self._scale(self.moments.spread)[None]
        if self.settled is not None:
            z = jnp.where((self.settled[None] > 0) | (self.moments.count[0] > 0), z, 0)
        if self.limit is not None:
            return jnp.clip(z, -self.limit, self.limit)
        # Outliers are compressed. Clipping would make all rare values look the same.
        linear = jnp.clip(z, -_LINEAR_DEVIATIONS, _LINEAR_DEVIATIONS)
        return linear + jnp.sign(z) * jnp.log(1 + jnp.abs(z - linear))

    def fold(self, batch: Array, valid: Array) -> Self:
        if self.is_robust:
            batch = batch.astype(jnp.float32)
            bulk = Bulk.of(batch, valid, self.moments.axes)
            batch = jnp.where(bulk.is_wild(batch, self.moments.spread[None]), bulk.middle, batch)
        is_open = self.moments.count[0] < _FROZEN / 2
        folded = self.moments.fold(batch, valid & is_open)
        if self.settled is not None:
            keep: Any = partial(jnp.where, self.settled[None] > 0)
            old = self.moments
            folded = Moments(
                folded.count, keep(old.mean, folded.mean), keep(old.variance, folded.variance)
            )
        return replace(self, moments=folded)

    def frozen(self) -> Self:
        if not self.moments.count[0]:
            return self
        return replace(self, moments=replace(self.moments, count=on_device(np.array([_FROZEN, 0]))))

    def fixed_at(self, mean: np.ndarray, variance: np.ndarray, limit: float) -> Self:
        """Returns a frozen scaler with these statistics, which are of raw float64 values."""
        origin = None if self.origin is None else on_device(mean)
        mean = mean if origin is None else mean - np.asarray(origin)
        pairs = (np.stack([np.float32(x), x - np.float32(x)]) for x in (mean, variance))
        moments = Moments(*map(on_device, (np.array([_FROZEN, 0]), *pairs)))
        return replace(self, moments=moments, origin=origin, limit=on_device(np.array(limit)))

    def anchored(self, batch: np.ndarray) -> Self:
        if self.origin is None or np.asarray(self.moments.count)[0] or not len(batch):
            return self
        axes = pooled_axes(self.origin.shape)
        middle = np.median(batch, axes, keepdims=True)
        spread = np.median(np.abs(batch - middle), axes, keepdims=True)
        origin = _origin(middle[0], spread[0])
        if self.settled is not None:
            settled = np.asarray(self.settled)[tuple(map(slice, origin.shape))]
            origin = np.where(settled, self.origin, origin)
        return replace(self, origin=on_device(origin))

    def _centre(self) -> Array:
        return self.moments.mean[:1]

    def _scale(self, spread: Array) -> Array:
        """Returns 1 / spread, or 1 for an element that has been constant, as it may yet change."""
        smallest = _SMALLEST_SPREAD if self.is_robust else _SMALLEST_PLAIN_SPREAD
        return 1 / jnp.where(spread > smallest, spread, 1)


class AroundZero(Standardized):
    """A scaler for derived inputs, which keeps a deviation of zero at zero."""

    levels: int = eqx.field(static=True)
    """The number of elements at the front that are centred as usual."""
    units: tuple[int, ...] = eqx.field(static=True)

    def _scale(self, spread: Array) -> Array:
        return super()._scale(spread[..., np.array(self.units)])

    def _centre(self) -> Array:
        mean = self.moments.mean[:1]
        return mean * (np.arange(mean.shape[-1]) < self.levels)[(None,) * (mean.ndim - 1)]


class Foreground(Standardized):
    """A scaler that subtracts the mean image, leaving what moves. Each channel has one scale."""

    grid_axes: tuple[int, int] = eqx.field(static=True)

    def __call__(self, batch: Array) -> Array:
        scale = self._scale(jnp.sqrt(jnp.maximum(self.moments.variance[0], 0).mean(self.grid_axes)))
        z = (batch - self.moments.mean[:1]) * jnp.expand_dims(scale, self.grid_axes)[None]
        # This soft limit replaces the logarithm, which per pixel would cost as much as a
        # convolution.
        return z / (1 + jnp.abs(z) * (1 / _LINEAR_DEVIATIONS))


def _origin(middle: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return np.where(np.abs(middle) > _LARGE_OFFSET * spread, middle, 0).astype(np.float32)


class ObservationNormalizer(eqx.Module):
    leaves: tuple[Scaler, ...]

    @classmethod
    def of(
        cls, leaves: Sequence[Leaf], settings: PolicySettings, grown: Collection[str] = ()
    ) -> Self:
        def scaler(leaf: Leaf) -> Scaler:
            own = _scaler(leaf, settings)
            if type(own) is Standardized and leaf.name in grown:
                return replace(own, settled=on_device(np.zeros(own.moments.mean.shape[1:])))
            return own

        return cls(tuple(map(scaler, leaves)))

    def __call__(self, observation: Observation) -> Observation:
        return tuple(scale(batch) for scale, batch in zip(self.leaves, observation, strict=True))

    def fold(self, observation: Observation, valid: Array) -> Self:
        pairs = zip(self.leaves, observation, strict=True)
        return type(self)(tuple(scaler.fold(batch, valid) for scaler, batch in pairs))

    def frozen(self) -> Self:
        return type(self)(tuple(scaler.frozen() for scaler in self.leaves))

    def origins(self, xp: Any = np) -> Origins:
        # The method is called through the class, since Equinox builds a module for each bound
        # method.
        return tuple(type(scaler).origin_in(scaler, xp) for scaler in self.leaves)

    def anchored(self, observation: Observation) -> Self:
        pairs = zip(self.leaves, observation, strict=True)
        return type(self)(tuple(scaler.anchored(batch) for scaler, batch in pairs))


class ByTable(Scaler):
    """A scaler for a `Tables` leaf. A table's rows share statistics, which exclude padding."""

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

    def origin_in(self, xp: Any) -> Any:
        by_table = [table.origins(xp) for table in self.tables]
        if all(origin is None for origins in by_table for origin in origins):
            return None

        def stretch(origins: Origins, layout: Layout) -> Any:
            row = [
                xp.zeros(shape, "f") if origin is None else xp.broadcast_to(origin, shape)
                for origin, (shape, _) in zip(origins, layout.forms, strict=True)
            ]
            return xp.tile(xp.concatenate([xp.zeros(1, "f"), *map(xp.ravel, row)]), layout.rows)

        return xp.concatenate(list(map(stretch, by_table, self.layouts)))

    def anchored(self, batch: np.ndarray) -> Self:
        def anchored(normalizer: ObservationNormalizer, table: Padded) -> ObservationNormalizer:
            return normalizer.anchored(tuple(x[table.present] for x in table.values))

        tables = tuple(map(anchored, self.tables, tables_in(batch, self.layouts)))
        return replace(self, tables=tables)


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
    has_an_origin = settings.robust_normalization and leaf.is_wide
    if isinstance(leaf, Derived):
        # It has no bounds to be scaled by, so it is always standardized.
        return AroundZero(
            Moments.empty(leaf.shape), None, settings.robust_normalization, leaf.levels, leaf.units
        )
    if not settings.normalize_observations:
        centre, radius = leaf.declared_range()
        if not has_an_origin:
            return ByBounds(on_device(centre), on_device(radius))
        origin = _shared_by_frames(_origin(centre, radius), leaf, settings)
        return ByBounds(*map(on_device, (centre - origin, radius, origin)))
    # A convolution treats all positions alike, so an image's statistics are per channel.
    pooled: tuple[int, ...] = leaf.grid_axes if isinstance(leaf, Image) else ()
    pooled = (int(leaf.frames > 1),) if leaf.has_items else pooled
    shape = tuple(1 if axis in pooled else length for axis, length in enumerate(leaf.shape))
    zero = on_device(_shared_by_frames(np.zeros(shape), leaf, settings)) if has_an_origin else None
    # A byte can't be an extreme outlier, and large images would take too long to search for one.
    is_robust = settings.robust_normalization and leaf.dtype.itemsize > 1
    if isinstance(leaf, Image) and settings.subtract_background:
        return Foreground(Moments.empty(leaf.shape), zero, is_robust, leaf.grid_axes)
    limit = on_device(np.array(settings.clip_observations)) if settings.clip_observations else None
    return Standardized(Moments.empty(shape), zero, is_robust, limit=limit)


def _shared_by_frames(origin: np.ndarray, leaf: Leaf, settings: PolicySettings) -> np.ndarray:
    """Returns one offset for all frames of a stack.

    A frame's offset is subtracted only once, and the frame then moves through the whole stack.
    """
    is_a_stack = leaf.frames > 1 or group(NetworkGroup, settings).stacked_frames
    return origin[:1] if is_a_stack and origin.ndim else origin
