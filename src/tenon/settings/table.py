"""How a table of logged rows is to be read. Python, flags and config files share these."""

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any

from tenon.errors import TenonError, brief
from tenon.settings.declaring import setting
from tenon.settings.values import OFF, SWITCH, TEXT, Kind, words

SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".parquet", ".pq"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
)
_MAX_DEPTH = 16
SECONDS = {
    spelling: size
    for spellings, size in {
        "ns nanosecond nanoseconds": 1e-9,
        "us \N{GREEK SMALL LETTER MU}s microsecond microseconds": 1e-6,
        "ms millisecond milliseconds": 1e-3,
        "s sec secs second seconds": 1.0,
        "min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3600.0,
        "d day days": 86_400.0,
    }.items()
    for spelling in spellings.split()
}
"""The seconds in each unit of time."""
EXCEL = "excel"
"""The unit of Excel's dates, which count days from the end of 1899."""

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
    unit = written and SECONDS.get(written[2] or "s")
    if not (written and unit and float(written[1]) > 0):
        raise ValueError(value)
    return float(written[1]) * unit


NAMES = Kind("a list of names", _names)
DURATION = Kind('a time above 0, in seconds or such as "15min"', _seconds)


def _hold(value: Any) -> float | dict[str, float]:
    if isinstance(value, list):
        if len(value) == 1 and "=" not in str(value[0]):
            return _seconds(value[0])
        value = dict(str(each).rsplit("=", 1) for each in value)
    if isinstance(value, Mapping):
        return {TEXT.parse(name): _seconds(each) for name, each in value.items()}
    return _seconds(value)


def _time_unit(value: Any) -> str:
    if (unit := TEXT.parse(value).strip().casefold()) not in (*SECONDS, EXCEL):
        raise ValueError(value)
    return unit


def _tags(value: Any) -> list[str]:
    names, values = _names(value)
    return [names, values]


def _bounds(value: Any) -> dict[str, list[float]]:
    bounds = {}
    for name, (low, high) in _lists_by_column(value).items():
        if not float(low) < float(high):
            raise ValueError(value)
        bounds[TEXT.parse(name)] = [float(low), float(high)]
    return bounds


def _lists_by_column(value: Any) -> dict[Any, Any]:
    """Takes a mapping, or flags of the form COLUMN=a,b."""
    if not isinstance(value, list):
        return dict(value)
    pairs = (str(each).rsplit("=", 1) for each in value)
    return {name: listed.split(",") for name, listed in pairs}


def _choices(value: Any) -> dict[str, list[str]]:
    given = _lists_by_column(value)
    as_text = {x: y if isinstance(y, str) else list(map(str, y)) for x, y in given.items()}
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
    truncated: Any = setting(None, _COMPUTED, "the same, for the last row before a time limit")
    next_observations: Layout = setting(None, _LAYOUT, "the columns of each row's own outcome")
    tags: list[str] | None = setting(
        None,
        _optional(Kind("two columns, of names and of values", _tags)),
        "the columns of names and of values, where each row holds one reading",
    )
    time: list[str] | None = setting(
        None, _optional(Kind("a column's name, or two", _names)), "the column, or two, of the time"
    )
    time_unit: str | None = setting(
        None,
        _optional(Kind("one of ns, us, ms, s, min, h, d and excel", _time_unit)),
        "the unit of times that are numbers: ms, s, min, h, d or excel",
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
    bounds: dict[str, list[float]] | None = setting(
        None,
        _optional(Kind("a mapping from columns to their least and greatest values", _bounds)),
        "a column's real range: COLUMN=0,100",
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
        for name in ("period", "day_first", "time_unit", "tags"):
            if getattr(self, name) is not None and self.time is None:
                raise TenonError(f"{name} can't apply without time. Name the time's column too.")
        if self.next_observations is None or self.observations is None:
            return
        if self.period is not None:
            raise TenonError(
                "period can't apply with next_observations, where each row is a whole step. Leave "
                "one of them out."
            )
        sizes = [
            {leaf: len(names) for leaf, names in leaves(layout, "")}
            for layout in (self.observations, self.next_observations)
        ]
        if sizes[0] != sizes[1]:
            raise TenonError(
                f"next_observations is {brief(self.next_observations)}, and observations is "
                f"{brief(self.observations)}. Name a next column for each observed one, in the "
                "same order and under the same keys."
            )

    @property
    def next_columns(self) -> dict[str, str]:
        """For each observed column, the one that holds its next value, if rows have those."""
        if self.next_observations is None:
            return {}
        following = dict(leaves(self.next_observations, ""))
        return {
            name: next_name
            for leaf, names in leaves(self.observations, "")
            for name, next_name in zip(names, following[leaf], strict=True)
        }

    @property
    def flag_columns(self) -> list[str]:
        """The columns that mark the ends of episodes."""
        return [x for x in (self.terminated, self.truncated) if isinstance(x, str)]

    @property
    def reward_column(self) -> str | None:
        return self.reward if isinstance(self.reward, str) else None

    @property
    def value_columns(self) -> list[str]:
        """The columns whose values make the episodes, apart from any that a function reads."""
        layouts = self.observations, self.actions, self.next_observations, self.reward_column
        return list(dict.fromkeys([*columns_in(*layouts), *self.flag_columns]))

    @property
    def place_columns(self) -> list[str]:
        """The columns that say where a row belongs."""
        return [*(self.time or ()), *filter(None, [self.episode])]


TABLE_OPTIONS = {declared.name: declared for declared in fields(TableOptions)}


def columns_in(*layouts: Layout) -> list[str]:
    """Returns the names in the layouts, in order. A layout may be None."""
    return [name for x in filter(None, layouts) for _, names in leaves(x, "") for name in names]


def leaves(layout: Layout, name: str) -> Iterator[tuple[str, list[str]]]:
    """Each leaf's name, as messages have it, and its columns."""
    if not isinstance(layout, dict):
        yield name, [layout] if isinstance(layout, str) else layout
        return
    for key, inner in layout.items():
        yield from leaves(inner, f"{name}[{key!r}]")
