"""Reads a delimited text file as a sheet.

Rows are told apart here, line by line, and only then handed to Arrow's parser. A parser that is
given the whole file lets one stray quote swallow all lines up to the next.
"""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from tenon.datasets.tables.numbers import STRINGS, is_a_number
from tenon.datasets.tables.sheets import HEAD_ROWS, Chunk, Sheet, header_in, reading, rows_at_once
from tenon.errors import TenonError
from tenon.settings.table import TableOptions

_SEPARATORS = ",;\t| "
_MAX_LINE = 2**20
_MAX_LINES_IN_A_ROW = 1000
_QUOTED = r'"(?:[^"]|"")*"'


def of_text(path: Path, options: TableOptions) -> Sheet:
    def opened() -> TextIO:
        encoding = options.encoding or "utf-8"
        return path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding)

    with opened() as file:
        head = list(islice(iter(lambda: file.readline(_MAX_LINE), ""), HEAD_ROWS))
    if not any(map(str.strip, head)):
        raise TenonError(f"{path} is empty. Pass a table with a header and rows.")
    if max(map(len, head)) == _MAX_LINE:
        raise TenonError(f"{path} has a line of over {_MAX_LINE:,} characters. Pass a table.")
    separator, above, header, height = _header(head, options)
    others = {"above the header": above, "in the header": height}

    def chunks(_: Sequence[int]) -> Iterator[Chunk]:
        with reading(path), opened() as file:
            done = len(list(islice(file, above + height)))
            yield Chunk(pd.DataFrame(), done, others)
            size, lines = rows_at_once(len(header)), list[str]()
            # More lines are at hand than a chunk takes, since its last row may go on in them.
            while lines := lines + list(islice(file, size + _MAX_LINES_IN_A_ROW + 1 - len(lines))):
                count = size if len(lines) > size + _MAX_LINES_IN_A_ROW else len(lines)
                yield (chunk := _chunk(lines, count, separator, len(header), done, path))
                done, lines = done + chunk.lines, lines[chunk.lines :]

    return Sheet(header, chunks, str(path), "line", "." if separator == "," else None)


def _header(head: list[str], options: TableOptions) -> tuple[str, int, list[str], int]:
    """Returns the separator, the number of lines above the header, its names and its lines."""
    found = []
    for separator in _SEPARATORS:
        # NumPy writes a # before a header, and that is no cell.
        lines = [x.strip().removeprefix("#") + "\n" for x in head] if separator == " " else head
        rows = [
            _whole_row(lines, index, separator) or (line.split(separator), 1)
            for index, line in enumerate(lines)
        ]
        (names, words), index = header_in((cells for cells, _ in rows), options)
        # Names often hold spaces, so their number says little for a space as the separator.
        merit = names, min(words, 1.5) if separator == " " else words
        cells, height = rows[index]
        found.append((merit, (separator, index, [cell.strip() for cell in cells], height)))
    return max(found, key=lambda each: each[0])[1]


def _whole_row(lines: list[str], first: int, separator: str) -> tuple[list[str], int] | None:
    """Returns the cells and the number of lines of the row at `first`, if its quotes are sound."""
    following = map(lines.__getitem__, range(first, min(first + _MAX_LINES_IN_A_ROW, len(lines))))
    reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None


