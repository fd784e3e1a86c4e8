"""Reads cells as numbers, however they were written."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tenon.errors import TenonError, brief

STRINGS = pd.StringDtype("pyarrow")

PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_WITH_POINT = r"[+-]?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d*)?"
_WITH_COMMA = r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?|\d*,\d+(?:[eE][+-]?\d+)?)"
_DOUBTFUL = {mark: rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}" for mark in ".,"}
"""Numbers such as 1.250, whose mark may be a decimal one or stand between thousands."""
_SAMPLE = 200


def is_a_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[\d.,]+([eE][+-]?\d+)?", text))


def as_text(cells: pd.Series) -> pd.Series:
    """Returns any cells as stripped text, in which a missing one is empty."""
    if cells.dtype == object or isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object).map(str, na_action="ignore")
    texts = cells.astype(STRINGS).fillna("")
    if (is_foreign := ~texts.str.isascii()).any():
        texts = texts.mask(is_foreign, texts[is_foreign].str.normalize("NFKC"))
    return texts.str.strip()


class _Doubt(NamedTuple):
    rows: list[np.ndarray]
    example: str


class Numbers:
    """Gathers a column's numbers chunk by chunk, with what they show of the decimal mark.

    A doubtful number is kept as a fraction until `settle_marks` has seen the whole sheet.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()
        """It grows in place. Joining chunks at the end would take twice the memory."""
        self.shown: Counter[str] = Counter()
        """For each mark, the cells that can only be read with it as the decimal one."""
        self.doubts: dict[str, _Doubt] = {}
        """By the mark that they are written with."""

    def __len__(self) -> int:
        return len(self._buffer) // 8

    @property
    def values(self) -> np.ndarray:
        """The numbers so far, with NaN where a cell holds none. Writing to it changes them."""
        return np.frombuffer(self._buffer)

    def extend(self, values: np.ndarray) -> None:
        self._buffer += np.where(np.isfinite(values), values, np.nan).tobytes()

    def add(self, cells: pd.Series) -> pd.Series:
        """Returns the cells that are neither numbers nor blank, by their row in the column."""
        cells = cells.set_axis(range(len(self), len(self) + len(cells)))
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.astype(object)
        if cells.dtype.kind in "iuf":
            self.extend(cells.to_numpy(float, na_value=np.nan))
            return as_text(cells[:0])
        # A number that was stored as one has no spelling, and so shows no mark.
        is_typed = np.zeros(len(cells), bool)
        if cells.dtype == object:
            is_typed[:] = [isinstance(x, Real | Decimal) and not isinstance(x, bool) for x in cells]
        texts = as_text(cells.mask(is_typed) if is_typed.any() else cells)
        values = self._read(texts)
        words = texts[np.isnan(values)]
        values[is_typed] = cells[is_typed].to_numpy(float) if is_typed.any() else 0
        self.extend(values)
        return words[words != ""]

    def _read(self, texts: pd.Series) -> np.ndarray:
        texts = texts.mask(texts == "")
        try:
            values, marked = _cast(texts), texts
        except pa.ArrowInvalid:
            is_plain = texts.str.fullmatch(PLAIN, na=True)
            odd = _bare(texts[~is_plain])
            has_comma = odd.str.fullmatch(_WITH_COMMA) & ~odd.str.fullmatch(_DOUBTFUL["."])
            is_grouped = odd.str.fullmatch(_WITH_POINT) & ~has_comma
            self.shown[","] += has_comma.sum() - self._note_doubts(odd[has_comma], ",")
            self.shown["."] += (is_grouped & ~odd.str.contains(".", regex=False)).sum()
            odd = odd.mask(is_grouped, odd.str.replace(",", ""))
            odd = odd.mask(has_comma, odd.str.replace(".", "").str.replace(",", "."))
            odd = odd.where(odd.str.fullmatch(PLAIN))
            values = _cast(texts.where(is_plain, odd))
            marked = texts.where(is_plain, odd.mask(has_comma))
        # Nearly every column of fractions shows its point at once, and needs no second pass.
        first = marked[:_SAMPLE].dropna()
        sure = first.str.contains(".", regex=False) & ~first.str.fullmatch(_DOUBTFUL["."])
        if sure.any() and not self.shown[","]:
            self.shown["."] += len(marked) * int(sure.sum()) // len(first)
        else:
            pointed = marked[marked.str.contains(".", regex=False, na=False)]
            self.shown["."] += len(pointed) - self._note_doubts(pointed, ".")
        return values

    def _note_doubts(self, texts: pd.Series, mark: str) -> int:
        if len(doubtful := texts[texts.str.fullmatch(_DOUBTFUL[mark])]):
            doubt = self.doubts.setdefault(mark, _Doubt([], doubtful.iloc[0]))
            doubt.rows.append(doubtful.index.to_numpy(np.int32))
        return len(doubtful)


