"""Finds the wanted cells in a sheet's rows, under whichever header each row stands."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tenon.datasets.tables.account import Fate
from tenon.datasets.tables.cells import WHOLE_WORDS, word_key
from tenon.datasets.tables.numbers import as_text
from tenon.datasets.tables.sheets import Chunk, Sheet, key, position
from tenon.datasets.tables.text import too_many_cells
from tenon.errors import TenonError, brief

_TOTAL = re.compile(r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\b")
_FOOTER_ROWS = 3
_LEAST_FOR_A_HABIT = 3
_COMPARED = 1000
_ENOUGH_DIGITS = 8
"""A number that has so many decimals loses nothing of use when it is cut."""


class Piece(NamedTuple):
    """Some rows of a sheet. Those with a fate other than `OPEN` have blank cells."""

    cells: dict[str, pd.Series]
    numbers: np.ndarray
    fates: np.ndarray


class RowReader:
    def __init__(self, sheet: Sheet, names: Sequence[str]) -> None:
        self._sheet, self._names = sheet, names
        self._take_header(sheet.header)
        self.lines = 0
        self.passed_over = Counter[str]()
        self.assumed: list[str] = []
        self.unfinished: tuple[str, str] | None = None
        """If the last cell was blanked because it may be cut short, its column and a sentence."""
        self._footer: list[list[object]] = []
        self._latest: dict[str, list[str]] = {name: [] for name in names}
        """In a text file, each column's last cells, under whichever header."""

    def __iter__(self) -> Iterator[Piece]:
        for chunk in self._sheet.chunks(sorted(set(self._positions.values()))):
            self.lines += chunk.lines
            self.passed_over.update(chunk.passed_over)
            if not len(chunk.cells):
                continue
            self._footer += chunk.cells.tail(_FOOTER_ROWS).to_numpy(object).tolist()
            begin = 0
            for end, header in self._headers_in(chunk.cells):
                if begin < end:
                    yield self._piece(chunk, slice(begin, end))
                number, begin = chunk.cells.index[end : end + 1].to_numpy(), end + 1
                try:
                    self._take_header(header)
                except TenonError as error:
                    raise TenonError(f"{self._place(number[0])} is a new header. {error}") from None
                blank = dict.fromkeys(self._names, pd.Series([np.nan]))
                yield Piece(blank, number, np.full(1, Fate.HEADER, np.int8))
            if begin < len(chunk.cells):
                yield self._piece(chunk, slice(begin, len(chunk.cells)))

    def labelled_as_totals(self) -> list[int]:
        """Returns the last rows that have a word such as "Total", counted from the end."""
        rows = enumerate(reversed(self._footer[-_FOOTER_ROWS:]), 1)
        return [-x for x, row in rows if any(isinstance(y, str) and _TOTAL.match(y) for y in row)]

    def _place(self, number: int) -> str:
        return f"{self._sheet.name}, {self._sheet.row_word} {number:,}"

    def _take_header(self, header: list[str]) -> None:
        self._header, self._usual_width = header, 0
        self._positions = {name: position(header, name) for name in self._names}

    def _headers_in(self, cells: pd.DataFrame) -> Iterator[tuple[int, list[str]]]:
        """Yields the rows that name two of the wanted columns and hold no number."""
        wanted, places = set(map(key, self._names)), np.arange(len(cells))
        for column in (cells[index].iloc[places] for index in set(self._positions.values())):
            if column.dtype.kind != "O" or not len(places):
                return
            if column.dtype == object:
                # Spelling out every array of a column of vectors would take minutes.
                column = column.where([isinstance(cell, str) for cell in column], "0")
            places = places[~as_text(column).str.match(r"[+-]?\.?\d[\d.,:/ -]*$")]
        rows = cells.iloc[places].set_axis(places)
        counts = np.zeros(len(rows), int)
        for _, column in rows.items():
            codes, distinct = as_text(column).factorize()
            counts += np.array([key(x) in wanted for x in distinct], bool)[codes]
        for index, row in rows[counts >= min(len(wanted), 2)].iterrows():
            header = as_text(row.reindex(range(max(row.index) + 1))).tolist()
            if len(wanted.intersection(map(key, header))) >= min(len(wanted), 2):
                yield index, header

    def _piece(self, chunk: Chunk, rows: slice) -> Piece:
        cells = chunk.cells[rows]
        wanted = {name: cells[index] for name, index in self._positions.items()}
        fates = np.zeros(len(cells), np.int8)
        if chunk.widths is not None:
            widths = chunk.widths[rows]
            if (is_short := self._short_rows(cells, widths)).any():
                fates[is_short] = Fate.SHORT
                wanted = {name: column.mask(is_short) for name, column in wanted.items()}
            stops_here = chunk.is_unfinished and rows.stop == len(chunk.cells)
            for name, index in self._positions.items():
                latest = self._latest[name] + as_text(wanted[name].tail(_COMPARED)).tolist()
                self._latest[name] = latest = latest[-_COMPARED:]
                if stops_here and index == widths[-1] - 1 and _may_be_cut(latest):
                    self.unfinished = (
                        name,
                        (
                            f"{self._place(cells.index[-1])} has no line end, so its last cell, "
                            f"{brief(wanted[name].iloc[-1])}, may be cut short."
                        ),
                    )
                    wanted[name] = wanted[name].mask(cells.index == cells.index[-1])
        return Piece(wanted, cells.index.to_numpy(), fates)

    def _short_rows(self, cells: pd.DataFrame, widths: np.ndarray) -> np.ndarray:
        """Marks the rows that lack a cell. Nothing tells which one, so none of theirs is read."""
        named = max(index for index, name in enumerate(self._header) if name) + 1
        if not self._usual_width:
            counts = np.bincount(widths)
            usual = int(np.flatnonzero(counts == counts.max())[-1])
            if usual < named and counts[usual] < _LEAST_FOR_A_HABIT:
                usual = named
            if usual < named:
                self.assumed.append(f"rows of {usual} cells lack the last of the header's {named}")
            self._usual_width = usual
        room = len(self._header) if self._header is self._sheet.header else named
        is_long = widths > max(self._usual_width, room)
        for index in range(room, cells.shape[1]):
            is_long |= (as_text(cells[index]) != "").to_numpy(bool)
        for number in cells.index[is_long]:
            raise too_many_cells(self._place(number), room)
        return widths < self._usual_width


def _may_be_cut(cells: list[str]) -> bool:
    """Says whether a column's last cell has fewer digits than some above it."""
    *above, last = cells

    def fullness(text: str) -> tuple[int, bool, int]:
        *whole, end = re.split(r"[.,]", text.lstrip("+-"))
        exponent = re.search(r"(?i)e[+-]?(\d+)$", end)
        return (
            len(exponent[1]) if exponent else 0,
            bool(whole),
            min(len(end), _ENOUGH_DIGITS) if whole else len(end),
        )

    if last.startswith("'"):
        # It began with a quote that never closed.
        return True
    if not re.search(r"\d", last):
        # A word's beginning may also be that of a word which hasn't come yet.
        return bool(above) and last not in above and word_key(last) not in WHOLE_WORDS
    return any(fullness(last) < fullness(text) for text in above if re.search(r"\d", text))
