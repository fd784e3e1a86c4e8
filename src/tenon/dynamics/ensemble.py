"""The ensemble's networks. Each member is a linear model plus a small network."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.dynamics.rows import FOLDS

MEMBERS = 2 * FOLDS
"""Member n never trains on fold `n % FOLDS`."""
TRAINERS, JUDGES = slice(FOLDS), slice(FOLDS, MEMBERS)
"""The members that policies train in, and those that only evaluate them."""


class Ensemble(NamedTuple):
    """Every array has the members along its first axis."""

    linear: Any
    linear_bias: Any
    first: Any
    first_bias: Any
    second: Any
    second_bias: Any
    last: Any

    def __call__(self, inputs: Array) -> Array:
        """Maps `[member, row, input]` to `[member, row, output]`."""
        return self._finished(inputs @ self.first, inputs @ self.linear)

    def of_one(self, inputs: Array) -> Array:
        """Maps one input to `[member, output]`."""
        # All members share the input, so one product serves their first layers and linear parts.
        both = np.concatenate([self.first, self.linear], axis=-1)
        products = (inputs @ np.hstack(list(both))).reshape(len(both), 1, -1)
        first, linear = jnp.split(products, [self.first.shape[-1]], axis=-1)
        return self._finished(first, linear)[:, 0]

    def only(self, members: Any) -> Self:
        return type(self)(*(x[members] for x in self))

    def _finished(self, first: Array, linear: Array) -> Array:
        hidden = jax.nn.silu(jax.nn.silu(first + self.first_bias) @ self.second + self.second_bias)
        return linear + self.linear_bias + hidden @ self.last


class Predictor(NamedTuple):
    """An ensemble that predicts the outputs' next values from a flat history, newest first."""

    ensemble: Ensemble
    low: Any
    high: Any
    """The outputs' bounds: where a reading saturates, or else far outside the log's range."""

    def predicted(self, history: Array) -> Array:
        """Maps `[member, row, input]` to `[member, row, output]`."""
        return self.bounded(history[..., : len(self.low)] + self.ensemble(history))

    def of_one(self, history: Array) -> Array:
        """Maps one history to `[member, output]`, without the bounds."""
        return history[None, : len(self.low)] + self.ensemble.of_one(history)

    def bounded(self, outputs: Array) -> Array:
        front = (None,) * (outputs.ndim - 1)
        return jnp.clip(outputs, self.low[front], self.high[front])

    def only(self, members: Any) -> Self:
        return self._replace(ensemble=self.ensemble.only(members))


def pushed(history: Array, newest: Array) -> Array:
    return jnp.concat([newest, history[..., : -newest.shape[-1]]], axis=-1)
