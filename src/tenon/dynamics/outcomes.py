"""Learns a step's reward, or whether it terminates, where the log has values and no function."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.datasets.held_out import evenly
from tenon.dynamics.columns import Coding, Columns
from tenon.dynamics.descent import Units, descended, linear_ensemble
from tenon.dynamics.ensemble import Ensemble
from tenon.dynamics.fitting import drawn, held_out
from tenon.dynamics.functions import Transitions
from tenon.dynamics.linear import MOST_ROWS, Lags, Regression
from tenon.dynamics.rows import Rows

_SHARPNESS = 8.0
"""Turns a least squares fit of a flag into a logit."""


class Learnt(NamedTuple):
    """An ensemble whose inputs are a row, and the changes of its readings."""

    ensemble: Ensemble
    row: Coding
    changes: Coding
    centre: float
    spread: float
    is_a_flag: bool
    error: float = 0.0
    """The root mean square error on held-out steps."""

    @classmethod
    def fit(
        cls,
        rows: Rows,
        columns: Columns,
        readings: list[int],
        targets: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        steps, is_a_flag = rows.steps[~np.isnan(targets[rows.steps])], targets.dtype == bool
        changes = np.roll(rows.values, -1, axis=0) - rows.values
        # A terminal state that was lost shows no change, which would give the answer away.
        readings = readings if rows.is_followed[steps].all() else []
        row = Coding.of(rows.values, range(len(columns)), columns.options)
        change = Coding.of(changes[evenly(steps, MOST_ROWS)], readings, [None] * len(columns))
        inputs = np.hstack([row(rows.values), change(changes)])
        own = targets[steps].astype(float)
        centre, spread = (0.0, 1.0) if is_a_flag else (own.mean(), own.std() or 1.0)
        wanted = ((targets - centre) / spread).astype(np.float32)[:, None]
        lags, chosen = Lags.of(1, np.ones(inputs.shape[1], bool)), evenly(steps, MOST_ROWS)
        regression = Regression.of(lags, inputs, rows, chosen, wanted[chosen])
        units = Units.of(regression, lags.matrix)
        misses = Partial(_deviances if is_a_flag else _misses, *map(jnp.asarray, (inputs, wanted)))
        judged = held_out(rows, steps, 8192)
        ensemble = descended(
            linear_ensemble(regression, lags.matrix, units, rng),
            units,
            misses,
            lambda count: drawn(rows, steps, count, 256, rng),
            judged,
            most_updates=5000,
            rate=3e-3,
        )
        learnt = cls(ensemble, row, change, float(centre), float(spread), is_a_flag)
        errors = learnt._scaled(ensemble(inputs[judged]))[..., 0] - targets[judged]
        return learnt._replace(error=float(np.sqrt(np.mean(np.square(errors)))))

    def __call__(self, step: Transitions) -> Array:
        """Returns each member's estimate. A flag's is its probability."""
        inputs = jnp.concatenate([self.row(step.row), self.changes(step.after - step.row)])
        return self._scaled(self.ensemble.of_one(inputs))[:, 0]

    def on_the_host(self, steps: Transitions) -> np.ndarray:
        return np.asarray(jax.vmap(self.__call__)(steps)).mean(-1)

    def only(self, members: Any) -> Self:
        return self._replace(ensemble=self.ensemble.only(members))

    def snapshot(self) -> list[Any]:
        return [*map(tuple, self[:3]), *self[3:]]

    @classmethod
    def restore(cls, saved: list[Any]) -> Self:
        return cls(Ensemble(*saved[0]), Coding(*saved[1]), Coding(*saved[2]), *saved[3:])

    def _scaled(self, outputs: Array) -> Array:
        if self.is_a_flag:
            return jax.nn.sigmoid(_SHARPNESS * (outputs - 0.5))
        return self.centre + self.spread * outputs


def _misses(inputs: Array, wanted: Array, ensemble: Ensemble, batch: Array) -> tuple[Array, Array]:
    return (ensemble(inputs[batch]) - wanted[batch])[None], jnp.ones((1, *batch.shape), bool)


def _deviances(inputs: Array, wanted: Array, ensemble: Ensemble, batch: Array) -> Any:
    """Returns errors whose squares are the cross-entropy."""
    logits = _SHARPNESS * (ensemble(inputs[batch]) - 0.5)
    entropy = jax.nn.softplus(logits * (1 - 2 * wanted[batch]))
    return jnp.sqrt(entropy + 1e-8)[None], jnp.ones((1, *batch.shape), bool)
