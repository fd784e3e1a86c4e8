"""Calling a user's function of `(row, after)`, and finding out which columns it reads."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tenon.data.tables.cells import Column, in_order, word_key
from tenon.data.tables.sheets import Sheet
from tenon.data.tables.table import Table, read_table
from tenon.errors import TenonError, brief, fault, warn
from tenon.settings.table import TableOptions


class Coded(np.ndarray[Any, Any]):
    """Choices as numbers, which can also be compared with their words."""

    words: Sequence[str] = ()

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == self._code(other)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.isin and args[0] is self:
            return np.isin(np.asarray(self), list(map(self._code, args[1])), *args[2:], **kwargs)
        return super().__array_function__(function, types, args, kwargs)

    def _code(self, word: Any) -> Any:
        if not isinstance(word, str):
            return word
        if word_key(word) in (keys := list(map(word_key, self.words))):
            return keys.index(word_key(word))
        warn(f"A function looks for {word!r} in a column that holds only {list(self.words)}.")
        return -1

    def __ne__(self, other: object) -> Any:
        return ~(self == other)


class Rows(Mapping[str, np.ndarray]):
    def __init__(self, header: Sequence[str], read: Callable[[str], np.ndarray]) -> None:
        self._header, self._read = header, read

    def __getitem__(self, name: str) -> np.ndarray:
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._header

    def __iter__(self) -> Iterator[str]:
        return iter(self._header)

    def __len__(self) -> int:
        return len(self._header)


def array_of(column: Column) -> np.ndarray:
    if not column.words:
        return column.values
    coded = column.values.view(Coded)
    coded.words = column.words
    return coded


def dates_of(seconds: np.ndarray) -> np.ndarray:
    return (seconds * 1e3).round().astype("datetime64[ms]")


def columns_read_by(function: Any, sheets: Sequence[Sheet], options: TableOptions) -> list[str]:
    """By a trial on the first rows, so that a wide table's other columns needn't be kept."""
    if not callable(function):
        return []
    names: dict[str, np.ndarray] = {}
    plain = replace(options, time=None, episode=None, period=None, day_first=None)

    def read(name: str) -> np.ndarray:
        if is_the_time(name, sheets, options):
            return dates_of(np.zeros(2))
        if name not in names:
            column = read_table(sheets[:1], [name], plain, first_chunk=True).columns[name]
            names[name] = array_of(column._replace(values=np.resize(column.values, 2)))
        return names[name]

    # Any fault shows again in the real call.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        function(*[Rows(sheets[0].header, read)] * 2)
    return list(names)


def is_the_time(name: str, sheets: Sequence[Sheet], options: TableOptions) -> bool:
    return sheets[0].position(name) in map(sheets[0].position, options.time or ())


def computed(
    name: str, table: Table, rows: np.ndarray, steps: tuple[np.ndarray, ...], options: TableOptions
) -> np.ndarray:
    """A number for each step. `steps` are its two places in `rows`, which `table` is cut to."""

    def read(places: np.ndarray, column: str) -> np.ndarray:
        if table.times and is_the_time(column, table.sheets, options):
            seconds = table.times.seconds[rows[places]]
            return dates_of(seconds) if table.times.are_dates else seconds
        if column in table.columns:
            return array_of(table.columns[column].at(places))
        # The trial didn't come this way.
        late = read_table(table.sheets, [column], options).columns[column].at(rows[places])
        return array_of(in_order(late) if late.words and not np.isnan(late.values).any() else late)

    count = len(steps[0])
    with np.errstate(all="ignore"):
        pair = (Rows(table.sheets[0].header, partial(read, places)) for places in steps)
        try:
            result = getattr(options, name)(*pair)
        except (TypeError, ValueError) as error:
            raise TenonError(
                f"The {name} function raised {type(error).__name__}: {fault(error)}\nIt gets "
                "(row, after), whose entries are arrays with all steps. Use NumPy's functions on "
                "them, such as np.maximum and np.where."
            ) from error
    values = np.asarray(result)
    if values.dtype.kind not in "biuf" or values.shape not in ((count,), (count, 1), ()):
        short = len(values) if values.ndim and len(values) < count else 0
        raise TenonError(
            f"{name} returned {brief(result)}, of shape {values.shape}, for {count:,} steps, so "
            f"{table.place(rows[steps[0][short]])} has no number. Return one for each row."
        )
    values = np.broadcast_to(values.ravel(), count).astype(float)
    for step in np.flatnonzero(~np.isfinite(values))[:1]:
        first = rows[steps[0][~np.isfinite(values)]].min()
        raise TenonError(
            f"{table.place(first)}: {name} returned {values[step]}. Have it return a finite number "
            "for every row."
        )
    return values
