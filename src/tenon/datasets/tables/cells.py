"""Gathers a column's cells as numbers, vectors, choices, flags or labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tenon.datasets.tables.numbers import PLAIN, Numbers, as_text
from tenon.errors import TenonError, brief

MAX_WORDS = 1_000_000
MAX_CHOICES = 256
TRUTH = ("false", "true")

_BLANK = r"nan|na|n/a|<na>|nat|null|[-\u2013\u2014]+"
_MISSING = re.compile(
    rf"{_BLANK}|[+-]?(nan|inf(inity)?)|\?+|#+|#n/a|#[a-z/0]+[!?]"
    r"|bad( input| data| value| quality)?|no data|i/o timeout"
)
_PAIRS = (TRUTH, ("off", "on"), ("no", "yes"), ("closed", "open"))
WHOLE_WORDS = {word for pair in _PAIRS for word in pair}
_VECTOR = re.compile(r"(?s)(array\(|tensor\()?\[.*[\])]|\(.*, .*\)")
_NOT_A_NUMBER = re.compile(r"[a-z_]+=(\([^)]*\)|[^,)]*)|[a-z][\w.]*\(|[\[\]()]")
"""What Python's libraries print around a vector's numbers."""


def word_key(word: str) -> str:
    """Returns what tells one choice from another."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


class Column(NamedTuple):
    values: np.ndarray
    """`[row]`, or `[row, element]` for vectors. It is NaN where a cell can't be used."""
    words: Sequence[str] = ()
    """What 0, 1 and so on stand for, if the cells are words."""
    unreadable: str | None = None
    """The commonest text that was of no use."""
    unreadable_rows: np.ndarray = np.zeros(0, np.int32)
    """The rows with such text. Unlike a blank, it says that the value isn't known."""
    spare_words: Sequence[str] = ()
    """They are numbered after `words`, and occur only in rows that can't be observed."""

    @property
    def elements(self) -> np.ndarray:
        """The values as `[element, row]`."""
        return self.values.T if self.values.ndim > 1 else self.values[None]

    @property
    def is_blank(self) -> np.ndarray:
        return np.isnan(self.elements).any(axis=0)


def are_equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compares two columns' values row by row. A blank equals a blank."""
    equal = (first == second) | (np.isnan(first) & np.isnan(second))
    return equal.all(axis=1) if equal.ndim > 1 else equal


