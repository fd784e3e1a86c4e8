"""Telling a wild value from the rest of its batch, in NumPy or in JAX."""

from typing import Any, NamedTuple

WILD = 100
"""How many spreads from the rest a wild value lies."""


class Bulk(NamedTuple):
    """Where most of a batch's values lie. Its arrays keep the batch's axes."""

    middle: Any
    radius: Any

    @classmethod
    def of(cls, batch: Any, valid: Any, axes: tuple[int, ...]) -> "Bulk":
        """The values within two mean deviations of the mean.

        Far values that make up a share p are 1 / 2p deviations out, however far they are. So this
        leaves them out if they are under a quarter, as a median would, but without a sort.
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
        """`spread` is that of earlier batches. Beside values that never vary, nothing is wild."""
        xp = batch.__array_namespace__()
        unit = xp.maximum(self.radius, spread)
        return (unit > 0) & (xp.abs(batch - self.middle) > times * unit)