def _chunk(
    lines: list[str], count: int, separator: str, width: int, done: int, path: Path
) -> Chunk:
    """Parses the rows that begin in the first `count` lines. `done` lines came before them."""
    # Arrow splits one long text several times faster than it takes many short ones.
    content = "".join(lines[:count])
    split = pa.compute.split_pattern(pa.scalar(content, pa.large_string()), "\n").values[:count]
    texts = pd.Series(split, range(done + 1, done + 1 + count), STRINGS)
    if separator == " ":
        texts = texts.str.strip().str.replace(r"\s+", " ", regex=True)
    bare, inside = texts, 0
    if '"' in content:
        texts = texts.str.replace(f'(^|[{separator}]) +"', r'\1"', regex=True)
        texts, inside = _one_row_a_line(texts, lines, separator, width, path)
        bare = texts.str.replace(f"(^|[{separator}]){_QUOTED}", r"\1", regex=True)
    taken = len(texts) + inside
    is_row = (texts.str.strip(f'{separator}" \t') != "").to_numpy(bool)
    widths = pa.compute.count_substring(pa.array(bare), separator).to_numpy()[is_row] + 1
    passed_over = {"inside quoted cells": inside, "empty": int(np.sum(~is_row))}
    is_unfinished = is_row[-1] and not lines[taken - 1].endswith("\n")
    texts = texts[is_row]
    # Every row is padded to the widest, so that one needs a limit.
    for line in texts.index[widths > 2 * width + 100]:
        raise too_many_cells(f"{path}, line {line:,}", width)
    cells = _parsed(texts, widths, separator, width) if len(texts) else pd.DataFrame()
    return Chunk(cells, taken, passed_over, widths, is_unfinished)


def too_many_cells(place: str, width: int) -> TenonError:
    return TenonError(
        f"{place} has more cells than the header's {width}. Put quotes around any value that "
        "holds the separator, or mend the line."
    )


def _one_row_a_line(
    texts: pd.Series, lines: list[str], separator: str, width: int, path: Path
) -> tuple[pd.Series, int]:
    """Joins the lines of each row that has several, and takes any other open quote as text.

    Also returns the number of lines that were joined to one above.
    """
    plain = f'(?:[^"{separator}][^{separator}]*)?'
    cell = f"(?:{_QUOTED})?{plain}"
    is_open = ~texts.str.fullmatch(f"{cell}(?:[{separator}]{cell})*").to_numpy(bool)
    joined: dict[int, str] = {}
    is_inside = np.zeros(len(lines), bool)
    for index in np.flatnonzero(is_open).tolist():
        if is_inside[index] or not (row := _whole_row(lines, index, separator)):
            continue
        cells, height = row
        if _hold_several_rows(lines[index : index + height], cells, separator):
            raise TenonError(
                f"{path}, line {texts.index[index]:,} opens a quote that closes in line "
                f"{texts.index[index] + height - 1:,}. Those lines could be one row, but they look "
                "like several. Remove the stray quotes, or the line ends between them."
            )
        if len(cells) == width:
            flat = (x.replace('"', '""').replace("\n", " ") for x in cells)
            joined[texts.index[index]] = separator.join(f'"{x}"' for x in flat)
            is_inside[index + 1 : index + height] = True
    stray = f'^((?:{cell}[{separator}])*)"'
    texts = texts.mask(is_open, texts[is_open].str.replace(stray, r"\1'", regex=True))
    texts.update(pd.Series(joined, dtype=STRINGS))
    return texts[~is_inside[: len(texts)]], int(is_inside.sum())


def _hold_several_rows(lines: list[str], cells: list[str], separator: str) -> bool:
    """Says whether two of the lines have, each by itself, numbers wherever `cells` has them."""
    numeric = [index for index, cell in enumerate(cells) if is_a_number(cell.strip())]
    alone = (line.split(separator) for line in lines)
    like_rows = (
        len(own) == len(cells) and all(is_a_number(own[index].strip()) for index in numeric)
        for own in alone
    )
    return bool(numeric) and sum(like_rows) > 1


def _parsed(texts: pd.Series, widths: np.ndarray, separator: str, least: int) -> pd.DataFrame:
    names = [str(index) for index in range(max(widths.max(), least))]
    if widths.min() < len(names):
        texts = texts + pd.Series(separator, texts.index, STRINGS).str.repeat(len(names) - widths)
    content = "\n".join(texts.to_numpy()).encode() + b"\n"
    table = pa.csv.read_csv(
        pa.BufferReader(content),
        pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        pa.csv.ParseOptions(delimiter=separator),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    columns = (pd.Series(column, texts.index, STRINGS) for column in table.columns)
    return pd.DataFrame(dict(enumerate(columns)))
