"""Puts into words what a log can't show, and refuses one that can't show any action's effect."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from tenon.datasets.held_out import evenly
from tenon.datasets.variation import LITTLE, Sample, variation_of
from tenon.dynamics.columns import Coding, Columns
from tenon.dynamics.linear import MOST_ROWS, Lags, Regression
from tenon.dynamics.logged_controller import RETURN
from tenon.dynamics.measures import Errors
from tenon.dynamics.plant import Plant
from tenon.dynamics.rows import Rows
from tenon.dynamics.structure import Structure
from tenon.errors import TenonError
from tenon.replay.trajectory import View

_TOGETHER = 0.1
"""The least spread of a combination of standardized actions that counts as moving them apart."""
_LARGEST_GROUP, _MOST_GROUPS = 3, 10_000
_AFFECTED, _UNAFFECTED, _FAR_OFF = 0.15, 0.01, 0.15
_BETTER, _SOON = 0.9, 3


class Gaps(NamedTuple):
    notes: list[str]
    tangled: list[int]
    """The actions whose own effect the log can't show."""


def about_actions(rows: Rows, columns: Columns, structure: Structure) -> Gaps:
    """Returns what the log can't show about its actions. Raises if that is everything."""
    values = rows.values[evenly(rows.steps, MOST_ROWS)].astype(float)
    still = [x for x in columns.actions if not np.ptp(rows.values[:, x])]
    moved = [x for x in columns.actions if x not in still]
    fixed = _fixed_by_the_readings(rows, columns, structure, moved)
    if len(fixed) == len(moved):
        how = "is a fixed function of the readings" if fixed else "never changed"
        raise TenonError(
            f"This log can't show the effect of {columns.listed(columns.actions)}: the action "
            f"{how}, and no setpoint changed. A model would mistake the controller for the plant. "
            "If a setpoint did change, name it in disturbances. Otherwise, log a while with "
            "setpoint changes, or with a small test signal added to the action."
        )
    notes = [f"{columns.names[x]} never moved, so its effect is unknown." for x in still]
    notes += [
        f"{columns.names[x]} is nearly a fixed function of the readings, so its effect can't be "
        "told from theirs. Log a while with a test signal on it."
        for x in fixed
    ]
    groups = _moved_together(values, moved)
    notes += [
        f"{columns.listed(x)} hardly ever moved apart, so the effect of each is unknown."
        for x in groups
    ]
    for column in (x for x in moved if columns.options[x] is None):
        own, name = values[:, column], columns.names[column]
        low, high, declared = own.min(), own.max(), columns.high[column] - columns.low[column]
        if (share := max((own == low).mean(), (own == high).mean())) > 0.75:
            notes.append(
                f"{name} stood at {np.median(own):.4g} for {share:.0%} of the time, so its effect "
                "is known only under the conditions in which it moved."
            )
        elif high - low < 0.8 * declared:
            notes.append(f"{name} was only ever between {low:.4g} and {high:.4g}.")
    for column in (x for x in moved if columns.options[x] is not None):
        if len(unused := np.setdiff1d(columns.options[column], rows.values[:, column])):
            listed = ", ".join(f"{x:g}" for x in unused)
            notes.append(f"{columns.names[column]} was never {listed}, so that effect is unknown.")
    return Gaps(notes, [*fixed, *(x for group in groups for x in group)])


def about_disturbances(plant: Plant) -> Iterator[str]:
    structure, columns = plant.structure, plant.columns
    still = [x for x in structure.disturbances if not np.ptp(plant.rows.values[:, x])]
    if still:
        yield f"Never changed, so of unknown effect: {columns.listed(still)}."
    if unfelt := [x for x in structure.unfelt if x not in still]:
        yield (
            f"Taken to act only through the controller: {columns.listed(unfelt)}. The log can't "
            "show whether the plant feels that directly too."
        )


