"""A column's cells as numbers or as choices, however they were written."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tenon.errors import TenonError, brief

MISSING = ("", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "Bad", "-")
"""The usual spellings, which the CSV parser can take at its own speed."""
UNKNOWN_MARK = "?"
"""As the decimal mark, where even a point may be none."""
MAX_WORDS = 1_000_000
MAX_CHOICES = 256

_IS_MISSING = r"|nan|na|n/a|<na>|nat|null|#.*|[-?\x{2013}\x{2014}]+|bad( .*)?|no data|i/o timeout"
_PAIRS = (("off", "on"), ("false", "true"), ("no", "yes"), ("closed", "open"))

_GROUPED = r"[+-]?[1-9]\d{0,2}(?:G\d{3})+(?:D\d*)?"
_PLAIN = r"[+-]?\d*D\d+(?:[eE][+-]?\d+)?"
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""Such as 1,234."""


def _with_marks(pattern: str, decimal: str) -> str:
    return pattern.replace("D", f"[{decimal}]").replace("G", "[,]" if decimal == "." else "[.]")


def is_a_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[\d.,]+(e[+-]?\d+)?", text))


def decimal_mark(texts: pd.Series) -> str | None:
    """The one that most of these numbers show, if any does."""
    texts = texts.str.strip()
    texts = texts[~texts.str.fullmatch(_EITHER, na=True)]
    counts = {x: texts.str.fullmatch(_with_marks(f"{_GROUPED}|{_PLAIN}", x)).sum() for x in ".,"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def as_text(cells: pd.Series) -> pd.Series:
    texts = cells.astype("string[pyarrow]").fillna("")
    if (is_foreign := texts.str.contains(r"[^\x00-\x7f]")).any():
        texts = texts.mask(is_foreign, texts[is_foreign].str.normalize("NFKC"))
    return texts.str.strip()


def word_key(word: str) -> str:
    """What tells one choice from another."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


def numbers_in(cells: pd.Series, decimal: str | None) -> tuple[np.ndarray, pd.Series]:
    """NaN where there is none. Also the cells that are neither numbers nor blank, by position."""
    cells = cells.reset_index(drop=True)
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan), as_text(cells[:0])
    texts = as_text(cells)
    bare = texts.str.replace("\N{MINUS SIGN}", "-")
    if bare.str.contains(r"[ '\x{2019}(]|-$").any():
        bare = bare.str.replace(r"(\d)[ '\x{2019}](\d{3})", r"\1\2", regex=True)
        # As accountants write them: (1.5), or 1.5-.
        bare = bare.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)
    if decimal in (",", UNKNOWN_MARK) or bare.str.contains(",", regex=False).any():
        if (decimal := decimal_mark(bare[:10_000]) or decimal) in (None, UNKNOWN_MARK):
            for text in bare[bare.str.fullmatch(_EITHER)][:1]:
                raise TenonError(
                    f"{brief(text)} could be a whole number or a fraction. Say which the decimal "
                    'mark is: decimal="," or decimal=".".'
                )
        grouped = bare.str.fullmatch(_with_marks(_GROUPED, "," if decimal == "," else "."))
        bare = bare.mask(grouped, bare.str.replace("." if decimal == "," else ",", "", regex=False))
        bare = bare.str.replace(",", ".", regex=False) if decimal == "," else bare
    is_numeric = bare.str.fullmatch(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?").to_numpy(bool)
    values = np.full(len(bare), np.nan)
    values[is_numeric] = bare[is_numeric].astype("float64[pyarrow]")
    values[np.isinf(values)] = np.nan
    words = texts[~is_numeric]
    return values, words[~words.str.lower().str.fullmatch(_IS_MISSING)]


class Column(NamedTuple):
    values: np.ndarray
    """NaN where a cell can't be used."""
    words: Sequence[str] = ()
    """What 0, 1 and so on stand for, if the cells are words."""
    unreadable: str | None = None
    """The first text that was neither blank nor of use."""

    def at(self, rows: np.ndarray) -> "Column":
        return self._replace(values=self.values[rows])


class Cells:
    """Gathers a column, chunk by chunk."""

    def __init__(self) -> None:
        self._numbers = bytearray()
        """It grows in place. Joining chunks at the end would take twice the memory."""
        self._words: list[tuple[np.ndarray, np.ndarray]] = []
        """Rows, and their words' codes."""
        self._codes: dict[str, int] = {}
        self._spellings: list[str] = []
        self._size = 0

    def add(self, cells: pd.Series, decimal: str | None) -> None:
        values, words = numbers_in(cells, decimal)
        if len(words):
            codes, distinct = words.factorize()
            own = np.array([self._code(word) for word in distinct], np.int32)
            self._words.append((self._size + words.index.to_numpy(), own[codes]))
        self._numbers += values.tobytes()
        self._size += len(values)

    def column(self, choices: Sequence[str] | None = None) -> Column:
        """Of numbers, unless nearly all that it holds is words that could name choices."""
        values, rows, codes = self._gathered()
        first = self._spellings[0] if self._spellings else None
        if choices is not None:
            order = {word_key(word): code for code, word in enumerate(choices)}
            for number in np.unique(values[~np.isnan(values)])[:MAX_CHOICES]:
                rows = np.append(rows, found := np.flatnonzero(values == number))
                codes = np.append(codes, np.full(len(found), self._code(f"{number:g}")))
            values[:] = np.nan
            values[rows] = np.array([order.get(x, np.nan) for x in self._codes])[codes]
            unknown = (x for x in self._spellings if word_key(x) not in order)
            return Column(values, tuple(choices), next(unknown, None))
        are_names = len(self._codes) <= MAX_CHOICES and not all(
            re.match(r"\W*\d", word) for word in self._spellings
        )
        if not are_names or 100 * np.count_nonzero(~np.isnan(values)) >= len(rows):
            return Column(values, (), first)
        values[:] = np.nan
        values[rows] = codes
        return Column(values, self._spellings)

    def _code(self, word: str) -> int:
        if word_key(word) not in self._codes and len(self._codes) <= MAX_WORDS:
            self._codes[word_key(word)] = len(self._codes)
            self._spellings.append(word)
        return self._codes.get(word_key(word), MAX_WORDS)

    def _gathered(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, self._numbers = np.frombuffer(self._numbers), bytearray()
        rows, codes = zip((np.zeros(0, int), np.zeros(0, int)), *self._words, strict=True)
        return values, np.concatenate(rows), np.concatenate(codes)


class Labels:
    """Gathers a column whose cells only name things, and so are never taken as numbers."""

    def __init__(self) -> None:
        self._chunks = [np.zeros(0, np.int32)]
        self._codes = {"": 0}

    def add(self, cells: pd.Series, decimal: str | None) -> None:
        texts = as_text(cells)
        codes, distinct = texts.mask(texts.str.lower().str.fullmatch(_IS_MISSING), "").factorize()
        own = [self._codes.setdefault(word_key(x), len(self._codes)) for x in distinct]
        self._chunks.append(np.array(own, np.int32)[codes])
        if len(self._codes) > MAX_WORDS:
            raise TenonError(f"It names over {MAX_WORDS:,} episodes. Name another column.")

    def ranks(self) -> np.ndarray:
        """Each row's place among the labels, in which 9 comes before 10; -1 for a blank."""
        order = sorted(self._codes, key=lambda label: (len(label), label))
        ranks = np.argsort([self._codes[label] for label in order]).astype(np.int32) - 1
        return ranks[np.concatenate(self._chunks)]


def in_order(column: Column) -> Column:
    """With only the words that occur, numbered by the alphabet, or as 0 for off and 1 for on."""
    codes = column.values.astype(int)
    words = {word_key(column.words[code]): column.words[code] for code in np.unique(codes)}
    order = next((pair for pair in _PAIRS if words.keys() <= set(pair)), sorted(words))
    new = np.array([order.index(word_key(x)) if word_key(x) in words else -1 for x in column.words])
    return Column(new[codes].astype(float), [words.get(word, word) for word in order])


def flags_of(column: Column, name: str) -> np.ndarray:
    """A blank is false."""
    known = ~np.isnan(column.values)
    if column.words:
        meanings = {word: code for pair in _PAIRS[:3] for code, word in enumerate(pair)}
        codes = np.array([meanings.get(word_key(word), -1) for word in column.words])
        values = codes[column.values[known].astype(int)]
    else:
        values = column.values[known]
    # A row of units may leave one stray word.
    if np.count_nonzero((values != 0) & (values != 1)) > bool(column.words):
        raise TenonError(
            f"terminated names {name!r}, which holds more than 0 and 1, or true and false. Name "
            "another column, or pass a function."
        )
    flags = np.zeros(len(known), bool)
    flags[known] = values == 1
    return flags
