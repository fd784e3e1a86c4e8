"""Reads the wanted columns of all sheets, whole."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tenon.datasets.demonstrations.limits import require_room
from tenon.datasets.tables.account import Account, Fate
from tenon.datasets.tables.cells import Cells, Column, Labels
from tenon.datasets.tables.numbers import settle_marks
from tenon.datasets.tables.rows import RowReader
from tenon.datasets.tables.sheets import Sheet, position
from tenon.datasets.tables.tags import Tags, gathered_by_time
from tenon.datasets.tables.times import TimeCells, Times, joined
from tenon.errors import TenonError
from tenon.settings.table import TableOptions

_ROUNDING = 0.005
"""How far a spreadsheet's total may be from the true one, as a share of it."""


@dataclass
class Table:
    """The rows of all sheets, one after another, in the order of the files."""

    sheets: Sequence[Sheet]
    header: Sequence[str]
    """The names of all columns, or of all tags."""
    columns: dict[str, Column]
    times: Times | None
    labels: np.ndarray | None
    """The rank of each row's episode, or -1 where it has no label."""
    numbers: np.ndarray
    """Each row's number in its sheet."""
    ends: np.ndarray
    """Where each sheet's rows end."""
    account: Account
    assumed: list[str]
    unfinished: dict[int, tuple[str, str]] = field(default_factory=dict)
    """The rows whose last cell may be cut short, each with that column and a sentence."""

    def __len__(self) -> int:
        return len(self.numbers)

    def have(self, names: Iterable[str]) -> np.ndarray:
        """Marks the rows that have a value in each of the columns."""
        have = np.ones(len(self), bool)
        for name in set(names):
            have &= ~self.columns[name].is_blank
        return have

    def place(self, row: int, with_name: bool = True) -> str:
        sheet = self.sheets[int(self.ends.searchsorted(row, side="right"))]
        name = f"{sheet.name}, " if with_name or len(self.sheets) > 1 else ""
        return f"{name}{sheet.row_word} {self.numbers[row]:,}"


def read_table(sheets: Sequence[Sheet], names: Sequence[str], options: TableOptions) -> Table:
    cells = {name: Cells() for name in names}
    for name, following in options.next_columns.items():
        cells[following].share_words_with(cells[name])
    clocks, labels = [TimeCells(name) for name in options.time or ()], Labels()
    tags = Tags(cells, *options.tags) if options.tags else None
    takers: list[tuple[str, Cells | TimeCells | Labels]] = [] if tags else [*cells.items()]
    takers += [(clock.name, clock) for clock in clocks]
    takers += [(options.episode, labels)] if options.episode else []
    wanted = list(dict.fromkeys([*(options.tags or ()), *(name for name, _ in takers)]))

    numbers, fates = [np.zeros(0, np.int32)], [np.zeros(0, np.int8)]
    readers, ends, assumed, size = [RowReader(sheet, wanted) for sheet in sheets], [], [], 0
    for sheet, reader in zip(sheets, readers, strict=True):
        for piece in reader:
            for name, taker in takers:
                taker.add(piece.cells[name])
            if tags:
                tags.add(piece.cells)
            numbers.append(piece.numbers.astype(np.int32))
            fates.append(piece.fates)
            size += len(piece.numbers)
            require_room(8 * (size + sum(len(each.numbers) for each in cells.values())))
        gathered = [(name, each.numbers) for name, each in cells.items()]
        gathered += [(clock.name, clock.numbers) for clock in clocks]
        assumed += reader.assumed + settle_marks(gathered, options.decimal, sheet.usual_mark)
        ends.append(size)
    if not size:
        raise TenonError("The table has a header and no rows. Pass one with at least two.")
    header = tags.found if tags else sheets[0].header
    for name in names:
        position(header, name, "tag")

    passed_over = sum((reader.passed_over for reader in readers), Counter[str]())
    table = Table(
        sheets,
        header,
        {name: _column(name, each, options) for name, each in cells.items()},
        joined(clocks, options) if clocks else None,
        labels.ranks() if options.episode else None,
        np.concatenate(numbers),
        np.array(ends),
        Account(sum(x.lines for x in readers), passed_over, np.concatenate(fates)),
        list(dict.fromkeys(assumed)),
        {end - 1: x.unfinished for x, end in zip(readers, ends, strict=True) if x.unfinished},
    )
    if tags:
        return gathered_by_time(table, tags.codes(), options)
    for reader, begin, end in zip(readers, [0, *ends], ends, strict=False):
        _drop_totals(table, begin, [end + x for x in reader.labelled_as_totals()], options)
    return table


def _column(name: str, cells: Cells, options: TableOptions) -> Column:
    is_flag = name in options.flag_columns
    column = (
        cells.flags(not options.tags)
        if is_flag
        else cells.column((options.choices or {}).get(name))
    )
    if column.values.ndim == 1 or not (is_flag or name == options.reward_column):
        return column
    if (width := column.values.shape[1]) > 1:
        raise TenonError(
            f"{name!r} holds vectors of {width} numbers, and a step has one reward and one end. "
            "Pass a function that picks or combines them."
        )
    return column._replace(values=column.values[:, 0])


def _drop_totals(table: Table, begin: int, rows: list[int], options: TableOptions) -> None:
    """Drops a spreadsheet's sums and means. A label isn't enough, since a note may have it."""
    columns = (x for name, x in table.columns.items() if name not in options.flag_columns)
    numeric = [x.values for x in columns if x.values.ndim == 1 and not x.words]
    for row in sorted(rows):
        own, above = ([x[part] for x in numeric] for part in (row, slice(begin, row)))
        above = [values[~np.isnan(values)] for values in above]
        is_sum, is_mean = (
            np.isclose(own, [x.sum() / max(len(x) ** power, 1) for x in above], _ROUNDING, 0)
            for power in (0, 1)
        )
        if table.times is None:
            is_total = (is_sum | is_mean | np.isnan(own)).all() and not np.isnan(own).all()
        else:
            is_total = np.isnan(table.times.values[row])
        if is_total and numeric and row > begin + 1:
            table.account.settle(np.array([row]), Fate.TOTAL)
            for column in table.columns.values():
                column.values[row] = np.nan
