"""Calls a user's function of `(row, after)`, and finds out which columns it reads."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tenon.datasets.tables.cells import Column, word_key
from tenon.datasets.tables.sheets import key, position
from tenon.datasets.tables.table import Table
from tenon.errors import TenonError, brief, fault, warn
from tenon.settings.table import TableOptions

ROW, AFTER = "row", "after"


class Coded(np.ndarray[Any, Any]):
    """Choices as numbers, which can also be compared with their words."""

    words: Sequence[str] = ()

    def __array_finalize__(self, source: Any) -> None:
        self.words = getattr(source, "words", ())

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """Arithmetic gives plain numbers, which stand for no words."""
        plain = (np.asarray(x) if isinstance(x, Coded) else x for x in inputs)
        options |= {"out": tuple(map(np.asarray, options["out"]))} if "out" in options else {}
        return getattr(ufunc, method)(*plain, **options)

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == self._code(other)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.isin and args[0] is self:
            return np.isin(np.asarray(self), list(map(self._code, args[1])), *args[2:], **kwargs)
        return super().__array_function__(function, types, args, kwargs)

    def _code(self, word: Any) -> Any:
        if isinstance(word, Coded) and word.words and self.words:
            codes = {word_key(each): code for code, each in enumerate(self.words)}
            return np.array([codes.get(word_key(x), -1) for x in word.words])[word.astype(int)]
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


class UnforeseenColumn(BaseException):
    """A function read a column that its trial didn't, so the table is to be read again.

    It is no `Exception`, since the function's own handlers must let it pass.
    """


class Function:
    """A user's function, with the columns that it is known to read of `row` and of `after`.

    A trial on made-up numbers finds them, so that a wide table's other columns needn't be kept.
    """

    def __init__(self, name: str, header: Sequence[str], options: TableOptions) -> None:
        self.name, self._function, self._options = name, getattr(options, name), options
        self._header = header
        self.reads: dict[str, set[str]] = {ROW: set(), AFTER: set()}
        """Times are left out of it, since every row has one."""
        self.reads_after = False

        def made_up(side: str, name: str) -> np.ndarray:
            if self._note(side, name) is None:
                return np.zeros(2, "datetime64[ms]")
            return np.ones(2).view(Coded)

        # Any fault shows again in the real call.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            self._function(*(Rows(header, partial(made_up, side)) for side in self.reads))

    def __call__(self, table: Table, first: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Returns a number for each pair of rows. A blank in `after` takes the first's value."""

        def read(side: str, name: str) -> np.ndarray:
            before = self.reads_after, len(self.reads[side])
            own, rows = self._note(side, name), first if side == ROW else after
            if before != (self.reads_after, len(self.reads[side])):
                raise UnforeseenColumn
            if own is None:
                assert table.times is not None
                time = table.times.values[rows]
                return (
                    (time * 1e3).round().astype("datetime64[ms]") if table.times.are_dates else time
                )
            column = table.columns[own]
            values = column.values[rows]
            if (is_blank := np.isnan(values)).any():
                stand_in = {y: x for x, y in self._options.next_columns.items()}.get(own, own)
                values[is_blank] = table.columns[stand_in].values[first][is_blank]
            return _array(column, values)

        try:
            with np.errstate(all="ignore"):
                result = self._function(*(Rows(table.header, partial(read, x)) for x in self.reads))
        except (TypeError, ValueError, IndexError) as error:
            raise TenonError(
                f"The {self.name} function raised {type(error).__name__}: {fault(error)}\nIt gets "
                "(row, after), whose entries are arrays with all steps. Use NumPy's functions on "
                "them, such as np.maximum and np.where."
            ) from error
        return self._checked(result, table, first)

    def _note(self, side: str, name: str) -> str | None:
        """Returns the name under which the column is read, or None for a time."""
        options = self._options
        self.reads_after |= side == AFTER
        known = [
            *(options.time or ()),
            *options.value_columns,
            *self.reads[ROW],
            *self.reads[AFTER],
        ]
        own = next((x for x in known if is_the_same(x, name, self._header, options)), name)
        if own in (options.time or ()):
            return None
        if side == AFTER and options.next_columns:
            if own not in options.next_columns:
                raise TenonError(
                    f"The {self.name} function reads after[{name!r}], and with next_observations, "
                    f"after holds only {list(options.next_columns)}. Read the others from row."
                )
            own = options.next_columns[own]
        self.reads[side].add(own)
        return own

    def _checked(self, result: Any, table: Table, first: np.ndarray) -> np.ndarray:
        values, count = np.asarray(result), len(first)
        if values.dtype.kind not in "biuf" or values.shape not in ((count,), (count, 1), ()):
            short = len(values) if values.ndim and len(values) < count else 0
            raise TenonError(
                f"{self.name} returned {brief(result)}, of shape {values.shape}, for {count:,} "
                f"steps, so {table.place(first[short])} has no number. Return one for each row."
            )
        values = np.broadcast_to(values.ravel(), count).astype(float)
        if len(faults := np.flatnonzero(~np.isfinite(values))):
            step = faults[first[faults].argmin()]
            raise TenonError(
                f"{table.place(first[step])}: {self.name} returned {values[step]}. Have it return "
                "a finite number for every row."
            )
        return values


def is_the_same(name: str, other: str, header: Sequence[str], options: TableOptions) -> bool:
    """Says whether two spellings name one column or tag."""
    if options.tags:
        return key(name) == key(other)
    return position(header, name) == position(header, other)


def _array(column: Column, values: np.ndarray) -> np.ndarray:
    if not column.words:
        return values
    coded = values.view(Coded)
    coded.words = [*column.words, *column.spare_words]
    return coded
