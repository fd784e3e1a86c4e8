"""Finds the rows of a table that end an episode."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tenon.datasets.tables.functions import AFTER, ROW, Function
from tenon.datasets.tables.repeats import drop_doubtful
from tenon.datasets.tables.spacing import JITTER
from tenon.datasets.tables.table import Table
from tenon.datasets.tables.timeline import Timeline
from tenon.errors import TenonError
from tenon.settings.table import TableOptions, columns_in


class Ends(NamedTuple):
    is_terminal: np.ndarray
    is_a_state: np.ndarray
    """The row is a terminal state, and so begins no step, whatever it holds."""
    is_truncated: np.ndarray


def ends_of(
    table: Table, timeline: Timeline, functions: Mapping[str, Function], options: TableOptions
) -> Ends:
    flags = {name: _flagged(name, table, options) for name in ("terminated", "truncated")}
    # As a step of its own, the row would be `after` twice, and a penalty would be paid twice.
    pays_on_arrival = (
        "reward" in functions and options.terminated in functions["reward"].reads[AFTER]
    )
    is_a_state = flags["terminated"] & pays_on_arrival
    ahead = [
        x for x in flags if x in functions and functions[x].reads_after and not options.next_columns
    ]
    for name in (x for x in flags if x in functions and x not in ahead):
        flags[name][_found(functions[name], table, timeline.rows, timeline.rows)[0]] = True
    is_flagged = flags["terminated"] | flags["truncated"]
    if not options.next_columns:
        # A function must not see rows of two times as neighbours.
        drop_doubtful(timeline, table.have(table.columns), is_flagged)
    for name in ahead:
        rows = timeline.rows
        are_near = (timeline.spacing() <= (1 + JITTER) * timeline.period) & ~is_flagged[rows[:-1]]
        first, after = _found(functions[name], table, rows[:-1][are_near], rows[1:][are_near])
        if name == "truncated":
            flags[name][first] = True
        else:
            is_a_state[after] = True
            # A plant that stays tripped has tripped once.
            flags[name][after[~is_a_state[first]]] = True

    for row, (name, text) in table.unfinished.items():
        if flags["terminated"][row] or name in options.flag_columns:
            raise TenonError(
                f"{text} That row may end an episode. End the line if it is whole, and otherwise "
                "delete it."
            )
    table.account.terminal = flags["terminated"]
    return Ends(flags["terminated"], is_a_state, flags["truncated"])


def _found(
    function: Function, table: Table, first: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Keeps only the pairs of rows whose needed cells are present and that make `function` true."""
    known = table.have(function.reads[ROW])[first] & table.have(function.reads[AFTER])[after]
    first, after = first[known], after[known]
    is_true = function(table, first, after) != 0 if len(first) else np.zeros(0, bool)
    return first[is_true], after[is_true]


def _flagged(option: str, table: Table, options: TableOptions) -> np.ndarray:
    """Marks the rows in which the option's column is true, if it names one."""
    if not isinstance(name := getattr(options, option), str):
        return np.zeros(len(table), bool)
    values = table.columns[name].values
    # A row that can't be observed may hold anything, as a row of units does.
    for row in np.flatnonzero(np.isnan(values) & table.have(columns_in(options.observations)))[:1]:
        raise TenonError(
            f"{option} names {name!r}, which holds more than 0 and 1, or true and false "
            f"({table.place(row)}). Name another column, or pass a function."
        )
    return values == 1
