"""How a table of logged rows is to be read. Python, flags and config files share these."""

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any

from tenon.errors import TenonError
from tenon.settings.declaring import setting
from tenon.settings.values import OFF, SWITCH, TEXT, Kind, words

SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".parquet", ".pq"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
)
_MAX_DEPTH = 16
_SECONDS = {
    "": 1,
    "s": 1,
    "sec": 1,
    "second": 1,
    "ms": 1e-3,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hour": 3600,
    "d": 86_400,
    "day": 86_400,
}

Layout = Any
"""A column's name, a list of names, or a dictionary of layouts."""


def _layout(value: Any, depth: int = 0) -> Layout:
    if isinstance(value, Mapping) and value and depth < _MAX_DEPTH:
        return {TEXT.parse(key): _layout(each, depth + 1) for key, each in value.items()}
    return TEXT.parse(value) if isinstance(value, str) else _names(value)


def _names(value: Any) -> list[str]:
    if isinstance(value, Mapping | set) or not len(value):
        raise ValueError(value)
    return [TEXT.parse(value)] if isinstance(value, str) else list(map(TEXT.parse, value))


def _seconds(value: Any) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    written = re.fullmatch(r"(inf|[\d.]+(?:e[+-]?\d+)?) *([a-z]*)", str(value).strip().lower())
    unit = written and _SECONDS.get(written[2], _SECONDS.get(written[2].removesuffix("s")))
    if not (written and unit and float(written[1]) > 0):
        raise ValueError(value)
    return float(written[1]) * unit


def _hold(value: Any) -> float | dict[str, float]:
    if isinstance(value, list):
        if len(value) == 1 and "=" not in str(value[0]):
            return _seconds(value[0])
        value = dict(str(each).rsplit("=", 1) for each in value)
    if isinstance(value, Mapping):
        return {TEXT.parse(name): _seconds(each) for name, each in value.items()}
    return _seconds(value)


def _choices(value: Any) -> dict[str, list[str]]:
    if isinstance(value, list):
        pairs = (str(each).rsplit("=", 1) for each in value)
        value = {name: listed.split(",") for name, listed in pairs}
    as_text = {x: y if isinstance(y, str) else list(map(str, y)) for x, y in dict(value).items()}
    return {TEXT.parse(name): _names(each) for name, each in as_text.items()}


def _encoding(value: Any) -> str:
    try:
        "".encode(name := codecs.lookup(TEXT.parse(value)).name)
    except LookupError:
        raise ValueError(value) from None
    return name


def _optional(kind: Kind) -> Kind:
    """Unlike `OFF`, it leaves a column that is called "none" alone."""
    return Kind(kind.expected, lambda value: None if value is None else kind.parse(value))


_LAYOUT = _optional(Kind("a column's name, a list of names, or a mapping of those", _layout))
_COMPUTED = _optional(
    Kind(
        "a column's name or a function of (row, after)",
        lambda x: x if callable(x) else TEXT.parse(x),
    )
)
_DURATION = 'seconds, or a time such as "15min" or "12h"'


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    observations: Layout = setting(None, _LAYOUT, "the columns that the controller sees")
    actions: Layout = setting(None, _LAYOUT, "the columns that it sets")
    reward: Any = setting(None, _COMPUTED, "a column, or FILE.py:function of (row, after)")
    terminated: Any = setting(None, _COMPUTED, "the same, for the steps that end an episode")
    time: list[str] | None = setting(
        None, _optional(Kind("a column's name, or two", _names)), "the column, or two, of the time"
    )
    episode: str | None = setting(None, _optional(TEXT), "the column that tells episodes apart")
    period: float | None = setting(
        None, _optional(Kind(_DURATION, _seconds)), "the time of a step, such as 15min"
    )
    hold: Any = setting(
        None,
        _optional(Kind(f"{_DURATION}, or a mapping from columns to those", _hold)),
        "how long a value stands in for blanks: 12h for all columns, or COLUMN=12h",
    )
    choices: dict[str, list[str]] | None = setting(
        None,
        _optional(Kind("a mapping from columns to lists of words", _choices)),
        "the words that stand for 0, 1 and so on: COLUMN=off,heat,cool",
    )
    day_first: bool | None = setting(None, _optional(SWITCH), "whether 01/02/2025 is in February")
    decimal: str | None = setting(
        None, OFF | words(**{".": ".", ",": ","}), "the decimal mark, if the numbers don't show it"
    )
    sheet: str | None = setting(None, _optional(TEXT), "the sheet of a workbook")
    encoding: str | None = setting(
        None,
        _optional(Kind("an encoding such as cp1252", _encoding)),
        "of a text file that isn't UTF-8",
    )

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = declared.metadata["kind"].read(declared.name, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)
        for name in ("period", "day_first"):
            if getattr(self, name) is not None and self.time is None:
                raise TenonError(f"{name} can't apply without time. Name the time's column too.")

    @property
    def value_columns(self) -> list[str]:
        """Those that a row can't do without, as far as the options say."""
        named = [x for x in (self.reward, self.terminated) if isinstance(x, str)]
        layouts = (x for x in (self.observations, self.actions) if x)
        in_layouts = (name for x in layouts for _, names in leaves(x, "") for name in names)
        return list(dict.fromkeys([*in_layouts, *named]))

    @property
    def place_columns(self) -> list[str]:
        """Those that say where a row belongs."""
        return [*(self.time or ()), *filter(None, [self.episode])]


TABLE_OPTIONS = {declared.name: declared for declared in fields(TableOptions)}


def leaves(layout: Layout, name: str) -> Iterator[tuple[str, list[str]]]:
    """Each leaf's name, as messages have it, and its columns."""
    if not isinstance(layout, dict):
        yield name, [layout] if isinstance(layout, str) else layout
        return
    for key, inner in layout.items():
        yield from leaves(inner, f"{name}[{key!r}]")
