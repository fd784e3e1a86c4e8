"""A linear fit of how the logged controller responded to the readings.

Its code is unknown. A simulation plays it as the logged actions, plus this response to the gap
between the simulated rows and the logged ones. Replaying the logged actions alone would mislead a
fit: they answer upsets that no sensor saw, and a model would learn to read those from them.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.datasets.held_out import evenly
from tenon.datasets.regression import median_line, typical_size
from tenon.dynamics.columns import Coding, Columns
from tenon.dynamics.rows import Rows
from tenon.dynamics.structure import Structure

_LAGS, _SAMPLE = 4, 6000
_RESPONDS = 0.98
"""An action counts as fed back if the readings cut the error in predicting it to this share."""


class Feedback(NamedTuple):
    """It covers the inputs that aren't outputs. Those that nothing feeds back to get zeros."""

    weights: Any
    """`[output + lag * input, input]`, for the present outputs and then the earlier rows."""
    low: Any
    high: Any

    @classmethod
    def of(cls, rows: Rows, columns: Columns, structure: Structure) -> Self:
        coding, size, lags = structure.coding, structure.outputs.size, min(_LAGS, structure.history)
        past = rows.values[rows.past(evenly(rows.with_a_past(lags + 1), _SAMPLE), lags + 1)]
        inputs = coding(past).astype(float)
        own = np.hstack([inputs[:, 0, :size], inputs[:, 1:].reshape(len(past), -1)])
        given = Coding.of(rows.values, structure.disturbances, [None] * len(columns))(past)
        features = np.hstack([own, given.reshape(len(past), -1)])
        of_readings = ~coding.of_columns([*structure.disturbances, *columns.actions])
        is_blind = np.ones(features.shape[1], bool)
        is_blind[: own.shape[1]] = ~np.r_[of_readings[:size], np.tile(of_readings, lags)]

        weights = np.zeros((own.shape[1], coding.size - size), np.float32)
        for place in np.flatnonzero(
            ~(coding.is_option | coding.of_columns(structure.disturbances))
        ):
            if place >= size:
                (slopes, error), (_, blind) = (
                    _line(x, inputs[:, 0, place]) for x in (features, features[:, is_blind])
                )
                if error < _RESPONDS * blind or of_readings[place]:
                    weights[:, place - size] = slopes[: own.shape[1]]
        ends = coding(np.stack([rows.values.min(0), rows.values.max(0)]))
        low, high = np.where(coding.is_option, [[0], [1]], ends)[:, size:].astype(np.float32)
        return cls(weights, low, high)

    def without_response(self) -> Self:
        return self._replace(weights=0 * self.weights)

    def __call__(self, logged: Array, outputs: Array, gaps: Array) -> tuple[Array, Array]:
        """Returns a row's inputs, given its simulated outputs, and the gaps for the next row.

        `gaps` holds the earlier rows' inputs less the logged ones, newest first.
        """
        size, front = outputs.shape[-1], (None,) * (outputs.ndim - 1)
        response = jnp.concat([outputs - logged[..., :size], gaps], axis=-1) @ self.weights
        others = jnp.clip(logged[..., size:] + response, self.low[front], self.high[front])
        inputs = jnp.concat([outputs, others], axis=-1)
        return inputs, jnp.concat([inputs - logged, gaps[..., : -inputs.shape[-1]]], axis=-1)

    def no_gaps(self, outputs: int, *shape: int) -> Array:
        return jnp.zeros((*shape, len(self.weights) - outputs), np.float32)


def _line(features: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    slopes, bias = median_line(features, target)
    return slopes, typical_size(features @ slopes + bias - target)
