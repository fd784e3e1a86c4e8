"""Finds what a policy needs, besides one observation, to control a fitted plant."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from tenon.dynamics.functions import Transitions
from tenon.dynamics.plant import Plant

Rewards = Callable[[Transitions], np.ndarray]

_MOST_FRAMES, _WORTH_A_FRAME = 8, 0.05


class PolicyNeeds(NamedTuple):
    setpoints: dict[str, str]
    """The readings that the reward wants at their setpoints, as `Agent` takes them."""
    max_change: dict[str, float] | float | None
    """Each action's largest logged move, or None if the actions are moves already."""
    frames: int
    """The number of observations that reveal the plant's hidden state."""

    @classmethod
    def of(cls, plant: Plant, rewards: Rewards | None) -> Self:
        columns, rows = plant.columns, plant.rows
        moved, steps = [x for x in columns.actions if columns.options[x] is None], rows.steps
        largest = np.abs(np.diff(rows.values[:, moved], axis=0)[steps]).max(0)
        low, high = columns.low[moved], columns.high[moved]
        are_moves = set(moved) <= set(plant.structure.moves)
        can_move = low == -high if are_moves else largest > 1e-4 * np.maximum(-low, high)
        can_move = (
            bool(moved) and (can_move & np.isfinite(high - low) & ~columns.is_whole[moved]).all()
        )
        pairs = _wanted(plant, rewards) if rewards and can_move else ()
        by_name = dict(zip(map(columns.element, moved), largest.tolist(), strict=True))
        most = largest.item() if len(moved) == 1 else by_name
        return cls(
            {columns.element(x): columns.element(y) for x, y in pairs},
            None if are_moves else most,
            _frames(plant),
        )


def _wanted(plant: Plant, rewards: Rewards) -> Iterator[list[int]]:
    """Yields the pairs for which the reward is higher on the setpoint than on either side of it."""
    row, after = Transitions.sample(plant.rows, plant.columns)
    for reading, setpoint in plant.structure.setpoints:
        means = []
        for offset in np.array([0, -1, 1]) * (row[:, reading] - row[:, setpoint]).std():
            moved = [x.copy() for x in (row, after)]
            for each in moved:
                each[:, reading] = each[:, setpoint] + offset
            for identity in (x for x in plant.structure.identities if x.column not in x.sources):
                if reading + row.shape[1] in identity.sources:
                    for each in moved:
                        each[:, identity.column] = identity(row, each)
            means.append(rewards(Transitions(*moved)).mean())
        losses = means[0] - np.array(means[1:])
        if losses.min() > 0.25 * losses.max() > 0:
            yield [reading, setpoint]


def _frames(plant: Plant) -> int:
    """Returns the shortest history with which a linear model is nearly as good as with 8 rows."""
    structure, lags = plant.structure, plant.structure.lags
    regression = structure.regression(plant.rows, structure.coding(plant.rows.values))
    lengths = range(1, min(_MOST_FRAMES, structure.history) + 1)
    errors = np.array([np.log(regression.errors(lags.reach <= x)).mean() for x in lengths])
    return lengths[int((errors <= errors.min() + _WORTH_A_FRAME).argmax())]
