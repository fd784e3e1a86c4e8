"""Files and DataFrames as sheets: a header, and the rows below it in chunks."""

import csv
import os
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from tenon.data.demonstrations.limits import require_room
from tenon.data.tables.cells import MISSING, UNKNOWN_MARK, decimal_mark, is_a_number
from tenon.errors import TenonError, brief, fault, nearest
from tenon.settings.table import SUFFIXES, TableOptions
from tenon.settings.values import PATH

_HEAD_ROWS = 200
"""The header is looked for among these."""
_MAX_LINE = 2**20
_CELLS_AT_ONCE = 2**21
_SEPARATORS = ",;\t|"


class Sheet(NamedTuple):
    header: list[str]
    chunks: Callable[[Sequence[int]], Iterator[pd.DataFrame]]
    """With at least the columns at these positions, by position. The index is each row's number."""
    row_word: str
    """What comes before a row's number in a message."""
    decimal: str | None = None
    """As far as the first rows show it."""

    def position(self, name: str) -> int:
        """Letter case and spacing count only where they tell two columns apart."""
        found = [index for index, each in enumerate(self.header) if each == name]
        found = found or [index for index, x in enumerate(self.header) if key(x) == key(name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise TenonError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        by_key = {key(each): each for each in self.header if each}
        near = [by_key[x] for x in get_close_matches(key(name)[:200], by_key, 3, 0.4)]
        shown = ", ".join(map(brief, near or list(by_key.values())[:20]))
        which = "nearest" if near else "columns"
        raise TenonError(f"There is no column {brief(name)}. The {which} are: {shown}.")


def key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def sheets_of(source: Any, options: TableOptions) -> list[Sheet]:
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise TenonError("source is empty. Pass a path, a list of paths, or a DataFrame.")
    return [_sheet(each, options) for each in sources]


def _sheet(source: Any, options: TableOptions) -> Sheet:
    if not isinstance(source, str | os.PathLike):
        return _of_a_frame(source, options)
    path = PATH.read("source", source)
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise TenonError(f"{path} is no table. Its name must end in one of: {', '.join(SUFFIXES)}.")
    is_text, is_parquet = suffix in SUFFIXES[:3], suffix in SUFFIXES[3:5]
    for name, applies in (("sheet", not (is_text or is_parquet)), ("encoding", is_text)):
        if getattr(options, name) is not None and not applies:
            raise TenonError(f"{name} can't apply to {path}. Leave it out.")
    with _reading(path):
        return (_of_text if is_text else _of_parquet if is_parquet else _of_a_workbook)(
            path, options
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise TenonError(
            f"{path} is not {getattr(error, 'encoding', 'in that encoding')}. Save it as UTF-8, or "
            'pass its encoding, such as encoding="cp1252" or "utf-16".'
        ) from None
    except OSError as error:
        hint = nearest(path, map(str, path.parent.glob("*.*"))) if not path.exists() else ""
        raise TenonError(f"Can't read {path}: {error.strerror or error}.{hint}") from None
    except (ValueError, csv.Error, pa.ArrowException, CalamineError, zipfile.BadZipFile) as error:
        raise TenonError(f"Can't read {path}: {fault(error).strip()}. Export it again.") from error


def _header_in(rows: Iterable[Sequence[Any]], options: TableOptions) -> tuple[Any, int]:
    """How well the likeliest row would do as the header, and which it is."""
    wanted = {key(name) for name in options.value_columns + options.place_columns}

    def merit(row: Sequence[Any]) -> tuple[int, int]:
        words = {key(x) for x in row if isinstance(x, str)} - {""}
        return len(words & wanted), sum(not is_a_number(word) for word in words)

    merits = list(map(merit, rows)) or [(0, 0)]
    return max(merits), merits.index(max(merits))


def _of_text(path: Path, options: TableOptions) -> Sheet:
    def opened() -> Any:
        encoding = options.encoding or "utf-8"
        return path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding)

    with opened() as file:
        lines = list(islice(iter(lambda: file.readline(_MAX_LINE), ""), _HEAD_ROWS))
    if not any(map(str.strip, lines)):
        raise TenonError(f"{path} is empty. Pass a table with a header and rows.")
    if max(map(len, lines)) == _MAX_LINE:
        raise TenonError(f"{path} has a line of over {_MAX_LINE:,} characters. Pass a table.")

    def split(separator: str, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    # Line by line, since a title may have a stray quote.
    found = {x: _header_in((next(split(x, [y]), []) for y in lines), options) for x in _SEPARATORS}
    separator = max(found, key=lambda x: found[x][0])
    reader = split(separator, lines[found[separator][1] :])
    header = [cell.strip() for cell in next(reader)]
    skipped, head = found[separator][1] + reader.line_num, list(reader)
    width = max(map(len, [header, *head])) + 1
    cells = pd.Series([cell for row in head for cell in row], dtype=str)
    decimal = options.decimal or decimal_mark(cells)
    if decimal is None and separator == ";":
        # Such a file is often from where 1.234 is a whole number.
        decimal = "," if cells.str.contains(r"\d,\d").any() else UNKNOWN_MARK
    as_text: Sequence[int] = range(width) if decimal in (",", UNKNOWN_MARK) else []
    if options.episode and not as_text:
        # The labels 1.1 and 1.10 differ.
        as_text = [index for index, x in enumerate(header) if key(x) == key(options.episode)]

    def chunks(_: Sequence[int]) -> Iterator[pd.DataFrame]:
        with _reading(path), opened() as file:
            for _line in range(skipped):
                file.readline()
            for chunk in pd.read_csv(
                file,
                sep=separator,
                names=range(width),
                dtype=dict.fromkeys(as_text, str),
                # A row that is "Bad" throughout is a lost step, and no empty row.
                na_values=dict.fromkeys(range(width), MISSING) | {0: ("",)},
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                chunksize=max(_CELLS_AT_ONCE // width, 1),
            ):
                chunk.index += skipped + 1
                for line in chunk.index[chunk.iloc[:, len(header) :].notna().any(axis=1)]:
                    raise TenonError(
                        f"{path}, line {line:,} has more cells than the header's {len(header)}. "
                        f"Put quotes around any value that holds {separator!r}, or mend the line."
                    )
                yield chunk.dropna(how="all")

    return Sheet(header, chunks, f"{path}, line", decimal)


def _of_parquet(path: Path, options: TableOptions) -> Sheet:
    with path.open("rb") as file:
        header = pq.ParquetFile(file).schema_arrow.names

    def chunks(positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        with _reading(path), path.open("rb") as file:
            first, names = 0, [header[x] for x in positions]
            size = max(_CELLS_AT_ONCE // len(names), 1)
            for batch in pq.ParquetFile(file).iter_batches(size, columns=names):
                chunk = batch.to_pandas(ignore_metadata=True)[names].set_axis(positions, axis=1)
                chunk.index += first
                first += len(chunk)
                yield chunk

    return Sheet(header, chunks, f"{path}, row", options.decimal)


def _of_a_workbook(path: Path, options: TableOptions) -> Sheet:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_room(sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file, pd.ExcelFile(file, engine="calamine") as book:
        how = {"header": None, "keep_default_na": False, "na_values": [""], "dtype": object}
        names = [x for x in book.sheet_names if key(options.sheet or x) == key(x)]
        heads = {x: pd.read_excel(book, x, nrows=_HEAD_ROWS, **how).to_numpy() for x in names}
        found = {name: _header_in(head, options) for name, head in heads.items() if head.size}
        best = [name for name in found if found[name][0][0] == max(found.values())[0][0]]
        if len(best) != 1:
            raise TenonError(
                f"Say which sheet of {path} has the log, with sheet=. Its sheets are: "
                f"{', '.join(map(brief, book.sheet_names))}."
            )
        frame, row = pd.read_excel(book, best[0], **how), found[best[0]][1]
    frame.index += 1
    header = [str(cell).strip() for cell in frame.iloc[row].fillna("")]
    return _in_memory(header, frame.iloc[row + 1 :].dropna(how="all"), f"{path}, row", options)


def _of_a_frame(frame: Any, options: TableOptions) -> Sheet:
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    if not isinstance(frame, pd.DataFrame):
        raise TenonError(f"source is {brief(frame)}. Pass a path, a list of paths, or a DataFrame.")
    if any(name is not None and name not in frame.columns for name in frame.index.names) or (
        isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None
    ):
        frame = frame.reset_index(allow_duplicates=True)
    header = [str(name) for name in frame.columns]
    return _in_memory(header, frame.reset_index(drop=True), "The DataFrame, row", options)


def _in_memory(header: list[str], frame: pd.DataFrame, word: str, options: TableOptions) -> Sheet:
    frame, size = frame.set_axis(range(len(header)), axis=1), _CELLS_AT_ONCE // max(len(header), 1)
    texts = [x for x in frame.head(_HEAD_ROWS).to_numpy(object).ravel() if isinstance(x, str)]
    decimal = options.decimal or decimal_mark(pd.Series(texts, dtype=str))

    def chunks(_: Sequence[int]) -> Iterator[pd.DataFrame]:
        for first in range(0, len(frame), max(size, 1)):
            yield frame.iloc[first : first + max(size, 1)].infer_objects()

    return Sheet(header, chunks, word, decimal)
