"""Opens paths and DataFrames as sheets."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tenon.datasets.demonstrations.limits import require_room
from tenon.datasets.tables.sheets import (
    HEAD_ROWS,
    Chunk,
    Sheet,
    header_in,
    key,
    reading,
    rows_at_once,
)
from tenon.datasets.tables.text import of_text
from tenon.errors import TenonError, brief
from tenon.settings.table import SUFFIXES, TableOptions
from tenon.settings.values import PATH


def sheets_of(source: Any, options: TableOptions) -> list[Sheet]:
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise TenonError("source is empty. Pass a path, a list of paths, or a DataFrame.")
    return [_sheet(each, options) for each in sources]


def _sheet(source: Any, options: TableOptions) -> Sheet:
    if not isinstance(source, str | os.PathLike):
        return _of_a_frame(source)
    path = PATH.read("source", source)
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise TenonError(f"{path} is no table. Its name must end in one of: {', '.join(SUFFIXES)}.")
    is_text, is_parquet = suffix in SUFFIXES[:3], suffix in SUFFIXES[3:5]
    for name, applies in (("sheet", not (is_text or is_parquet)), ("encoding", is_text)):
        if getattr(options, name) is not None and not applies:
            raise TenonError(f"{name} can't apply to {path}. Leave it out.")
    with reading(path):
        if is_parquet:
            return _of_parquet(path)
        return (of_text if is_text else _of_a_workbook)(path, options)


def _of_parquet(path: Path) -> Sheet:
    with path.open("rb") as file:
        header = pq.ParquetFile(file).schema_arrow.names

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        with reading(path), path.open("rb") as file:
            first, names = 0, [header[x] for x in positions]
            for batch in pq.ParquetFile(file).iter_batches(rows_at_once(len(names)), columns=names):
                cells = pd.DataFrame({x: _series(batch[header[x]]) for x in positions})
                yield Chunk(cells.set_axis(cells.index + first), len(batch))
                first += len(batch)

    return Sheet(header, chunks, str(path), usual_mark=".")


def _of_a_workbook(path: Path, options: TableOptions) -> Sheet:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_room(sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file, pd.ExcelFile(file, engine="calamine") as book:
        how = {"header": None, "keep_default_na": False, "na_values": [""], "dtype": object}
        names = [x for x in book.sheet_names if key(options.sheet or x) == key(x)]
        heads = {x: pd.read_excel(book, x, nrows=HEAD_ROWS, **how).to_numpy() for x in names}
        found = {name: header_in(head, options) for name, head in heads.items() if head.size}
        best = [name for name in found if found[name][0][0] == max(found.values())[0][0]]
        if len(best) != 1:
            raise TenonError(
                f"Say which sheet of {path} has the log, with sheet=. Its sheets are: "
                f"{', '.join(map(brief, book.sheet_names))}."
            )
        frame, row = pd.read_excel(book, best[0], **how), found[best[0]][1]
    frame.index += 1
    header = [str(cell).strip() for cell in frame.iloc[row].fillna("")]
    below = frame.iloc[row + 1 :]
    rows = below.dropna(how="all")
    others = {"above the header": row, "in the header": 1, "empty": len(below) - len(rows)}

    def chunks(_: Sequence[int]) -> Iterator[Chunk]:
        yield Chunk(rows[:0], len(frame) - len(rows), others)
        yield from _chunks_of(rows)

    return Sheet(header, chunks, str(path))


def _of_a_frame(frame: Any) -> Sheet:
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    if not isinstance(frame, pd.DataFrame):
        raise TenonError(f"source is {brief(frame)}. Pass a path, a list of paths, or a DataFrame.")
    if any(name is not None and name not in frame.columns for name in frame.index.names) or (
        isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None
    ):
        frame = frame.reset_index(allow_duplicates=True)
    header = [str(name) for name in frame.columns]
    rows = frame.reset_index(drop=True).set_axis(range(len(header)), axis=1)

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        # Arrow's own dtypes, such as date32, lack much of pandas' interface.
        in_arrow = (x for x in positions if isinstance(rows[x].dtype, pd.ArrowDtype))
        plain = rows.copy(deep=False)
        for index in in_arrow:
            plain[index] = _series(pa.array(rows[index]))
        return _chunks_of(plain)

    return Sheet(header, chunks, "The DataFrame", usual_mark=".")


def _series(array: pa.Array) -> pd.Series:
    return array.to_pandas(date_as_object=False, integer_object_nulls=True)


def _chunks_of(frame: pd.DataFrame) -> Iterator[Chunk]:
    size = rows_at_once(frame.shape[1])
    for first in range(0, len(frame), size):
        cells = frame.iloc[first : first + size]
        yield Chunk(cells, len(cells))
