"""The kinds of value that a setting can take.

Each kind parses Python values, TOML values and flag text, so all three follow the same rules.
"""

import math
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenon.errors import TenonError, brief, nearest


@dataclass(frozen=True)
class Kind:
    expected: str
    parse: Callable[[Any], Any]
    """Returns the value in its one canonical form, or raises ValueError or TypeError."""
    words: tuple[str, ...] = ()
    schedulable: bool = False

    def read(self, name: str, value: Any) -> Any:
        try:
            return self.parse(value)
        except (ValueError, TypeError, OverflowError, RuntimeError):
            hint = nearest(value, self.words) if isinstance(value, str) else ""
            raise TenonError(f"{name} must be {self.expected}, not {brief(value)}.{hint}") from None

    def __or__(self, other: "Kind") -> "Kind":
        def parse(value: Any) -> Any:
            try:
                return self.parse(value)
            except (ValueError, TypeError):
                return other.parse(value)

        expected, words = f"{self.expected} or {other.expected}", self.words + other.words
        return Kind(expected, parse, words, self.schedulable or other.schedulable)


def number(expected: str, accepts: Callable[[float], bool]) -> Kind:
    def parse(value: Any) -> float:
        if isinstance(value, bool) or not (math.isfinite(float(value)) and accepts(float(value))):
            raise ValueError(value)
        return float(value)

    return Kind(expected, parse)


NUMBER = number("a number", lambda value: True)
POSITIVE = number("a number above 0", lambda value: value > 0)
NOT_NEGATIVE = number("a number of 0 or more", lambda value: value >= 0)
FRACTION = number("a number from 0 to 1", lambda value: 0 <= value <= 1)
SHARE = number("a number above 0 and at most 1", lambda value: 0 < value <= 1)


def count(least: int = 1, most: int = 10**15) -> Kind:
    """Returns a kind that accepts a whole number, which may be written as `1e6`."""

    def parse(value: Any) -> int:
        real = NUMBER.parse(value)
        if not real.is_integer():
            raise ValueError(value)
        # Past 2**53 a float would round a long seed.
        exact = hasattr(value, "__index__") or (isinstance(value, str) and value.isdigit())
        whole = int(value if exact else real)
        if not least <= whole <= most:
            raise ValueError(value)
        return whole

    limit = f"from {least} to {most:,}" if most < 10**15 else f"of {least} or more"
    return Kind(f"a whole number {limit}", parse)


SEED = count(0, 2**128)
NUM_ENVS = count(1, 65_536)
WORKERS = count(0, 1024)


def words(**meanings: Any) -> Kind:
    """Returns a kind that accepts the given words in any case, or the values they stand for."""

    def parse(value: Any) -> Any:
        word = str(value).strip().lower()
        if word not in meanings:
            raise ValueError(value)
        return meanings[word]

    return Kind(" or ".join(meanings), parse, tuple(meanings))


def one_of(*options: str) -> Kind:
    return words(**{option: option for option in options})


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError(value)
    return value


TEXT = Kind("text", _text)
PATH = Kind("a path", lambda value: Path(_text(os.fspath(value))).expanduser())
AUTO = one_of("auto")
OFF = words(none=None)
SWITCH = words(true=True, false=False) | Kind("none", lambda value: bool(OFF.parse(value)))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if not isinstance(value, bool | int | float | str | None):
        raise TypeError(value)
    return None if value == "none" else value


PLAIN = Kind("a number, a switch, text, none or a tuple of them", _plain)


def several(item: Kind, expected: str, most: int = 64) -> Kind:
    """Returns a kind that accepts a list of `item`. A flag separates the items with commas."""

    def parse(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = value.strip("[]() ").replace(",", " ").split()
        elif not hasattr(value, "__len__"):
            value = [value]
        if operator.length_hint(value) > most:
            raise ValueError(value)
        return tuple(item.parse(element) for element in value)

    return Kind(expected, parse, item.words)


FPS = number("a number from 0.1 to 1,000", lambda value: 0.1 <= value <= 1000)
