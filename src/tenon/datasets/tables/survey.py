"""Describes every column of a table, before any is chosen."""

from dataclasses import replace
from typing import Any

import numpy as np

from tenon.datasets.tables.account import Fate
from tenon.datasets.tables.cells import Column
from tenon.datasets.tables.repeats import drop_doubtful, drop_repeats
from tenon.datasets.tables.sheets import key
from tenon.datasets.tables.sources import sheets_of
from tenon.datasets.tables.summary import dropped_rows, duration, of_the_rows
from tenon.datasets.tables.table import read_table
from tenon.datasets.tables.timeline import Timeline
from tenon.errors import brief
from tenon.settings.table import TableOptions


def survey(source: Any, options: TableOptions) -> list[str]:
    options = replace(options, reward=None, terminated=None, truncated=None, hold=None)
    sheets = sheets_of(source, options)
    header = read_table(sheets, [], options).header if options.tags else sheets[0].header
    places = list(map(key, options.place_columns))
    names = [x for x in header if x and header.count(x) == 1 and key(x) not in places]
    table = read_table(sheets, names, options)
    timeline = Timeline(table, options)
    if table.times:
        drop_repeats(table, timeline, options)
        drop_doubtful(timeline, np.ones(len(table), bool), np.zeros(len(table), bool))
    dropped = table.account.tallies()
    dropped.pop(Fate.OPEN, None)
    apart = f", {duration(timeline.period, table)} apart" if table.times else ""
    return [
        f"{len(table):,} rows{apart}",
        *dropped_rows(dropped, table),
        *of_the_rows(table, timeline, {}, options),
        *(f"  {name!r}: {_described(column)}" for name, column in table.columns.items()),
    ]


def _described(column: Column) -> str:
    known = column.values[~column.is_blank]
    if not len(known):
        return f"text, such as {brief(column.unreadable)}" if column.unreadable else "blank"
    if column.words:
        words = [column.words[int(code)] for code in np.unique(known)]
        kind = f"{'choices' if len(words) > 1 else 'constant'}: {brief(words)}"
    else:
        kind = (
            f"{known.min():g} to {known.max():g}"
            if np.ptp(known)
            else f"constant: {known.flat[0]:g}"
        )
        kind = f"vectors of {known.shape[1]}, {kind}" if known.ndim > 1 else kind
    blanks = len(column.values) - len(known)
    return kind + f"; {blanks:,} blank" * bool(blanks)
