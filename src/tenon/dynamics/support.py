"""Measures how far a simulated step lies outside what the log supports."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.datasets.held_out import evenly
from tenon.dynamics.ensemble import JUDGES, MEMBERS, TRAINERS
from tenon.dynamics.plant import Plant
from tenon.dynamics.rows import FOLDS
from tenon.spaces.familiarity import Record

_SAMPLE, _NOISES = 20_000, 4096
_USUAL, _TIMES_THE_USUAL = 0.99, 3.0
"""The members may disagree by this many times that quantile of their disagreement on the log."""


class Support(NamedTuple):
    watched: np.ndarray
    """The inputs whose ranges count, alone and in combination."""
    record: Record
    disagreement: np.ndarray
    """The most that the members' predictions of each output may differ, as a standard deviation."""
    noise: np.ndarray
    """A sample of the errors of one step on held-out rows, as `[row, output]`."""

    @classmethod
    def of(cls, plant: Plant) -> Self:
        rows, structure = plant.rows, plant.structure
        coding, outputs = structure.coding, structure.outputs
        chosen = evenly(rows.with_a_past(structure.history), _SAMPLE)
        history = coding(rows.values[rows.past(chosen, structure.history)]).reshape(len(chosen), -1)
        predicted = np.concatenate(
            [
                plant.predictor.predicted(jnp.broadcast_to(part, (MEMBERS, *part.shape)))
                for part in np.array_split(history, max(len(chosen) // 4096, 1))
            ],
            axis=1,
        )
        # Each row is predicted by the two members that never trained on it.
        own = predicted.reshape(-1, FOLDS, *predicted.shape[1:]).mean(0)
        errors = outputs(rows.values[chosen + 1]) - own[rows.fold[chosen], np.arange(len(chosen))]
        errors = errors.clip(*np.quantile(errors, [0.001, 0.999], axis=0)) * ~outputs.is_option
        spreads = np.concatenate([predicted[side].std(0) for side in (TRAINERS, JUDGES)])
        most = np.maximum(
            _TIMES_THE_USUAL * np.quantile(spreads, _USUAL, axis=0), errors.std(0) / 2
        )
        watched = np.flatnonzero(~(coding.is_option & coding.of_columns(structure.disturbances)))
        seen = coding(rows.values[evenly(rows.places, 10 * _SAMPLE)])[:, watched]
        noise = evenly(errors, _NOISES)
        return cls(
            watched,
            Record.of(seen, 0),
            np.asarray(most + 1e-4, "f"),
            np.asarray(noise - noise.mean(0), "f"),
        )

    def distances(self, inputs: Array, predictions: Array) -> Array:
        """Returns how far out a step is in each respect. The log supports it if none is over 1."""
        record, seen = self.record, inputs[self.watched]
        radius = np.maximum((record.high - record.low) / 2, 0.01)
        distances = (
            (seen - (record.low + record.high) / 2) / radius,
            (seen - record.centre) @ record.axes - record.middle,
            jnp.sqrt(predictions.var(0) + 1e-12) / self.disagreement,
        )
        return jnp.abs(jnp.concatenate(distances))

    def snapshot(self) -> list[Any]:
        return [self.watched, tuple(self.record), *self[2:]]

    @classmethod
    def restore(cls, saved: list[Any]) -> Self:
        return cls(saved[0], Record(*saved[1]), *saved[2:])
