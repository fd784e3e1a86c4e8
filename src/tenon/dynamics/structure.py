"""Decides what a model predicts, from which inputs, and with how much history.

Under feedback, the action is a function of the readings and the setpoint. A model that was shown
all three couldn't tell the setpoint's effect from the action's. So a disturbance that the plant
doesn't seem to feel is kept out of the inputs, and its changes then serve as the experiment.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from tenon.datasets.held_out import evenly
from tenon.dynamics.columns import Coding, Columns
from tenon.dynamics.identities import Identity, identities_in
from tenon.dynamics.linear import EDGES, MOST_ROWS, Lags, Regression
from tenon.dynamics.rows import Rows
from tenon.errors import TenonError

_WIDEST_HISTORY = 200
"""The most numbers in a history, unless two rows have more."""
_ROWS_FOR_A_FEATURE = 10
_AS_GOOD = 0.005
"""The share of the error that a longer history must remove."""
_NEARER, _CENTRED = 0.8, 0.3
_UNFELT_SETPOINT, _UNFELT = 0.1, 0.01
"""The most that leaving a setpoint out, or another disturbance, may add to the error."""


class Structure(NamedTuple):
    disturbances: list[int]
    predicted: list[int]
    identities: list[Identity]
    unfelt: list[int]
    """The disturbances that are taken to act only through the controller."""
    setpoints: list[list[int]]
    """Pairs of a reading and the disturbance that it tracks."""
    coding: Coding
    """The model's inputs. Those of the predicted columns come first."""
    history: int

    @classmethod
    def of(cls, rows: Rows, columns: Columns, disturbances: list[int]) -> Self:
        readings = [x for x in range(columns.observed) if x not in disturbances]
        if not readings:
            raise TenonError(
                "Every observation is named as a disturbance, so there is nothing to predict. Name "
                "only those that the actions don't affect."
            )
        identities = identities_in(rows, readings, columns.observed)
        predicted = [x for x in readings if x not in [each.column for each in identities]]
        sums = [x.column for x in identities if x.is_a_sum_over_time]
        options = _options(rows, columns, predicted)

        def coding_without(unfelt: list[int]) -> Coding:
            felt = [x for x in disturbances if x not in unfelt]
            return Coding.of(rows.values, [*predicted, *sums, *felt, *columns.actions], options)

        numbers = ([x for x in own if options[x] is None] for own in (predicted, disturbances))
        setpoints = _setpoints(rows, *numbers)
        search = _Search(rows, coding_without([]), predicted, disturbances, columns.actions)
        unfelt = search.unfelt([x for _, x in setpoints])
        pairs = [pair for pair in setpoints if pair[1] in unfelt]
        coding, history = coding_without(unfelt), search.history(unfelt)
        return cls(disturbances, predicted, identities, unfelt, pairs, coding, history)

    @property
    def outputs(self) -> Coding:
        return self.coding.first(int(self.coding.of_columns(self.predicted).sum()))

    @property
    def moves(self) -> list[int]:
        """The columns that a reading adds up, as a valve's position does its moves."""
        sums = (own for own in self.identities if own.is_a_sum_over_time)
        return [x for own in sums for x in own.sources if x != own.column]

    @property
    def lags(self) -> Lags:
        return _lags(self.history, self.coding, self.disturbances)

    def regression(self, rows: Rows, inputs: np.ndarray) -> Regression:
        """Returns the regression of the outputs' changes on the features."""
        chosen, size = evenly(rows.with_a_past(self.history), MOST_ROWS), self.outputs.size
        changes = inputs[chosen + 1, :size] - inputs[chosen, :size]
        return Regression.of(self.lags, inputs, rows, chosen, changes)

    def snapshot(self) -> dict[str, Any]:
        plain = {"identities": list(map(list, self.identities)), "coding": tuple(self.coding)}
        return self._asdict() | plain

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        identities = [Identity(*x) for x in saved["identities"]]
        rebuilt: dict[str, Any] = {"identities": identities, "coding": Coding(*saved["coding"])}
        return cls(**saved | rebuilt)


def _options(rows: Rows, columns: Columns, predicted: list[int]) -> list[Any]:
    """Returns each column's options. A predicted number that is only ever on or off is a choice."""
    options = list(columns.options)
    for column in (x for x in predicted if options[x] is None):
        ends = rows.values[:, column].min(), rows.values[:, column].max()
        if ends[0] < ends[1] and np.isin(rows.values[:, column], ends).all():
            options[column] = np.array(ends)
    return options


