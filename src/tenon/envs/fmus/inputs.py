"""A table of values over time, which an FMU's inputs follow."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenon.errors import TenonError, brief, needing
from tenon.settings.table import TableOptions

TIME = "time"


class InputTable:
    """Columns over time, under the names by which an FMU or its user knows them."""

    def __init__(self, source: Any, wanted: Sequence[str]) -> None:
        """Reads the columns that have one of the `wanted` names, in any letter case."""
        read = _of_a_mapping if isinstance(source, Mapping) else _of_a_table
        times, columns, self.unused = read(source, wanted)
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


def _matched(header: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """Returns the column of each wanted name. Letter case counts only between two such names."""
    loose = {x.strip().casefold(): x for x in header if x not in wanted}
    found = {x: x if x in header else loose.get(x.casefold()) for x in wanted}
    return {name: column for name, column in found.items() if column is not None}


def _of_a_mapping(source: Mapping[str, Any], wanted: Sequence[str]) -> Columns:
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


def _of_a_table(source: Any, wanted: Sequence[str]) -> Columns:
    with needing("tables", "Reading a table"):
        from tenon.datasets.tables.sources import sheets_of
        from tenon.datasets.tables.table import read_table
    sheets = sheets_of(source, TableOptions(observations=[TIME, *wanted]))
    header = [name for name in sheets[0].header if name]
    clock = _matched(header, [TIME]).get(TIME, header[0])
    found = _matched([x for x in header if x != clock], wanted)
    # An FMU counts in seconds, so a column that is just called time does too.
    options = TableOptions(time=[clock], time_unit="s" if clock.casefold() == TIME else None)
    table = read_table(sheets, list(dict.fromkeys(found.values())), options)
    assert table.times is not None
    if table.times.doubt:
        raise TenonError(
            f"The times of inputs are taken from {brief(clock)}, and run to {table.times.doubt}. "
            "Call that column time for seconds, or give its unit, as in time [h]."
        )
    for name, column in table.columns.items():
        if len(column.unreadable_rows) or column.values.ndim > 1 or column.words[2:]:
            row = column.unreadable_rows[0] if len(column.unreadable_rows) else 0
            raise TenonError(
                f"{table.place(row)}: {name} holds no number. Mend it, or leave it blank."
            )
    times = table.times.values
    times = times - np.nanmin(times) if table.times.are_dates else times
    unused = [x for x in header if x not in (clock, *found.values())]
    return times, {name: table.columns[x].values for name, x in found.items()}, unused
