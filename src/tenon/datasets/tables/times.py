"""Reads a column of times as seconds, however they were written."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from tenon.datasets.tables.dates import DAY, midnights, seconds_of, zone_offsets
from tenon.datasets.tables.numbers import Numbers, as_text
from tenon.datasets.tables.units import of_numbers
from tenon.errors import TenonError
from tenon.settings.table import SECONDS, TableOptions

# A time is cut at its first colon. Each side has few distinct values, which are parsed once.
_BEFORE = r"^(?P<date>.*?)(?:[\s,_]|T|^)+\+?(?P<first>\d+)$"
_AFTER = (
    r"^(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d|60))?(?:[.,](?P<fraction>\d+))?"
    r" ?(?:(?P<half>[AaPp])\.?[Mm]\b\.?)?"
    r" ?(?P<zone>(?:[A-Z]{3})?[+-]\d\d?(?::?\d\d)?|[A-Z]{1,5}\b)?(?P<rest>(?:[\s,\[].*)?)$"
)


class Times(NamedTuple):
    values: np.ndarray
    """Seconds, unless `doubt` is set. It is NaN where a cell holds no time."""
    are_dates: bool
    """If so, they count from 1970."""
    assumed: Sequence[str] = ()
    doubt: str | None = None
    """Where the times have no known unit, a cell and two readings of it."""
    are_local: bool = False
    """Whether they are dates without a zone, in which an hour may come twice."""


class _Form(NamedTuple):
    """What a cell holds beside its time of day."""

    date: str | None
    """It is empty where there is none, and None where the cell's seconds include it."""
    zone: str = ""
    clock: str = "h:m:s"
    """Or `h:m`, counted in minutes, or `m:s` for two fields and a fraction."""


_NUMBER = -1
"""Stands for a form, in a row that holds a number or nothing."""


