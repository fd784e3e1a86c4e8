"""A sheet is one file or DataFrame: a header, and the rows below it in chunks."""

import csv
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from tenon.datasets.tables.numbers import is_a_number
from tenon.errors import TenonError, brief, fault, nearest
from tenon.settings.table import TableOptions

HEAD_ROWS = 200
"""The header is looked for among so many rows."""
_CELLS_AT_ONCE = 2**20


class Chunk(NamedTuple):
    cells: pd.DataFrame
    """The columns are positions, and the index is each row's number in the sheet."""
    lines: int
    """How many of the sheet's lines it stands for, counted before they were parsed."""
    passed_over: Mapping[str, int] = {}
    """The lines that hold no row, by what they are."""
    widths: np.ndarray | None = None
    """In a text file, the number of cells that each row came with."""
    is_unfinished: bool = False
    """Whether the file stops in its last row, with no line end."""


class Sheet(NamedTuple):
    header: list[str]
    chunks: Callable[[Sequence[int]], Iterator[Chunk]]
    """Yields at least the columns at the given positions."""
    name: str
    row_word: str = "row"
    usual_mark: str | None = None
    """The decimal mark that this kind of source has, unless its numbers show another."""


def rows_at_once(width: int) -> int:
    return max(_CELLS_AT_ONCE // max(width, 1), 1)


def key(name: str) -> str:
    """Returns a name without its letter case, its spacing, or the # of a commented header."""
    # Each of several joined exports may begin with a byte-order mark.
    name = name.removeprefix("\ufeff").strip('"') if name.startswith("\ufeff") else name
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold().removeprefix("# ")


def position(header: Sequence[str], name: str, what: str = "column") -> int:
    """Finds a column. Letter case and spacing count only where they tell two columns apart."""
    found = [index for index, each in enumerate(header) if each == name]
    found = found or [index for index, each in enumerate(header) if key(each) == key(name)]
    if len(found) == 1:
        return found[0]
    if found:
        raise TenonError(f"{len(found)} {what}s are called {name!r}. Rename all but one.")
    by_key = {key(each): each for each in header if each}
    near = [by_key[x] for x in get_close_matches(key(name)[:200], by_key, 3, 0.4)]
    shown = ", ".join(map(brief, near or list(by_key.values())[:20]))
    which = "nearest" if near else f"{what}s"
    raise TenonError(f"There is no {what} {brief(name)}. The {which} are: {shown}.")


def header_in(rows: Iterable[Sequence[Any]], options: TableOptions) -> tuple[tuple[int, int], int]:
    """Returns the merit and the index of the row that would best serve as the header."""
    wanted = set(map(key, [*(options.tags or options.value_columns), *options.place_columns]))

    def merit(row: Sequence[Any]) -> tuple[int, int]:
        words = {key(x) for x in row if isinstance(x, str)} - {""}
        found = len(words & wanted)
        # Once the wanted names have settled it, other columns have no say.
        return found, 0 if found > 1 else sum(not is_a_number(word) for word in words)

    merits = list(map(merit, rows)) or [(0, 0)]
    return max(merits), merits.index(max(merits))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what the parsers raise into errors that name the file."""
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
