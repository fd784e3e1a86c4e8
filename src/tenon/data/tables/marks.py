"""Finds out what each row of a table can be used for, and which rows end an episode."""

from collections.abc import Iterable, Mapping

import numpy as np

from tenon.data.tables.cells import in_order
from tenon.data.tables.functions import AFTER, ROW, Function
from tenon.data.tables.spacing import JITTER
from tenon.data.tables.steps import Marks
from tenon.data.tables.table import Table
from tenon.data.tables.timeline import Timeline
from tenon.errors import TenonError
from tenon.settings.table import TableOptions, columns_in


def marks_of(
    table: Table, timeline: Timeline, functions: Mapping[str, Function], options: TableOptions
) -> Marks:
    def read_of(side: str) -> list[str]:
        return [name for function in functions.values() for name in function.reads[side]]

    observed = _have(table, columns_in(options.observations))
    _number_words(table, observed & _among(table, timeline.rows), options)
    is_acted = _have(table, columns_in(options.actions, options.reward_column))
    is_whole = observed & is_acted & _have(table, read_of(ROW))
    if options.next_columns:
        is_observed = _have(table, options.next_columns.values())
    else:
        is_observed = observed & _have(table, read_of(AFTER))
        is_whole &= is_observed

    flags = {name: np.zeros(len(table), bool) for name in ("terminated", "truncated")}
    is_a_state = np.zeros(len(table), bool)
    for name, column in ((x, y) for x in flags if isinstance(y := getattr(options, x), str)):
        flags[name] = _flags(name, column, table, observed)
    is_flagged = flags["terminated"] | flags["truncated"]
    if not options.next_columns:
        timeline.drop_doubtful(is_whole, is_flagged)
    for name in flags.keys() & functions:
        function, first = functions[name], timeline.rows
        after, looks_ahead = first, function.reads_after and not options.next_columns
        if looks_ahead:
            are_near = timeline.spacing() <= (1 + JITTER) * timeline.period
            are_near &= ~is_flagged[first[:-1]]
            first, after = first[:-1][are_near], first[1:][are_near]
        known = (
            _have(table, function.reads[ROW])[first] & _have(table, function.reads[AFTER])[after]
        )
        first, after = first[known], after[known]
        found = function(table, first, after) != 0 if len(first) else np.zeros(0, bool)
        if looks_ahead and name == "terminated":
            is_a_state[after[found]] = True
            # A plant that stays tripped has tripped once.
            flags[name][after[found & ~is_a_state[first]]] = True
        else:
            flags[name][first[found]] = True

    for row in (x for x in table.unfinished if flags["terminated"][x] and not is_a_state[x]):
        raise TenonError(
            f"{table.unfinished[row]} That row ends an episode. End the line if it is whole, and "
            "otherwise delete it."
        )
    table.account.terminal = flags["terminated"]
    return Marks(
        is_observed, is_acted, is_whole, flags["terminated"], is_a_state, flags["truncated"]
    )


def _have(table: Table, names: Iterable[str]) -> np.ndarray:
    """Marks the rows that have a value in each of the columns."""
    have = np.ones(len(table), bool)
    for name in set(names):
        have &= ~table.columns[name].is_blank
    return have


def _among(table: Table, rows: np.ndarray) -> np.ndarray:
    among = np.zeros(len(table), bool)
    among[rows] = True
    return among


def _number_words(table: Table, observed: np.ndarray, options: TableOptions) -> None:
    settled = {*(options.choices or ()), *options.flag_columns, *options.next_columns.values()}
    for name, column in list(table.columns.items()):
        if column.words and name not in settled:
            names = list(dict.fromkeys([name, options.next_columns.get(name, name)]))
            table.columns |= zip(
                names, in_order([table.columns[x] for x in names], observed), strict=True
            )


def _flags(option: str, name: str, table: Table, observed: np.ndarray) -> np.ndarray:
    """A row that can't be observed may hold anything, as a row of units does."""
    values = table.columns[name].values
    for row in np.flatnonzero(np.isnan(values) & observed)[:1]:
        raise TenonError(
            f"{option} names {name!r}, which holds more than 0 and 1, or true and false "
            f"({table.place(row)}). Name another column, or pass a function."
        )
    return values == 1
