"""A column of times as seconds, however they were written."""

import re
import warnings
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from tenon.data.tables.cells import as_text, numbers_in
from tenon.errors import TenonError

_DAY = 86_400.0
# Days since the end of 1899, from 1970 to 2100.
_EXCEL_DAYS = (25_569, 73_051)
_CLOCK = r"(?i)^(.*?)[\sT,]*(\d{1,2}:\d\d.*)?$"
_NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{2}|\d{4})")
_IN_UTC = "that times are wanted in UTC"
_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_PER_SECOND = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}


class Times(NamedTuple):
    seconds: np.ndarray
    """NaN where a cell holds no time."""
    are_dates: bool
    """If so, they count from 1970."""
    assumed: str | None = None


def joined(parts: list[Times]) -> Times:
    """A date's column and a time of day's."""
    if len(parts) == 1:
        return parts[0]
    date, clock, *others = sorted(parts, key=lambda part: not part.are_dates)
    if others or clock.are_dates or not date.are_dates:
        raise TenonError("time takes one column, or two: the date's and the time of day's.")
    scale, assumed = 1.0, [date.assumed]
    if clock.assumed:
        latest = np.nanmax(clock.seconds)
        unit, scale = ("days", _DAY) if latest <= 1 else ("hours", 3600.0)
        if latest > 24:
            raise TenonError(f"A time of day is {latest:g}. Write it as 08:15, or in hours.")
        assumed.append(f"that the time of day is in {unit}")
    return Times(date.seconds + scale * clock.seconds, True, ", and ".join(filter(None, assumed)))


def _seconds(dates: pd.Series) -> np.ndarray:
    dates = dates.dt.tz_convert(None) if dates.dt.tz else dates
    return (dates.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _parsed(texts: pd.Series | list[str], format: str, day_first: bool = False) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(
            pd.Series(texts, dtype=str),
            format=format,
            dayfirst=day_first,
            utc=True,
            errors="coerce",
        )
    return _seconds(dates)


class TimeCells:
    """Gathers a column, chunk by chunk. Only the whole of it may show which number is the day."""

    def __init__(self) -> None:
        self._seconds = bytearray()
        self._dated: list[tuple[np.ndarray, np.ndarray]] = []
        """Rows whose seconds are only the time of day, and their dates' codes."""
        self._dates: dict[str, int] = {}
        self._size = self._numbers = 0
        self._are_dates = False
        self._assumed: str | None = None

    def add(self, cells: pd.Series, decimal: str | None) -> None:
        if cells.dtype.kind == "M":
            seconds, self._are_dates = _seconds(cells), True
            self._assumed = _IN_UTC if cells.dt.tz else None
        elif cells.dtype.kind == "m":
            seconds = cells.dt.total_seconds().to_numpy()
        elif cells.dtype.kind in "iuf":
            seconds, _ = numbers_in(cells, decimal)
            self._numbers += int(np.isfinite(seconds).sum())
        else:
            seconds = self._of_text(as_text(cells).reset_index(drop=True), decimal)
        self._seconds += seconds.astype(float).tobytes()
        self._size += len(seconds)

    def times(self, day_first: bool | None) -> Times:
        seconds, self._seconds = np.frombuffer(self._seconds), bytearray()
        if self._dated:
            days = _days(list(self._dates), day_first)
            for rows, codes in self._dated:
                seconds[rows] += days[codes]
            self._are_dates |= bool(np.any(days > 0))
            for date in islice(filter(_NUMERIC_DATE.fullmatch, self._dates), 1):
                if not np.isnan(day := days[self._dates[date]]):
                    self._assumed = f"that {date} is {np.datetime64(int(day // _DAY), 'D')}"
        if 2 * self._numbers > np.count_nonzero(~np.isnan(seconds)):
            return _of_numbers(seconds)
        return Times(seconds, self._are_dates, self._assumed)

    def _of_text(self, texts: pd.Series, decimal: str | None) -> np.ndarray:
        seconds = np.full(len(texts), np.nan)
        is_iso = texts.str.match(r"\d{4}-\d\d-\d\d").to_numpy(bool)
        seconds[is_iso] = _parsed(texts[is_iso], "ISO8601")
        self._are_dates |= bool(is_iso.any())
        if texts[:10].str.contains(r":\d\d[.\d]* ?[+-]\d\d").any():
            self._assumed = _IN_UTC
        if not len(rest := texts[np.isnan(seconds)]):
            return seconds
        numbers, words = numbers_in(rest, decimal)
        seconds[rest.index] = numbers
        self._numbers += int(np.isfinite(numbers).sum())
        # There are few dates and few times of day, so each is parsed once.
        rows = rest.index[words.index].to_numpy()
        clocks, distinct = words.str.replace(_CLOCK, r"\2", regex=True).factorize()
        seconds[rows] = _parsed([f"1970-01-01 {x}".strip() for x in distinct], "mixed")[clocks]
        dates, distinct = words.str.replace(_CLOCK, r"\1", regex=True).factorize()
        codes = [self._dates.setdefault(date, len(self._dates)) for date in distinct]
        self._dated.append((self._size + rows, np.array(codes, np.int32)[dates]))
        return seconds


def _days(dates: list[str], day_first: bool | None) -> np.ndarray:
    """Each date's midnight. An empty one, beside a time of day alone, is 0."""
    numeric = [found for date in dates if (found := _NUMERIC_DATE.fullmatch(date))]
    needs_day, needs_month = (
        next((x[0] for x in numeric if int(x[place]) > 12), None) for place in (1, 3)
    )
    doubtful = next((x[0] for x in numeric if x[2] != "." and int(x[1]) != int(x[3])), None)
    if day_first is None:
        if doubtful and not (needs_day or needs_month):
            raise TenonError(
                f"In dates such as {doubtful}, day and month can't be told apart. Pass "
                "day_first=True or day_first=False."
            )
        day_first = not needs_month
    if misfit := needs_month if day_first else needs_day:
        raise TenonError(
            f"The date {misfit} doesn't have its {'day' if day_first else 'month'} first, as the "
            "others are taken to. Write all dates one way, or change day_first."
        )
    # Without digits, a word such as "May" or "now" is no date.
    days = _parsed([x if re.search(r"\d", x) else "" for x in dates], "mixed")
    either = [index for index, date in enumerate(dates) if _NUMERIC_DATE.fullmatch(date)]
    days[either] = _parsed([dates[index] for index in either], "mixed", day_first)
    return np.where([date == "" for date in dates], 0, days)


def _of_numbers(numbers: np.ndarray) -> Times:
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    if _EXCEL_DAYS[0] <= low and high <= _EXCEL_DAYS[1]:
        seconds = ((numbers - _EXCEL_DAYS[0]) * _DAY).round(3)
        return Times(seconds, True, "that the times are Excel's days")
    digits, known = f"{low:.0f}", ~np.isnan(numbers)
    if len(digits) in _DIGITS and digits[:2] in ("19", "20"):
        seconds = numbers.copy()
        seconds[known] = _parsed(pd.Series(numbers[known].astype(np.int64)), _DIGITS[len(digits)])
        if not np.isnan(seconds[known]).any():
            return Times(seconds, True, "that the times are the digits of dates")
    for unit, scale in _PER_SECOND.items():
        if 1e8 < low / scale < 1e10:
            return Times(numbers / scale, True, f"that the times are {unit} since 1970")
    return Times(numbers, False, "that the times are seconds")
