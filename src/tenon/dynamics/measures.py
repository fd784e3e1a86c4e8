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
_BEGUN, _SETTLED = 0.25, 0.05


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
        top = np.abs(mean).argmax()
        times = np.array([_times(x, np.sign(mean[top])) for x in curves])
        dead_times, rise_times = np.quantile(times, [0.1, 0.5, 0.9], axis=0, method="nearest").T
        return Figures(
            gain=float(mean[-1]),
            spread=float(spread[-1]),
            dead_time=Steps(*dead_times.tolist()),
            rise_time=Steps(*rise_times.tolist()),
            is_clear=bool(abs(mean[top]) > 3 * spread[top]),
            has_settled=bool(np.ptp(mean[-max(len(mean) // 4, 2) :]) <= _SETTLED * abs(mean[top])),
        )


def _times(curve: np.ndarray, sign: float) -> tuple[int, int]:
    """Returns a response's dead time and its rise time.

    The first steps are noisy, so the dead time is found backwards from a fifth of the way up. It
    ends with the last step that was nearly flat.
    """
    rising = np.append(0, sign * curve / max((sign * curve).max(), 1e-30))
    fifth, most = ((rising >= share).argmax() for share in (0.2, 0.63))
    steepest = np.diff(rising[: fifth + 1]).max(initial=0)
    is_flat = np.diff(rising[: fifth + 1]) < _BEGUN * steepest
    return int(np.flatnonzero(np.append(True, is_flat))[-1]), int(most)


class Steps(NamedTuple):
    """A time by the members: their median, and the range of all but the two most extreme."""

    least: int
    usual: int
    most: int

    def __str__(self) -> str:
        return f"{self.usual}" + f" ({self.least} to {self.most})" * (self.least < self.most)


class Figures(NamedTuple):
    gain: float
    spread: float
    dead_time: Steps
    rise_time: Steps
    """The steps until the response reaches 63% of its peak."""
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
