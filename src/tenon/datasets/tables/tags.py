"""A historian's long format, in which each line holds a time, a tag's name and one value."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tenon.datasets.demonstrations.limits import require_room
from tenon.datasets.tables.account import Account, Fate
from tenon.datasets.tables.cells import MAX_WORDS, Cells, are_equal
from tenon.datasets.tables.numbers import as_text
from tenon.datasets.tables.sheets import key
from tenon.datasets.tables.spacing import JITTER, in_a_repeated_hour, usual_spacing
from tenon.errors import TenonError
from tenon.settings.table import TableOptions

if TYPE_CHECKING:
    from tenon.datasets.tables.table import Table

_OTHER = -1
_ON_THE_GRID = 0.05
"""How near a row must be to a step's time, in periods, for no other to be added there."""


class Tags:
    """Hands each line's value to its own tag's `Cells`, so that each tag is read as a column."""

    def __init__(self, cells: Mapping[str, Cells], names: str, values: str) -> None:
        self._cells, self._names, self._values = cells, names, values
        self._wanted = {x: code for code, name in enumerate(cells) for x in (key(name), name)}
        self._found: dict[str, int] = {}
        self._codes = [np.zeros(0, np.int32)]

    @property
    def found(self) -> list[str]:
        """One spelling of each tag that occurs, and any other that was asked for."""
        spellings = {tag if tag in self._cells else key(tag): tag for tag in self._found if tag}
        return list(spellings.values())

    def add(self, cells: Mapping[str, pd.Series]) -> None:
        codes, distinct = as_text(cells[self._names]).factorize()
        for tag in (tag for tag in distinct if tag not in self._found):
            self._found[tag] = self._wanted.get(tag, self._wanted.get(key(tag), _OTHER))
        if len(self._found) > MAX_WORDS:
            raise TenonError(f"{self._names!r} has over {MAX_WORDS:,} tags. Name another column.")
        self._codes.append(own := np.array([self._found[x] for x in distinct], np.int32)[codes])
        for code, column in enumerate(self._cells.values()):
            column.add(cells[self._values][own == code])

    def codes(self) -> np.ndarray:
        """Returns the index of each line's tag among the wanted ones."""
        return np.concatenate(self._codes)


def gathered_by_time(table: "Table", codes: np.ndarray, options: TableOptions) -> "Table":
    """Makes one row of the lines for each time. A line that fits in none gets a row to itself."""
    assert table.times is not None
    fates, time = table.account.fates, table.times.values
    sheets = np.searchsorted(table.ends, np.arange(len(table)), side="right")
    units = sheets if table.labels is None else sheets * (MAX_WORDS + 2) + table.labels + 1
    is_other = (codes == _OTHER) & (fates == Fate.OPEN)
    table.account.settle(np.flatnonzero(~is_other & np.isnan(time)), Fate.NO_TIME)
    lines = np.flatnonzero(~is_other & (fates == Fate.OPEN))
    if table.times.are_local:
        lines = lines[np.lexsort((codes[lines], units[lines]))]
        is_same = (np.diff(codes[lines]) == 0) & (np.diff(units[lines]) == 0)
        table.account.settle(lines[in_a_repeated_hour(time[lines], is_same)], Fate.TWICE)
    lines = lines[np.lexsort((codes[lines], time[lines], units[lines]))]
    spacing = np.where(np.diff(units[lines]) == 0, np.diff(time[lines]), np.inf)
    _drop_repeats(table, codes, lines, spacing)

    row_of = np.full(len(table), -1)
    row_of[lines] = _rows(codes[lines], time[lines], units[lines], spacing)
    firsts = lines[np.flatnonzero(np.diff(row_of[lines], prepend=-1))]
    apart, at_its_time = np.flatnonzero(fates != Fate.OPEN), row_of.copy()
    row_of[apart] = len(firsts) + np.arange(len(apart))
    added, added_times = _grid(firsts, time, units, options)
    # Each row takes its place and its label from one line.
    sources = np.concatenate([firsts, apart, added])
    times = np.concatenate([time[firsts], time[apart], added_times])
    own_fates = np.zeros(len(sources), np.int8)
    own_fates[row_of[apart]] = fates[apart]
    order = np.lexsort((times, sheets[sources]))
    new_row, at_its_time = (np.append(np.argsort(order), -1)[x] for x in (row_of, at_its_time))

    require_room(8 * len(order) * sum(len(x.elements) for x in table.columns.values()))
    columns = {}
    for code, (name, column) in enumerate(table.columns.items()):
        blank = 0.0 if name in options.flag_columns else np.nan
        values = np.full((len(order), *column.values.shape[1:]), blank)
        own = np.flatnonzero(codes == code)
        values[new_row[own]] = column.values
        unknown = at_its_time[np.append(own[column.unreadable_rows], own[fates[own] == Fate.TWICE])]
        columns[name] = column._replace(values=values, unreadable_rows=unknown[unknown >= 0])
    passed_over = table.account.passed_over.copy()
    passed_over["of other tags"] = int(is_other.sum())
    weights = np.bincount(new_row[~is_other], minlength=len(order))
    return replace(
        table,
        columns=columns,
        times=table.times._replace(values=times[order]),
        labels=None if table.labels is None else table.labels[sources[order]],
        numbers=table.numbers[sources[order]],
        ends=np.cumsum(np.bincount(sheets[sources], minlength=len(table.ends))),
        account=Account(table.account.lines, passed_over, own_fates[order], weights),
        unfinished={
            int(new_row[x]): text for x, text in table.unfinished.items() if not is_other[x]
        },
    )


