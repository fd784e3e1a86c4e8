"""A table of values over time, which an FMU's inputs follow."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenon.errors import TenonError, brief, needing
from tenon.settings.table import TableOptions

TIME = "time"
_READING = ("time", "time_unit", "day_first", "decimal", "sheet", "encoding")
_WITH_A_UNIT = re.compile(r"(.+?)\s+[\[(](.*)[\])]")

Units = Mapping[str, str | None]
"""Names, each with the unit that the FMU declares for it, if any."""


class InputTable:
    """Columns over time, under the names by which an FMU or its user knows them."""

    def __init__(self, source: Any, wanted: Units, reading: Mapping[str, Any]) -> None:
        """Reads the columns that have one of the `wanted` names, in any letter case."""
        times, columns, self.unused = _read(source, wanted, reading)
        self._columns: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        order = np.argsort(times, kind="stable")
        for name, values in columns.items():
            rows = order[np.isfinite(times + values)[order]]
            if not len(rows):
                raise TenonError(f"inputs has no number for {name}. Fill it in, or leave it out.")
            self._columns[name] = times[rows], values[rows]
        if not columns:
            raise TenonError(
                f"No column of inputs is an input of the FMU, observed, or read by a function. Its "
                f"columns are {brief(self.unused)}. Name them as the FMU does."
            )
        self.names = list(columns)
        self.span = float(np.nanmin(times)), float(np.nanmax(times))

    def values_of(self, name: str) -> np.ndarray:
        return self._columns[name][1]

    def at(self, times: np.ndarray, held: Collection[str]) -> np.ndarray:
        """Returns `[time, column]`, interpolated but for the `held` columns.

        Two rows with the same time make a jump, and the second one applies from then on.
        """
        columns = []
        for name, (known, values) in self._columns.items():
            # A sum of periods may fall just short of the row that it is meant to meet.
            last = (known.searchsorted(times + 1e-12 * np.abs(times), "right") - 1).clip(0)
            following = np.minimum(last + 1, len(known) - 1)
            gap = known[following] - known[last]
            share = ((times - known[last]) / np.where(gap > 0, gap, np.inf)).clip(0, 1)
            columns.append(
                values[last] + share * (name not in held) * (values[following] - values[last])
            )
        return np.column_stack(columns)


Columns = tuple[np.ndarray, dict[str, np.ndarray], list[str]]
"""The times, the wanted columns, and the names of the others."""


def _matched(header: Sequence[str], wanted: Units) -> dict[str, str]:
    """Returns the column of each wanted name, which may differ in case and may add the unit."""
    loose = {}
    found: dict[str, str] = {}
    for column in (x for x in header if x not in wanted):
        named = _WITH_A_UNIT.fullmatch(column.strip())
        loose[(named[1] if named else column).strip().casefold()] = column, named and named[2]
    for name, unit in wanted.items():
        column, given = (name, None) if name in header else loose.get(name.casefold(), ("", None))
        if unit and given and given.strip() != unit:
            raise TenonError(
                f"The column {brief(column)} is for {name}, which the FMU takes in {unit}. Convert "
                f"it, and call it {name} [{unit}]."
            )
        found |= {name: column} if column else {}
    return found


def _of_a_mapping(source: Mapping[str, Any], wanted: Units) -> Columns:
    try:
        arrays = {str(name): np.asarray(each, float) for name, each in source.items()}
        times = arrays.pop(TIME)
        if times.ndim != 1 or any(x.shape != times.shape for x in arrays.values()):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise TenonError(
            "inputs takes a table, or lists of one length, such as {'time': [0, 60], 'feed': "
            f"[1, 2]}}, not {brief(source)}."
        ) from None
    found = _matched(list(arrays), wanted)
    unused = [x for x in arrays if x not in found.values()]
    return times, {name: arrays[column] for name, column in found.items()}, unused


def _of_a_table(source: Any, wanted: Units, reading: Mapping[str, Any]) -> Columns:
    with needing("tables", "Reading a table"):
        from tenon.datasets.tables.sources import sheets_of
        from tenon.datasets.tables.table import read_table
    options = TableOptions(**{"time": TIME, **reading})
    sheets = sheets_of(source, replace(options, observations=[*wanted]))
    header = [name for name in sheets[0].header if name]
    by_key = {name.strip().casefold(): name for name in header}
    clocks = options.time if "time" in reading else None
    clocks = clocks or [by_key[x] for x in ("date", TIME) if x in by_key] or header[:1]
    found = _matched([x for x in header if x not in clocks], wanted)
    table = read_table(sheets, [*dict.fromkeys(found.values())], replace(options, time=clocks))
    assert table.times is not None
    for _, doubt in table.unfinished.values():
        raise TenonError(f"{doubt} If it is whole, end the line.")
    times = table.times.values
    # An FMU counts in seconds, so numbers in a column that is just called time do too.
    if table.times.doubt and clocks != [by_key.get(TIME)]:
        raise TenonError(
            f"The times of inputs are taken from {brief(clocks[0])}, and run to "
            f"{table.times.doubt}. Call that column time for seconds, or as in time [h]."
        )
    for name, column in table.columns.items():
        # A row without a time, such as one of units, isn't used.
        rows = [row for row in column.unreadable_rows if np.isfinite(times[row])]
        if rows or column.values.ndim > 1 or column.words[2:]:
            place = table.place(rows[0] if rows else 0)
            raise TenonError(f"{place}: {name} holds no number. Mend it, or leave it blank.")
    times = times - np.nanmin(times) if table.times.are_dates else times
    unused = [x for x in header if x not in (*clocks, *found.values())]
    return times, {name: table.columns[x].values for name, x in found.items()}, unused


def _read(source: Any, wanted: Units, reading: Mapping[str, Any]) -> Columns:
    for name in (name for name in reading if name not in _READING or isinstance(source, Mapping)):
        raise TenonError(
            f"reading can't take {name} here. For a file, it takes: {', '.join(_READING)}."
        )
    if isinstance(source, Mapping):
        return _of_a_mapping(source, wanted)
    try:
        return _of_a_table(source, wanted, reading)
    except TenonError as error:
        if not (
            named := re.search(r"\b(day_first|decimal|encoding|sheet|time_unit)\b", str(error))
        ):
            raise
        raise TenonError(f"{error} For an FMU, write reading={{'{named[1]}': ...}}.") from None