class TimeCells:
    """Gathers a column, chunk by chunk. Only the whole of it may show which number is the day."""

    def __init__(self, name: str) -> None:
        self.name, self.numbers = name, Numbers()
        self._forms: dict[_Form, int] = {}
        self._codes = [np.zeros(0, np.int32)]

    def add(self, cells: pd.Series) -> None:
        cells = cells.infer_objects()
        if cells.dtype.kind == "O":
            cells = _as_iso(cells)
        if cells.dtype.kind in "Mm":
            is_date = cells.dtype.kind == "M"
            zone = "UTC" if is_date and cells.dt.tz else ""
            self.numbers.extend(seconds_of(cells) if is_date else cells.dt.total_seconds())
            code = self._code(_Form(None if is_date else "0 days", zone))
            self._codes.append(np.full(len(cells), code, np.int32))
            return
        codes = np.full(len(cells), _NUMBER, np.int32)
        first = len(self.numbers)
        if len(texts := self.numbers.add(cells)):
            rows = texts.index.to_numpy()
            self.numbers.values[rows], codes[rows - first] = self._clocks(texts)
        self._codes.append(codes)

    def _code(self, form: _Form) -> int:
        return self._forms.setdefault(form, len(self._forms))

    def _clocks(self, texts: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Returns each text's time of day, and its form's code."""
        parts = pa.compute.split_pattern(pa.array(texts + ":"), ":", max_splits=1)
        before, left = _fields(pa.compute.list_element(parts, 0), _BEFORE)
        following = pa.compute.utf8_rtrim(pa.compute.list_element(parts, 1), ":")
        after, right = _fields(following, _AFTER)

        def number(texts: pd.Series) -> np.ndarray:
            return pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)

        first, half = number(before["first"])[left], after["half"].str.lower().to_numpy()[right]
        first = np.where(half == "", first, first % 12 + 12 * (half == "p"))
        has_three = (after["third"] != "").to_numpy(bool)
        value = 60 * first + number(after["second"])[right]
        value = np.where(has_three[right], 60 * value + number(after["third"])[right], value)
        value += number("0." + after["fraction"] + "0")[right]
        after["clock"] = np.select([has_three, after["fraction"] != ""], ["h:m:s", "m:s"], "h:m")

        has_clock = ~np.isnan(value)
        dates = before["date"].take(left).where(has_clock, texts.to_numpy())
        date_codes, dates = dates.factorize()
        end_codes, ends = pd.MultiIndex.from_frame(after[["rest", "zone", "clock"]]).factorize()
        codes, pairs = pd.factorize(date_codes * len(ends) + end_codes[right])
        own = []
        for date, (rest, zone, clock) in zip(
            dates[pairs // len(ends)], ends[pairs % len(ends)], strict=True
        ):
            # The year, or the whole date, may follow the time of day. A place's name adds nothing.
            whole = " ".join([date, re.sub(r"[\[(].*", "", rest).strip()])
            own.append(self._code(_Form(whole.strip(" ,"), zone, clock)))
        return np.where(has_clock, value, 0), np.array(own, np.int32)[codes]

    def times(self, options: TableOptions, beside_another: bool) -> Times:
        """Returns the times of the commonest kind: numbers, dates, or times of day alone."""
        values, self.numbers = self.numbers.values, Numbers()
        codes, forms = np.concatenate(self._codes), list(self._forms)
        self._codes.clear()
        days, are_dated, assumed = midnights([form.date for form in forms], options.day_first)
        counts = np.bincount(codes[~np.isnan(values)] + 1, minlength=len(forms) + 1)
        numbers, counts = counts[0], counts[1:] * ~np.isnan(days)
        if numbers >= counts.sum():
            values[codes != _NUMBER] = np.nan
            if beside_another or not numbers:
                return Times(values, False, doubt="numbers")
            return Times(*of_numbers(values, self.name, options.time_unit))

        are_dates = 2 * counts[are_dated].sum() >= counts.sum()
        days[are_dated != are_dates] = np.nan
        used = [form for form, count in zip(forms, counts * ~np.isnan(days), strict=True) if count]
        offsets, about_zones = zone_offsets({form.zone: form.date for form in used})
        days -= [offsets.get(form.zone, 0) for form in forms]
        is_short = np.array([form.clock != "h:m:s" for form in forms] + [False])[codes]
        scale, doubt, cycle = 60.0, None, DAY
        if are_dates or beside_another or not is_short.any():
            if options.time_unit and not beside_another:
                raise TenonError(
                    f"time_unit is for numbers, and {self.name!r} holds times. Leave it out."
                )
        else:
            scale, doubt = _last_field(used, np.nanmax(values[is_short]), options.time_unit)
            cycle = DAY if scale == 60 else 3600.0
            if not doubt:
                assumed.append(
                    f"12:30 is {'hours and minutes' if scale == 60 else 'minutes and seconds'}"
                )
        values[is_short] *= scale
        values += np.append(days, np.nan)[codes]
        if not are_dates and not beside_another and _unwrap(values, cycle):
            assumed.append("the clock starts again where it jumps back")
        return Times(
            values,
            bool(are_dates),
            [*assumed, *about_zones],
            doubt,
            bool(are_dates and not offsets),
        )


def _as_iso(cells: pd.Series) -> pd.Series:
    """Returns the cells as dates if all are in ISO's plainest form, which Arrow reads fastest."""
    texts = as_text(cells)
    try:
        return pa.array(texts.mask(texts == "")).cast(pa.timestamp("us")).to_pandas()
    except pa.ArrowInvalid:
        return cells


def _fields(texts: pa.Array, pattern: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns the pattern's groups in each distinct text, and which of those each text is."""
    codes, distinct = texts.to_pandas().factorize()
    groups = pa.compute.extract_regex(pa.array(distinct), pattern)
    fields = zip(groups.type, groups.flatten(), strict=True)
    return pd.DataFrame({x.name: y.fill_null("").to_pandas() for x, y in fields}), codes


def _last_field(forms: list[_Form], most: float, unit: str | None) -> tuple[float, str | None]:
    """Returns the seconds in the last field of a time such as 12:30, and any doubt about that."""
    clocks = {form.clock for form in forms}
    if unit is not None:
        if SECONDS.get(unit) not in (1, 60):
            raise TenonError('For times such as 12:30, time_unit is that of the 30: "min" or "s".')
        return SECONDS[unit], None
    if "m:s" in clocks or (most > 24 * 60 and "h:m:s" in clocks):
        return 1.0, None
    if most <= 24 * 60:
        return 60.0, None
    return 1.0, f"{most // 60:.0f}:{most % 60:02.0f}, which could end in minutes or in seconds"


def _unwrap(values: np.ndarray, cycle: float) -> bool:
    """Adds a cycle wherever a clock starts again, if the rows are otherwise in order."""
    known = np.flatnonzero(~np.isnan(values))
    jumps = np.diff(values[known])
    is_turn = np.abs(jumps) > cycle / 2
    direction = 1 if np.sign(jumps[~is_turn]).sum() >= 0 else -1
    is_back = direction * jumps < 0
    if values[known].max() > cycle or np.sum(is_back & ~is_turn) > len(jumps) / 10:
        return False
    values[known[1:]] += direction * cycle * np.cumsum(is_back & is_turn)
    return bool((is_back & is_turn).any())


def joined(columns: Sequence[TimeCells], options: TableOptions) -> Times:
    """Returns the times in one column, or in a date's column and a time of day's."""
    with warnings.catch_warnings(action="ignore"):
        parts = [column.times(options, len(columns) > 1) for column in columns]
    if len(parts) == 1:
        return parts[0]
    date, clock, *others = sorted(parts, key=lambda part: (not part.are_dates, not part.doubt))
    if date.doubt and not np.isnan(date.values).all():
        date = Times(*of_numbers(date.values, "", None, are_days=True))
    if others or clock.are_dates or not date.are_dates:
        raise TenonError("time takes one column, or two: the date's and the time of day's.")
    scale, assumed = 1.0, [*date.assumed, *clock.assumed]
    if clock.doubt:
        latest = np.fmax.reduce(clock.values)
        unit = options.time_unit or ("days" if latest <= 1 else "hours")
        if not latest * (scale := SECONDS.get(unit, DAY)) <= DAY:
            raise TenonError(
                f"A time of day is {latest:g}. Write it as 08:15, or pass its time_unit."
            )
        assumed.append(f"the time of day is in {unit}")
    return Times(date.values + scale * clock.values, True, assumed, None, date.are_local)
