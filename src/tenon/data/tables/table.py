"""The wanted columns of all sheets, read whole."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tenon.data.demonstrations.limits import require_room
from tenon.data.tables.cells import Cells, Column, Labels, as_text
from tenon.data.tables.sheets import Sheet
from tenon.data.tables.times import TimeCells, Times, joined
from tenon.errors import TenonError
from tenon.settings.table import TableOptions

_TOTAL = r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\b.*"


class Table(NamedTuple):
    columns: dict[str, Column]
    times: Times | None
    labels: np.ndarray | None
    """Of the episode column."""
    numbers: np.ndarray
    """Each row's, in its sheet."""
    sheets: Sequence[Sheet]
    ends: np.ndarray
    """Of each sheet's rows."""

    def place(self, row: int) -> str:
        sheet = self.sheets[int(self.ends.searchsorted(row, side="right"))]
        return f"{sheet.row_word} {self.numbers[row]:,}"


def read_table(
    sheets: Sequence[Sheet], names: Sequence[str], options: TableOptions, first_chunk: bool = False
) -> Table:
    cells, clocks = {x: Cells() for x in names}, {x: TimeCells() for x in options.time or ()}
    labels = Labels()
    readers: list[tuple[str, Any]] = [*cells.items(), *clocks.items()]
    readers += [(options.episode, labels)] if options.episode else []
    numbers, ends, size = [np.zeros(0, np.int32)], [], 0
    for sheet in sheets:
        positions = [sheet.position(name) for name, _ in readers]
        for chunk in sheet.chunks(sorted({0, *positions})):
            chunk = _without_totals(chunk.head(100) if first_chunk else chunk)
            for (name, reader), position in zip(readers, positions, strict=True):
                with _in_column(name):
                    reader.add(chunk[position], sheet.decimal)
            numbers.append(chunk.index.to_numpy(np.int32))
            require_room(8 * len(readers) * (size := size + len(chunk)))
            if first_chunk:
                break
        ends.append(size)
    if not size:
        raise TenonError("The table has a header and no rows. Pass one with at least two.")
    columns = {name: x.column((options.choices or {}).get(name)) for name, x in cells.items()}
    times = (
        joined([clock.times(options.day_first) for clock in clocks.values()]) if clocks else None
    )
    episodes = labels.ranks() if options.episode else None
    return Table(columns, times, episodes, np.concatenate(numbers), sheets, np.array(ends))


def _without_totals(chunk: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet's sums and means, which say so in their first cell."""
    if chunk[0].dtype.kind in "iufMb":
        return chunk
    last = as_text(chunk[0].tail(3))
    totals = last.index[last.str.fullmatch(_TOTAL).to_numpy(bool)]
    return chunk.drop(totals) if 0 < len(totals) < len(last) else chunk


@contextmanager
def _in_column(name: str) -> Iterator[None]:
    try:
        yield
    except TenonError as error:
        raise TenonError(f"In the column {name!r}: {error}") from None