class Cells:
    """Gathers a column of values, chunk by chunk."""

    def __init__(self) -> None:
        self.numbers = Numbers()
        self._width: int | None = None
        """The length of each cell's vector, or 0 for none. The first cells to hold anything say."""
        self._words = [(np.zeros(0, np.int32), np.zeros(0, np.int32))]
        """Rows, and their words' codes."""
        self._codes: dict[str, int] = {}
        self._spellings: list[str] = []

    def share_words_with(self, other: "Cells") -> None:
        self._codes, self._spellings = other._codes, other._spellings

    def add(self, cells: pd.Series) -> None:
        if self._width is None and len(sample := cells[cells.notna()]):
            self._find_width(sample)
        if self._width:
            vectors = np.full((len(cells), self._width), np.nan)
            for row, vector in enumerate(map(_vector, cells)):
                if len(vector) == self._width:
                    vectors[row] = vector
            self.numbers.extend(vectors)
        elif len(words := self.numbers.add(cells)):
            codes, distinct = words.factorize()
            own = np.array([self._code(word) for word in distinct], np.int32)
            self._words.append((words.index.to_numpy(np.int32), own[codes]))

    def column(self, choices: Sequence[str] | None = None) -> Column:
        """Returns numbers, unless nearly all that it holds is words that could name choices."""
        values, rows, codes = self._gathered()
        if self._width:
            return Column(values.reshape(-1, self._width))
        if choices is not None:
            order = {word_key(word): code for code, word in enumerate(choices)}
            as_numbers = {float(word): word for word in choices if re.fullmatch(PLAIN, word)}
            for number in np.unique(values[~np.isnan(values)])[:MAX_CHOICES]:
                rows = np.append(rows, found := np.flatnonzero(values == number))
                codes = np.append(
                    codes, np.full(len(found), self._code(as_numbers.get(number, f"{number:g}")))
                )
            values[:] = np.nan
            values[rows] = np.array([order.get(x, np.nan) for x in self._codes])[codes]
            return Column(values, tuple(choices), *self._unreadable(values, rows, codes))
        is_word = np.array([not _MISSING.fullmatch(word) for word in self._codes], bool)
        words = [x for x, is_one in zip(self._spellings, is_word, strict=True) if is_one]
        # Words such as "12 kW" are numbers with units, and "#2" is a name.
        are_names = len(words) <= MAX_CHOICES and not all(re.match(r"[^\w#]*\d", x) for x in words)
        if not are_names or 100 * np.sum(~np.isnan(values)) >= np.sum(named := is_word[codes]):
            return Column(values, (), *self._unreadable(values, rows, codes))
        values[:] = np.nan
        values[rows[named]] = codes[named]
        return Column(values, self._spellings, *self._unreadable(values, rows, codes))

    def flags(self, has_every_row: bool) -> Column:
        """Returns 1 for true, 0 for false or a blank, and NaN for a value that is neither.

        A lone word among blanks, such as TRIP, is true if it fills under half of the rows, or if
        the column needn't have a value in every row.
        """
        values, rows, codes = self._gathered()
        meanings = {word: float(code) for pair in _PAIRS[:3] for code, word in enumerate(pair)}
        known = [meanings.get(x, 0.0 if _MISSING.fullmatch(x) else np.nan) for x in self._codes]
        words = next((pair for pair in _PAIRS[:3] if self._codes.keys() & pair), ())
        is_a_mark = np.isnan(known).sum() == 1 and (
            2 * len(rows) < len(values) or not has_every_row
        )
        if is_a_mark and not words and np.isnan(values).all():
            # One word among blanks, such as TRIP or x, marks its rows.
            words, known = ("", self._spellings[np.isnan(known).argmax()]), list(np.isnan(known))
        values[np.isnan(values)] = 0
        values[(values != 0) & (values != 1)] = np.nan
        values[rows] = np.array(known)[codes]
        return Column(values.reshape(-1, self._width) if self._width else values, words)

    def _find_width(self, cells: pd.Series) -> None:
        if cells.dtype.kind != "O":
            self._width = 0
            return
        # Words alone say nothing yet, since a row of units may come first.
        sample = [x for x in cells.head(200) if not isinstance(x, str) or re.search(r"\d", x)]
        if sample:
            widths = np.bincount([len(_vector(cell)) for cell in sample])
            self._width = int(widths.argmax())
        if self._width:
            blanks, self.numbers = len(self.numbers), Numbers()
            self.numbers.extend(np.full(blanks * self._width, np.nan))
            del self._words[1:]

    def _code(self, word: str) -> int:
        if word_key(word) not in self._codes and len(self._codes) <= MAX_WORDS:
            self._codes[word_key(word)] = len(self._codes)
            self._spellings.append(word)
        return self._codes.get(word_key(word), MAX_WORDS)

    def _unreadable(
        self, values: np.ndarray, rows: np.ndarray, codes: np.ndarray
    ) -> tuple[str | None, np.ndarray]:
        blanks = [code for word, code in self._codes.items() if re.fullmatch(_BLANK, word)]
        kept = np.isnan(values[rows]) & ~np.isin(codes, blanks)
        return self._spellings[np.bincount(codes[kept]).argmax()] if kept.any() else None, rows[
            kept
        ]

    def _gathered(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, self.numbers = self.numbers.values, Numbers()
        rows, codes = map(np.concatenate, zip(*self._words, strict=True))
        return values, rows, codes


def _vector(cell: Any) -> np.ndarray:
    """Returns the numbers of a list, an array, or their text. Any other cell has none."""
    if isinstance(cell, str) and _VECTOR.fullmatch(text := cell.strip().lower()):
        text = _NOT_A_NUMBER.sub(" ", text).replace("true", "1").replace("false", "0")
        cell = text.replace(",", ".").split(";") if ";" in text else text.replace(",", " ").split()
    if not isinstance(cell, list | tuple | np.ndarray):
        return np.zeros(0)
    try:
        is_nested = isinstance(cell, np.ndarray) and cell.dtype == object
        return np.array(cell.tolist() if is_nested else cell, float).ravel()  # type: ignore[union-attr]
    except (TypeError, ValueError):
        return np.zeros(0)


def in_order(columns: Sequence[Column], observed: np.ndarray) -> list[Column]:
    """Numbers the words that the columns share: by the alphabet, or 0 for off and 1 for on.

    Only words in the `observed` rows become choices, so a row of units adds none.
    """
    spellings = {word_key(word): word for word in columns[0].words}
    keys = list(spellings)
    codes = np.unique(np.concatenate([column.values[observed] for column in columns]))
    found = {keys[int(code)] for code in codes[~np.isnan(codes)]}
    order = list(next((pair for pair in _PAIRS if found <= set(pair)), sorted(found)))
    spare = [word for word in keys if word not in order]
    new = np.array([*map((order + spare).index, keys), np.nan])
    words, spare_words = ([spellings.get(word, word) for word in x] for x in (order, spare))
    return [
        x._replace(
            values=new[np.nan_to_num(x.values, nan=-1).astype(int)],
            words=words,
            spare_words=spare_words,
        )
        for x in columns
    ]


class Labels:
    """Gathers a column whose cells only name things, and so are taken exactly as written."""

    def __init__(self) -> None:
        self._chunks = [np.zeros(0, np.int32)]
        self._codes = {"": 0}

    def add(self, cells: pd.Series) -> None:
        texts = as_text(cells)
        if cells.dtype.kind == "f":
            # pandas makes floats of whole numbers wherever one of them is missing.
            texts = texts.str.removesuffix(".0")
        codes, distinct = texts.mask(texts.isin(["nan", "NaN", "#N/A"]), "").factorize()
        own = [self._codes.setdefault(label, len(self._codes)) for label in distinct]
        self._chunks.append(np.array(own, np.int32)[codes])
        if len(self._codes) > MAX_WORDS:
            raise TenonError(f"episode names over {MAX_WORDS:,} episodes. Name another column.")

    def ranks(self) -> np.ndarray:
        """Returns each row's place among the labels, in which 9 comes before 10; -1 for a blank."""
        codes, spellings = np.concatenate(self._chunks), dict[str, str]()
        counts = dict(zip(self._codes, np.bincount(codes, minlength=len(self._codes)), strict=True))
        for label in sorted(self._codes, key=lambda label: -counts[label]):
            usual = spellings.setdefault(word_key(label), label)
            if usual == label or not (label and usual):
                continue
            ours, theirs = (np.flatnonzero(codes == self._codes[x]) for x in (label, usual))
            if len(ours) == 1:
                # One row makes no episode, so it is a slip of the pen.
                codes[ours] = self._codes[usual]
            elif ours[0] < theirs[-1] and theirs[0] < ours[-1]:
                raise TenonError(
                    f"The rows of {brief(usual)} and {brief(label)} are mixed, so they could be of "
                    "one episode or of two. Spell them alike, or rename one."
                )
        order = sorted(self._codes, key=lambda label: (len(label), label))
        return np.argsort([self._codes[label] for label in order]).astype(np.int32)[codes] - 1