def _drop_repeats(
    table: "Table", codes: np.ndarray, lines: np.ndarray, spacing: np.ndarray
) -> None:
    """Of a tag's lines for one time, keeps one if they agree, and otherwise none."""
    is_again = np.append(False, (spacing == 0) & (np.diff(codes[lines]) == 0))[: len(lines)]
    group, differs = np.cumsum(~is_again), np.zeros(len(lines), bool)
    for code, column in enumerate(table.columns.values()):
        later = np.flatnonzero(is_again & (codes[lines] == code))
        own = np.flatnonzero(codes == code)
        pair = (column.values[own.searchsorted(lines[x])] for x in (later - 1, later))
        differs[later] = ~are_equal(*pair)
    table.account.settle(lines[np.isin(group, group[differs])], Fate.TWICE)
    table.account.settle(lines[is_again], Fate.REPEATED)


def _rows(
    codes: np.ndarray, time: np.ndarray, units: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """Numbers the sorted lines by row. The tags of one poll may be stamped a moment apart."""
    if not len(codes):
        return codes
    busiest = codes == np.bincount(codes).argmax()
    slack = JITTER * usual_spacing(
        np.where(np.diff(units[busiest]), np.inf, np.diff(time[busiest]))
    )
    poll = np.cumsum(np.append(0, spacing > slack))
    late = time - time[np.searchsorted(poll, poll)] > slack
    order = np.lexsort((codes, poll))
    again = (np.diff(poll[order]) == 0) & (np.diff(codes[order]) == 0) & (np.diff(time[order]) > 0)
    # Lines that drag on, or that give a tag at two times, are no single poll.
    is_mixed = np.isin(poll[1:], np.append(poll[late], poll[order][1:][again]))
    return np.cumsum(np.append(0, spacing > np.where(is_mixed, 0, slack)))


def _grid(
    firsts: np.ndarray, time: np.ndarray, units: np.ndarray, options: TableOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Returns an empty row, for `hold` to fill, at each step's time that has no row of its own.

    Each is given as the line before it, and its time.
    """
    if not (options.period and options.hold and len(firsts)):
        return firsts[:0], time[:0]
    longest = max(options.hold.values()) if isinstance(options.hold, dict) else options.hold
    unit, own = units[firsts], time[firsts]
    start = own[np.searchsorted(unit, unit)]
    following = np.where(np.append(np.diff(unit), 1), own, np.roll(own, -1))
    first = np.floor((own - start) / options.period + _ON_THE_GRID) + 1
    last = np.minimum(following - _ON_THE_GRID * options.period, own + longest)
    counts = np.maximum(np.floor((last - start) / options.period) + 1 - first, 0)
    require_room(int(8 * counts.sum()))
    before = np.repeat(np.arange(len(firsts)), counts.astype(int))
    steps = first[before] + np.arange(len(before)) - np.searchsorted(before, before)
    return firsts[before], start[before] + options.period * steps
