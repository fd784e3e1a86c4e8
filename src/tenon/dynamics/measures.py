"""Measures a fitted plant: its errors on held-out stretches, and its step responses."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.datasets.held_out import evenly
from tenon.dynamics.ensemble import Predictor
from tenon.dynamics.fitting import held_out, windows
from tenon.dynamics.plant import Plant
from tenon.dynamics.rows import FOLDS

HORIZONS = (1, 5, 20, 50)
_STARTS, _STATES, _LONGEST_RESPONSE, _MOST_OPTIONS = 400, 32, 200, 4
_BEGUN, _SETTLED = 0.03, 0.05


class Errors(NamedTuple):
    """Held-out errors as `[step ahead, reading]`: root mean squares, or a choice's share wrong."""

    model: np.ndarray
    linear: np.ndarray
    no_change: np.ndarray

    @classmethod
    def of(cls, plant: Plant, linear: Predictor) -> Self:
        rows, structure = plant.rows, plant.structure
        starts = held_out(rows, rows.with_a_past(structure.history), _STARTS)
        past, later, counts = windows(rows, structure.history, HORIZONS[-1], starts)
        counts, outputs = counts[:FOLDS, ..., None], structure.outputs
        reached = int((counts.mean((0, 1, 3)) >= 0.2).sum()) or 1
        is_a_choice = np.isin(structure.predicted, outputs.column[outputs.is_option])
        past, later = rows.values[past], rows.values[later]

        def errors(predicted: np.ndarray) -> np.ndarray:
            misses = (predicted - later)[..., structure.predicted].astype(float)
            misses = misses.reshape(-1, FOLDS, *misses.shape[1:])
            # The two members that never trained on a stretch predict it together.
            squares = np.where(is_a_choice, (misses != 0).mean(0), misses.mean(0) ** 2)
            means = (squares * counts).sum((0, 1))[:reached] / counts.sum((0, 1))[:reached]
            return np.where(is_a_choice, means, np.sqrt(means))

        simulated = (plant.simulated(past, later, x) for x in (plant.predictor, linear))
        return cls(*map(errors, (*simulated, past[:, :, :1])))

    @property
    def horizons(self) -> list[int]:
        return [x for x in HORIZONS if x <= len(self.model)]


class Response(NamedTuple):
    """How the readings respond to a step in one action, with all else held."""

    label: str
    curves: np.ndarray
    """`[member, step, reading]`, for each unit of the action, averaged over logged states."""

    def figures(self, reading: int) -> "Figures":
        curves = self.curves[..., reading]
        mean, spread = curves.mean(0), curves.std(0, ddof=1)
        peak = np.abs(mean).max()
        top = np.abs(mean).argmax()
        return Figures(
            gain=float(mean[-1]),
            spread=float(spread[-1]),
            dead_time=int(((np.abs(mean) > _BEGUN * peak) & (mean * mean[top] > 0)).argmax()),
            rise_time=int((np.abs(mean) >= 0.63 * peak).argmax()) + 1,
            is_clear=bool(peak > 3 * spread[top]),
            has_settled=bool(np.ptp(mean[-max(len(mean) // 4, 2) :]) <= _SETTLED * peak),
        )


class Figures(NamedTuple):
    gain: float
    spread: float
    dead_time: int
    """The steps for which the response stays under 3% of its peak."""
    rise_time: int
    """The steps until it reaches 63% of its peak."""
    is_clear: bool
    """Whether the members agree that there is a response."""
    has_settled: bool


def responses_of(plant: Plant, actions: list[int], episode_steps: int) -> list[Response]:
    rows, structure = plant.rows, plant.structure
    starts = evenly(rows.with_a_past(structure.history), _STATES)
    past, steps = (
        rows.values[rows.past(starts, structure.history)],
        min(episode_steps, _LONGEST_RESPONSE),
    )
    moves = [x for x in plant.columns.actions if x in structure.moves]

    def run(column: int, values: np.ndarray) -> np.ndarray:
        changed = past.copy()
        changed[:, 0, column] = values
        later = np.repeat(changed[:, :1], steps, axis=1)
        # An action that is a move steps its actuator by being made once.
        later[..., moves] = 0
        return plant.simulated(changed[None], later[None])[..., structure.predicted].astype(float)

    return [
        Response(label, ((run(column, to) - run(column, of)) / size[:, None, None]).mean(1))
        for column in actions
        for label, of, to, size in _steps_in(plant, column, past[:, 0, column])
    ]


def _steps_in(plant: Plant, column: int, now: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Yields each step to try in an action: its label, its two values, and its size."""
    values, columns = plant.rows.values[:, column], plant.columns
    name = columns.names[column]
    if columns.options[column] is not None:
        words = columns.table.choices.get(name) if columns.table else None
        first, *others = np.unique(values).astype(int).tolist()
        for other in others[:_MOST_OPTIONS]:
            of, to = (words[x] if words else x for x in (first, other))
            yield f"{name}, {of} to {to}", first, other, np.ones(len(now))
    elif np.ptp(values):
        # Half go up and half go down, each toward where the log has room.
        size = np.where(now <= (np.median(values) + values.mean()) / 2, 0.5, -0.5) * values.std()
        yield name, now, now + size, size