def _lags(history: int, coding: Coding, disturbances: list[int]) -> Lags:
    return Lags.of(history, ~(coding.is_option & coding.of_columns(disturbances)))


def _setpoints(rows: Rows, readings: list[int], disturbances: list[int]) -> list[list[int]]:
    """Pairs each disturbance with the nearest of the readings that seem to track it."""
    values, pairs = rows.values[evenly(rows.places, MOST_ROWS)].astype(float), dict[int, int]()
    for own in disturbances:
        tracking = (x for x in readings if x not in pairs and _tracks(values[:, x], values[:, own]))
        if gaps := {x: np.abs(values[:, x] - values[:, own]).mean() for x in tracking}:
            pairs[min(gaps, key=gaps.__getitem__)] = own
    return list(map(list, pairs.items()))


def _tracks(reading: np.ndarray, setpoint: np.ndarray) -> bool:
    offset = abs(reading.mean() - setpoint.mean())
    if not np.ptp(setpoint):
        return bool(offset < _CENTRED * reading.std())
    usual = min(np.abs(reading - setpoint.mean()).mean(), 2 * setpoint.std())
    # A sluggish loop is never near its setpoint, but is centred on it and follows it.
    follows = (
        np.cov(reading, setpoint)[0, 1] > _CENTRED * max(reading.std(), setpoint.std()) ** 2 / 2
    )
    is_centred = offset < _CENTRED * setpoint.std()
    return bool(np.abs(reading - setpoint).mean() < _NEARER * usual or (is_centred and follows))


class _Search:
    """Compares linear models that have more or less history, and more or fewer disturbances."""

    def __init__(
        self,
        rows: Rows,
        coding: Coding,
        predicted: list[int],
        disturbances: list[int],
        actions: Any,
    ) -> None:
        room = min(_WIDEST_HISTORY, rows.is_followed.sum() / _ROWS_FOR_A_FEATURE) / coding.size
        room = min(room, np.median(rows.last - rows.first) / 3)
        self._lags = _lags(max(x for x in EDGES if x <= max(room, 2)), coding, disturbances)
        self._column, self._disturbances = coding.column[self._lags.input], disturbances
        inputs, chosen = (
            coding(rows.values),
            evenly(rows.with_a_past(self._lags.history), MOST_ROWS),
        )
        outputs, acted = (np.flatnonzero(coding.of_columns(x)) for x in (predicted, actions))
        changes = (inputs[chosen + 1] - inputs[chosen])[:, outputs]
        self._plant = Regression.of(self._lags, inputs, rows, chosen, changes)
        # Each row gets the action before its own, so that the regression predicts the controller.
        shown = inputs.copy()
        shown[:, acted] = inputs[np.maximum(rows.places - 1, rows.first)][:, acted]
        self._controller = Regression.of(self._lags, shown, rows, chosen, inputs[chosen][:, acted])

    def unfelt(self, setpoints: list[int]) -> list[int]:
        unfelt: list[int] = []
        history = self.history([])
        for own in sorted(self._disturbances, key=lambda x: x not in setpoints):
            now, without = (self._used(x, history) for x in (unfelt, [*unfelt, own]))
            loss = (self._plant.errors(without) / self._plant.errors(now)).max() - 1
            if own in setpoints and loss < _UNFELT_SETPOINT:
                unfelt.append(own)
            elif loss < _UNFELT:
                # It may have a nonlinear effect, so it goes only if the controller acts on it.
                gains = self._controller.errors(without) / self._controller.errors(now)
                unfelt += [own] * bool(gains.max() > 2)
        return unfelt

    def history(self, unfelt: list[int]) -> int:
        lengths = [x for x in EDGES[2:] if x <= self._lags.history]
        errors = np.array(
            [np.log(self._plant.errors(self._used(unfelt, x))).mean() for x in lengths]
        )
        return lengths[int((errors <= errors.min() + _AS_GOOD).argmax())]

    def _used(self, unfelt: list[int], history: int) -> np.ndarray:
        return ~np.isin(self._column, unfelt) & (self._lags.reach <= history)