def _cast(texts: pd.Series) -> np.ndarray:
    return np.array(pa.array(texts).cast(pa.float64()))


def _bare(texts: pd.Series) -> pd.Series:
    """Removes currency signs and spaces between thousands, and puts any minus first."""
    for pattern, replacement in (
        (r"^([(+-]?) ?[$€£¥₹] ?| ?[$€£¥₹](\)?)$", r"\1\2"),
        # As accountants write them: (1.5), or 1.5-.
        (r"^\(([\d., ']+)\)$|^([\d., ']+)-$|^\x{2212}", r"-\1\2"),
        # As Fortran writes an exponent: 1.5D+02.
        (r"^([+-]?\d*\.\d+)[dD]([+-]\d+)$", r"\1e\2"),
    ):
        texts = texts.str.replace(pattern, replacement, regex=True)
    is_spaced = texts.str.fullmatch(r"[+-]?\d{1,3}(?:[ '\x{2019}]\d{3})+(?:[.,]\d*)?")
    return texts.mask(is_spaced, texts[is_spaced].str.replace(r"[^\d.,+-]", "", regex=True))


def settle_marks(
    columns: Sequence[tuple[str, Numbers]], given: str | None, usual: str | None
) -> list[str]:
    """Reads one sheet's doubtful numbers, and returns what was assumed.

    The column's own cells decide first, then the mark that was `given`, then the other columns,
    and last the mark that is `usual` for this kind of source.
    """
    pooled = sum((column.shown for _, column in columns), Counter[str]())
    marks, examples = set(pooled), []
    for name, column in columns:
        for written, doubt in column.doubts.items():
            rows, values = np.concatenate(doubt.rows), column.values
            mark = _shown(column.shown, written, len(rows)) or given
            mark = mark or _shown(pooled, written, len(rows))
            if mark is None and written == usual and not (pooled or _look_grouped(values, rows)):
                mark = usual
            whole, fraction = (doubt.example.replace(written, x) for x in ("", "."))
            if mark is None:
                raise TenonError(
                    f"In the column {name!r}: {brief(doubt.example)} could be {whole} or "
                    f'{float(fraction):g}. Say which the decimal mark is: decimal="," or '
                    'decimal=".".'
                )
            if mark != written:
                values[rows] = np.round(1000 * values[rows])
                examples.append(f", so that {doubt.example} in {name!r} is {whole}")
            marks.add(mark)
        column.shown.clear()
        column.doubts.clear()
    shown = " or ".join(map(repr, sorted(marks)))
    return [f"the decimal mark is {shown}{''.join(examples[:1])}"] if marks else []


def _shown(counts: Counter[str], written: str, doubtful: int) -> str | None:
    """Returns the only mark that cells show. A stray cell can't make many others thousands."""
    if len(marks := list(+counts)) == 1 and (marks[0] == written or 10 * counts.total() > doubtful):
        return marks[0]
    return None


def _look_grouped(values: np.ndarray, doubtful: np.ndarray) -> bool:
    """Says whether the doubtful numbers, as fractions, stand beside hundreds: 1.250 and 980."""
    others = np.abs(np.delete(values, doubtful))
    least = max(100, 10 * np.median(np.abs(values[doubtful])))
    return bool(((others >= least) & (others < 1000)).any())