def about_roles(plant: Plant, errors: Errors) -> Iterator[str]:
    """Yields a warning for each column that seems to be on the wrong side of `disturbances`."""
    structure, names = plant.structure, plant.columns.names
    predictions = _Predictions(plant)
    for column in (x for x in structure.disturbances if x not in structure.unfelt):
        if (gain := predictions.gain(column, plant.columns.actions)) > _AFFECTED:
            yield (
                f"The actions seem to affect {names[column]}: knowing them removes {gain:.0%} of "
                "the error in predicting it. A disturbance is replayed whatever a policy does. "
                "Leave it out of disturbances, unless the controller only acts ahead of it."
            )
    for reading, column in enumerate(structure.predicted):
        others = [x for x in range(len(names)) if x != column]
        # Further ahead, the logged actions would give away an upset that they answered.
        is_followed = (errors.model < _BETTER * errors.no_change)[:_SOON, reading].any()
        if predictions.gain(column, others) < _UNAFFECTED and not is_followed:
            yield (
                f"{names[column]} can't be predicted from anything but its own past, and the "
                "actions don't seem to affect it. If so, name it in disturbances."
            )


def about_scores(scores: dict[str, list[float]]) -> Iterator[str]:
    real, simulated = scores.get(RETURN, (0, 0))
    if abs(simulated - real) > _FAR_OFF * abs(real):
        yield (
            f"The model gives the logged controller a return of {simulated:.4g}, and it really had "
            f"{real:.4g}. The model misses something, such as a column that the plant or the "
            "controller responds to. Comparisons widen their intervals by that gap."
        )


def _fixed_by_the_readings(
    rows: Rows, columns: Columns, structure: Structure, moved: list[int]
) -> list[int]:
    if not moved or any(np.ptp(rows.values[:, x]) for x in structure.unfelt):
        return []
    coding, chosen = structure.coding, rows.only(rows.places < 4 * MOST_ROWS)
    seen = coding(chosen.values)[:, ~coding.of_columns(columns.actions)]
    actions = Coding.of(chosen.values, moved, [None] * len(columns))(chosen.values)
    sample = Sample.of(View((seen,), None), actions, chosen.places == chosen.first, chosen.steps)
    return (
        [] if sample is None else np.compress(variation_of(sample).shares < LITTLE, moved).tolist()
    )


def _moved_together(values: np.ndarray, moved: list[int]) -> list[list[int]]:
    """Returns the groups of actions that nearly satisfy a linear equation."""
    standard = (values[:, moved] - values[:, moved].mean(0)) / (values[:, moved].std(0) + 1e-30)
    products, groups = standard.T @ standard / len(standard), list[list[int]]()
    for size in range(2, min(len(moved), _LARGEST_GROUP) + 1):
        for group in islice(combinations(range(len(moved)), size), _MOST_GROUPS):
            is_new = not any(set(x) <= set(group) for x in groups)
            if is_new and np.linalg.eigvalsh(products[np.ix_(group, group)])[0] < _TOGETHER**2:
                groups.append(list(group))
    merged: list[set[int]] = []
    for own in map(set, groups):
        merged = [x for x in merged if not x & own] + [own.union(*(x for x in merged if x & own))]
    return [[moved[x] for x in sorted(own)] for own in merged]


class _Predictions:
    """Linear predictions of every input of a model, from the history of all of them.

    A setpoint isn't among those. With it, the controller's actions would tell nothing new.
    """

    def __init__(self, plant: Plant) -> None:
        rows, structure = plant.rows, plant.structure
        self._shown = list(dict.fromkeys(structure.coding.column.tolist()))
        coding = Coding.of(rows.values, self._shown, [None] * len(plant.columns))
        lags = Lags.of(min(max(structure.history, 4), 16), np.ones(coding.size, bool))
        inputs, chosen = coding(rows.values), evenly(rows.with_a_past(lags.history), MOST_ROWS)
        changes = inputs[chosen + 1] - inputs[chosen]
        self._regression = Regression.of(lags, inputs, rows, chosen, changes)
        self._columns = coding.column[lags.input]

    def gain(self, column: int, sources: Any) -> float:
        """Returns the share of the error in predicting a column that knowing `sources` removes."""
        subsets = np.ones(len(self._columns), bool), ~np.isin(self._columns, sources)
        knowing, blind = (self._regression.errors(x)[self._shown.index(column)] for x in subsets)
        return 1 - (knowing + 1e-3) / (blind + 1e-3)
