"""Detects extreme outliers in a batch, in NumPy or in JAX."""

from typing import Any, NamedTuple

import numpy as np

from tenon.normalization.moments import pooled_axes

WILD = 100
"""A value is an outlier if it lies more than this many spreads from the middle of its batch."""


class Bulk(NamedTuple):
    """The interval that holds most of a batch's values. Its arrays keep the batch's axes."""

    middle: Any
    radius: Any

    @classmethod
    def of(cls, batch: Any, valid: Any, axes: tuple[int, ...]) -> "Bulk":
        """Returns the range of the values within two mean absolute deviations of the mean.

        Outliers that make up a fraction p of the batch lie 1 / 2p deviations out, however large
        they are. So they are excluded if p is under a quarter. This is robust like a median,
        without a sort.
        """
        xp, over = batch.__array_namespace__(), {"axis": axes, "keepdims": True}
        valid = xp.broadcast_to(valid.reshape(-1, *(1,) * (batch.ndim - 1)), batch.shape)
        count = xp.maximum(valid.sum(**over), 1)
        deviation = xp.abs(batch - xp.where(valid, batch, 0).sum(**over) / count)
        near = valid & (deviation <= 2 * xp.where(valid, deviation, 0).sum(**over) / count)
        low, high = (xp.where(near, batch, sign * 1e30) for sign in (1, -1))
        low, high = low.min(**over), high.max(**over)
        return cls((low + high) / 2, xp.maximum(high - low, 0) / 2)

    def is_wild(self, batch: Any, spread: Any, times: float = WILD) -> Any:
        """Returns which values are outliers, given the `spread` of earlier batches.

        If the other values never vary, no value counts as an outlier.
        """
        xp = batch.__array_namespace__()
        unit = xp.maximum(self.radius, spread)
        return (unit > 0) & (xp.abs(batch - self.middle) > times * unit)


def wildest(
    batch: np.ndarray, spread: np.ndarray, times: float, by_size: bool = False
) -> tuple[Any, str] | None:
    """Returns an outlier's index and a description of the usual range, or None.

    A value among otherwise constant ones may be a rare flag. It counts as an outlier only with
    `by_size`, which compares it with the size of the constant.
    """
    axes = pooled_axes(spread.shape)
    width = batch.max(axes, keepdims=True) - batch.min(axes, keepdims=True).astype(float)
    if not (width > times * spread).any():
        return None
    bulk = Bulk.of(batch.astype(float), np.ones(len(batch), bool), axes)
    if by_size and not bulk.radius.any():
        (far,) = np.nonzero(np.abs(batch - bulk.middle) > times * np.abs(bulk.middle))
        return ((far[0],), f"{bulk.middle[0]:g}") if len(far) and bulk.middle.any() else None
    is_wild = bulk.is_wild(batch, spread, times) & (bulk.radius > 0)
    if not is_wild.any():
        return None
    index = tuple(map(int, np.argwhere(is_wild)[0]))
    middle, radius = (np.broadcast_to(x, batch.shape)[index] for x in bulk)
    digits = 3 + max(int(np.log10(abs(middle) / radius + 1)), 0)
    return index, f"from {middle - radius:.{digits}g} to {middle + radius:.{digits}g}"
