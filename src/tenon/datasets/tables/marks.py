"""Finds out what each row of a table can be used for."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tenon.datasets.tables.cells import in_order
from tenon.datasets.tables.ends import Ends
from tenon.datasets.tables.functions import AFTER, ROW, Function
from tenon.datasets.tables.table import Table
from tenon.datasets.tables.timeline import Timeline
from tenon.settings.table import TableOptions, columns_in


class Marks(NamedTuple):
    """What is known of each row of the table. The last three are those of `Ends`."""

    is_observed: np.ndarray
    """It has all that is read of the row that a step leads to."""
    is_acted: np.ndarray
    """It has its action and its reward."""
    is_whole: np.ndarray
    """It has all that is read of the row that begins a step."""
    is_terminal: np.ndarray
    is_a_state: np.ndarray
    is_truncated: np.ndarray


def marks_of(
    table: Table, ends: Ends, functions: Mapping[str, Function], options: TableOptions
) -> Marks:
    def read_of(side: str) -> list[str]:
        return [name for function in functions.values() for name in function.reads[side]]

    observed = table.have(columns_in(options.observations))
    is_acted = table.have(columns_in(options.actions, options.reward_column))
    is_whole = observed & is_acted & table.have(read_of(ROW))
    if options.next_columns:
        return Marks(table.have(options.next_columns.values()), is_acted, is_whole, *ends)
    is_observed = observed & table.have(read_of(AFTER))
    return Marks(is_observed, is_acted, is_whole & is_observed, *ends)


def number_words(table: Table, timeline: Timeline, options: TableOptions) -> None:
    """Gives each column of words its choices: those in the rows that can be observed."""
    observed = np.zeros(len(table), bool)
    observed[timeline.rows] = True
    observed &= table.have(columns_in(options.observations))
    settled = {*(options.choices or ()), *options.flag_columns}
    # An observed column shares its list of words with its next one.
    groups = defaultdict(list)
    for name, column in table.columns.items():
        if column.words and name not in settled:
            groups[id(column.words)].append(name)
    for names in groups.values():
        numbered = in_order([table.columns[x] for x in names], observed)
        table.columns |= zip(names, numbered, strict=True)
