"""Arranges a table's columns as the observations and actions that the user named."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tenon.datasets.demonstrations.columns import Columns
from tenon.datasets.tables.cells import Column
from tenon.datasets.tables.steps import Steps
from tenon.datasets.tables.table import Table
from tenon.errors import TenonError
from tenon.settings.table import Layout, TableOptions, columns_in, leaves
from tenon.spaces import inferred, tree
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord

_BLOCK = 2**18
"""Rows are copied so many at a time, which needs little memory besides the copy."""


def require_fitting_columns(table: Table, options: TableOptions) -> None:
    """Refuses bounds on words, and a next column of another kind than its observed one."""
    for name in (x for x in options.bounds or () if table.columns[x].words):
        raise TenonError(f"bounds names {name!r}, which holds words. List them in choices instead.")
    for name, following in options.next_columns.items():
        ours, theirs = table.columns[name], table.columns[following]
        if (ours.values.shape, bool(ours.words)) != (theirs.values.shape, bool(theirs.words)):
            raise TenonError(
                f"{following!r} holds another kind of value than {name!r}, whose next value it is "
                "to be. Check next_observations and its order."
            )


def described(
    table: Table, used: np.ndarray, options: TableOptions
) -> tuple[SpacePair, TableRecord]:
    """Returns the spaces that the `used` rows suggest, and the names of their elements."""

    def space(side: str, names: list[str], is_scalar: bool) -> Any:
        elements = [(x, values) for x in names for values in table.columns[x].elements]
        counts = [len(table.columns[name].words) for name, _ in elements]
        summaries = [inferred.Values.of(values[used & ~np.isnan(values)]) for _, values in elements]
        if side == "observation":
            return inferred.observation_space(summaries, counts, is_scalar)
        if any(counts) and not all(counts):
            raise TenonError(
                f"The action {names} mixes choices with numbers, and a vector is one or the other. "
                'Give each kind a key of its own: actions={"switches": [...], "levels": [...]}.'
            )
        bounds = [(options.bounds or {}).get(name) for name, _ in elements]
        return inferred.action_space(summaries, counts, bounds, is_scalar)

    sides = {"observation": options.observations, "action": options.actions}
    spaces = (_by_leaf(x, table, partial(space, side), inferred.keyed) for side, x in sides.items())
    record = TableRecord(
        {
            leaf: [each for name in names for each in _element_names(name, table.columns[name])]
            for side, layout in sides.items()
            for leaf, names in leaves(layout, side)
        },
        {
            x: list(y.words)
            for x, y in table.columns.items()
            if y.words and x not in options.flag_columns
        },
        {},
    )
    return SpacePair(*spaces), record


def continuous_actions(spaces: SpacePair, options: TableOptions) -> set[str]:
    """Returns the columns of the actions that are no choices."""
    by_leaf = dict(tree.leaves(spaces.action, "action"))
    found = leaves(options.actions, "action")
    return {x for leaf, names in found if np.dtype(by_leaf[leaf].dtype).kind == "f" for x in names}


def arrays(
    table: Table, steps: Steps, means: Mapping[str, np.ndarray], options: TableOptions
) -> tuple[Columns, Columns]:
    """Returns all episodes' observations and actions. It takes the columns out of the table.

    `means` are the actions, as `[step, element]`, that replace those of the steps' first rows.
    """
    ends = steps.ends[steps.has_final]
    observed = np.insert(steps.first, ends + 1, steps.after[ends])
    finals = ends + 1 + np.arange(len(ends))
    uses = Counter(columns_in(options.observations, options.actions))
    kept = {*uses, *options.next_columns.values()}
    table.columns = {name: x for name, x in table.columns.items() if name in kept}

    def array(rows: np.ndarray, names: list[str], is_scalar: bool) -> np.ndarray:
        are_choices = all(table.columns[name].words for name in names)
        width = sum(len(table.columns[name].elements) for name in names)
        values, done = np.empty((len(rows), width), np.int64 if are_choices else float), 0
        for name in names:
            for index, element in enumerate(table.columns[name].elements):
                for block in (slice(x, x + _BLOCK) for x in range(0, len(rows), _BLOCK)):
                    values[block, done] = element[rows[block]]
                if rows is observed and (following := options.next_columns.get(name)):
                    values[finals, done] = table.columns[following].elements[index][rows[finals]]
                if rows is steps.first and name in means:
                    values[:, done] = means[name][:, index]
                done += 1
            uses[name] -= 1
            if not uses[name] and name not in options.next_columns.values():
                del table.columns[name]
        return values[:, 0] if is_scalar else values

    done = _by_leaf(options.actions, table, partial(array, steps.first), dict)
    return _by_leaf(options.observations, table, partial(array, observed), dict), done


def _by_leaf(
    layout: Layout, table: Table, leaf: Callable[[list[str], bool], Any], join: Callable[[Any], Any]
) -> Any:
    """Calls `leaf` with each leaf's columns and whether it is a scalar, and nests the results."""
    if isinstance(layout, dict):
        return join({key: _by_leaf(inner, table, leaf, join) for key, inner in layout.items()})
    if isinstance(layout, str):
        return leaf([layout], table.columns[layout].values.ndim == 1)
    return leaf(layout, False)


def _element_names(name: str, column: Column) -> list[str]:
    if column.values.ndim == 1:
        return [name]
    return [f"{name}[{index}]" for index in range(column.values.shape[1])]
