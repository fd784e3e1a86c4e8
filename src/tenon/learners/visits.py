"""Counts how often observations like a given one have been seen, in any observation space.

Observations are hashed so that near ones tend to share a bucket (Tang et al., 2017). Each of
several tables has its own random grid, and the smallest of an observation's counts is its estimate.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.learners.statistics import flattened
from tenon.nn.encoders import Encoder
from tenon.nn.layers import on_device
from tenon.normalization.observations import ObservationNormalizer
from tenon.replay.trajectory import View
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.runtime.large_rows import in_chunks
from tenon.runtime.programs import program
from tenon.spaces.leaves import Observation

_TABLES, _BUCKET_BITS = 8, 15
_AXES = 6
"""The axes of a grid. Two typical observations share a cell about once in 400 times."""
_MIXERS = np.random.default_rng(0).integers(2**32, size=(1, 1, _AXES), dtype=np.uint32) | 1


class Grids(NamedTuple):
    """A fixed, random map from observations to one bucket in each table."""

    normalizer: ObservationNormalizer
    """A copy of the policy's, since a change of scale would move observations to other buckets."""
    encoder: Encoder
    axes: Array
    offsets: Array

    @classmethod
    def new(
        cls, normalizer: ObservationNormalizer, encoder: Encoder, rng: np.random.Generator
    ) -> Self:
        axes = rng.standard_normal((encoder.size, _TABLES * _AXES))
        return cls(normalizer, encoder, on_device(axes), on_device(rng.random((1, axes.shape[1]))))

    def fitted_to(self, sample: Observation) -> Self:
        """Returns grids whose cells are as wide as the typical distance within `sample`."""
        distance = np.sqrt(2 * np.asarray(_places(self, sample), float).var((0, 1)).mean())
        return self._replace(axes=on_device(np.asarray(self.axes) / (distance or 1.0)))


@program
def _places(grids: Grids, observation: Observation) -> Array:
    """Returns the coordinates of observations that have the leading axes `[batch, row]`."""

    def of(chunk: View) -> Array:
        return grids.encoder(grids.normalizer(chunk.observation)) @ grids.axes + grids.offsets

    places = in_chunks(of, View(flattened(observation), None))
    return places.reshape(*observation[0].shape[:2], -1)


@program
def _buckets(grids: Grids, view: View) -> Array:
    observation = view.observation
    if view.layout is not None:
        pick = jax.vmap(lambda leaf, rows: leaf[rows])
        observation = tuple(pick(leaf, view.layout.picked) for leaf in observation)
    places = _places.__wrapped__(grids, observation)
    cells = jnp.floor(places).astype(jnp.int32).astype(jnp.uint32).reshape(-1, _TABLES, _AXES)
    buckets = (cells * _MIXERS).sum(-1, dtype=jnp.uint32) >> 32 - _BUCKET_BITS
    firsts = np.arange(_TABLES, dtype=np.uint32)[None] << _BUCKET_BITS
    return (buckets + firsts).reshape(*places.shape[:2], _TABLES)


class Visits:
    def __init__(self, grids: Grids) -> None:
        self._grids, self._counts = grids, np.zeros(_TABLES << _BUCKET_BITS, np.uint32)

    def add(self, view: View, valid: np.ndarray) -> np.ndarray:
        """Counts the valid rows of a view with two leading axes, and returns their new counts."""
        buckets = self._buckets_of(view)[valid]
        np.add.at(self._counts, buckets.ravel(), np.uint32(1))
        return self._counts[buckets].min(-1)

    def counts(self, view: View) -> np.ndarray:
        """Returns the estimates for each row. None is below the true count."""
        return self._counts[self._buckets_of(view)].min(-1)

    def snapshot(self) -> dict[str, Any]:
        (used,) = np.nonzero(self._counts)
        return {"grids": to_arrays(self._grids), "used": used, "counts": self._counts[used]}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._grids = from_arrays(self._grids, snapshot["grids"])
        self._counts[snapshot["used"]] = snapshot["counts"]

    def _buckets_of(self, view: View) -> np.ndarray:
        return np.asarray(_buckets(self._grids, View(view.observation, None, layout=view.layout)))
