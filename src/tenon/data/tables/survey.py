"""A look at every column of a table, before any is chosen."""

from typing import Any

import numpy as np

from tenon.data.tables.cells import Column
from tenon.data.tables.sheets import key, sheets_of
from tenon.data.tables.summary import duration, of_the_rows
from tenon.data.tables.table import read_table
from tenon.data.tables.timeline import Timeline
from tenon.errors import brief
from tenon.settings.table import TableOptions


def survey(source: Any, options: TableOptions) -> list[str]:
    sheets = sheets_of(source, options)
    header, places = sheets[0].header, list(map(key, options.place_columns))
    names = [x for x in header if x and header.count(x) == 1 and key(x) not in places]
    table = read_table(sheets, names, options)
    lines = [f"{len(table.numbers):,} rows"]
    if table.times is not None:
        bare = TableOptions(time=options.time, episode=options.episode, period=options.period)
        found = Timeline(table._replace(columns={}), bare).findings
        lines = [f"{lines[0]}, {duration(found.period)} apart", *of_the_rows(found, table, bare)]
    return lines + [f"  {name!r}: {_described(x)}" for name, x in table.columns.items()]


def _described(column: Column) -> str:
    known = column.values[~np.isnan(column.values)]
    if not len(known):
        return f"text, such as {brief(column.unreadable)}" if column.unreadable else "blank"
    if column.words:
        kind = f"{'choices' if len(column.words) > 1 else 'constant'}: {brief(list(column.words))}"
    else:
        kind = f"{known.min():g} to {known.max():g}" if np.ptp(known) else f"constant: {known[0]:g}"
    blanks = len(column.values) - len(known)
    return kind + f"; {blanks:,} blank" * bool(blanks)
