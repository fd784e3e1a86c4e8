"""Everything that fitting finds, and how it turns one row of a log into the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.dynamics.columns import Columns
from tenon.dynamics.ensemble import MEMBERS, Predictor, pushed
from tenon.dynamics.rows import Rows
from tenon.dynamics.structure import Structure


@dataclass(frozen=True, eq=False)
class Plant:
    """A log, with the ensemble that predicts its readings. Values are in the log's own units."""

    columns: Columns
    rows: Rows
    structure: Structure
    predictor: Predictor

    def completed(self, row: Array, outputs: Array, logged: Array, draws: Any = None) -> Array:
        """Returns the row after `row`, from the predicted outputs. The rest is `logged`'s."""
        structure, columns, front = self.structure, self.columns, (None,) * (row.ndim - 1)
        predicted = structure.outputs.decoded(outputs, draws).astype(row.dtype)
        after = logged.at[..., np.array(structure.predicted)].set(predicted)
        for identity in structure.identities:
            after = after.at[..., identity.column].set(identity(row, after))
        if columns.is_whole[structure.predicted].any():
            after += jax.lax.stop_gradient(columns.is_whole[front] * (jnp.round(after) - after))
        low, high = (x.astype(row.dtype)[front] for x in self._bounds)
        return jnp.where(after < low, low, jnp.where(after > high, high, after))

    def simulated(self, past: np.ndarray, later: np.ndarray, predictor: Any = None) -> np.ndarray:
        """Runs every member freely under given actions and disturbances, without noise.

        `past` is `[member, start, lag, column]`, newest first. `later` has the rows that follow, as
        `[member, start, step, column]`, and so has the result. One member's rows serve for all.
        """
        past, later = (np.broadcast_to(x, (MEMBERS, *x.shape[1:])) for x in (past, later))
        return np.asarray(self._simulate(predictor or self.predictor, past, later))

    def free_runs(self, rows: Rows, warmup: int) -> Iterator[np.ndarray]:
        """Yields each episode's rows. After the warm-up, its readings are the members' mean."""
        is_a_choice = np.array([x is not None for x in self.columns.options])
        is_a_choice[self.structure.outputs.column[self.structure.outputs.is_option]] = True
        for first in np.flatnonzero(rows.places == rows.first):
            last = rows.last[first]
            own = rows.values[first : first + 1 + rows.is_followed[first:last].sum()].copy()
            if (steps := len(own) - warmup) > 0:
                start = np.array([first + warmup - 1])
                # Padding to a power of two saves compiling a program for each length.
                later = rows.window(start, 1 + np.arange(1 << (steps - 1).bit_length()))
                past = rows.past(start, self.structure.history)
                runs = self.simulated(rows.values[past][None], rows.values[later][None])[
                    :, 0, :steps
                ]
                votes = (runs[:, None] == runs[None]).sum(1).argmax(0)[None]
                usual = np.take_along_axis(runs, votes, 0)[0]
                own[warmup:] = np.where(is_a_choice, usual, runs.mean(0, dtype=float))
            yield own

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The spaces' bounds, where the log itself has kept to them."""
        values, columns = self.rows.values, self.columns
        return np.minimum(columns.low, values.min(0)), np.maximum(columns.high, values.max(0))

    @cached_property
    def _simulate(self) -> Any:
        coding = self.structure.coding

        def simulate(predictor: Predictor, past: Array, later: Array) -> Array:
            def step(carry: Any, logged: Array) -> tuple[Any, Array]:
                row, history = carry
                after = self.completed(row, outputs := predictor.predicted(history), logged)
                # A choice goes on as its probabilities, as it does in fitting.
                newest = jnp.concat([outputs, coding(after)[..., outputs.shape[-1] :]], axis=-1)
                return (after, pushed(history, newest)), after

            first = past[:, :, 0], coding(past).reshape(*past.shape[:2], -1)
            return jnp.moveaxis(jax.lax.scan(step, first, jnp.moveaxis(later, 2, 0))[1], 0, 2)

        return jax.jit(simulate)
