"""Finds the unit of times that are plain numbers, where it is beyond doubt."""

import re

import numpy as np
import pandas as pd

from tenon.datasets.tables.dates import DAY, parsed
from tenon.datasets.tables.sheets import key
from tenon.datasets.tables.spacing import usual_spacing
from tenon.errors import TenonError
from tenon.settings.table import EXCEL, SECONDS

_EXCEL_DAYS = (25_569, 73_051)
"""From 1970 to 2100."""
_EPOCH_SECONDS = (6.3e8, 4.1e9)
"""From 1990 to 2100."""
_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CLOCK_PERIODS = np.append(np.outer([1, 60], [1, 2, 5, 10, 15, 20, 30]), [3600, 7200])
"""Seconds between the rows of plants' logs. As days, none of them is a round number."""


def of_numbers(
    numbers: np.ndarray, name: str, unit: str | None, are_days: bool = False
) -> tuple[np.ndarray, bool, list[str], str | None]:
    """Returns the fields of `Times`. Numbers of no known unit stay as they are, with a doubt."""
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    assumed = []
    if unit is None and (unit := _unit_in(name)):
        assumed = [f"the times are in {unit}, as their column's name says"]
    if unit is None and _EXCEL_DAYS[0] <= low and high <= _EXCEL_DAYS[1]:
        spacing = usual_spacing(np.diff(np.sort(numbers[:100_000]))) * DAY
        if not (are_days or np.isclose(spacing, _CLOCK_PERIODS, rtol=0.01).any()):
            day = np.datetime64(int(low) - _EXCEL_DAYS[0], "D")
            raise TenonError(
                f"The time {low:g} could be {day} in Excel's days, or a count of seconds. "
                f'Say which, as with time_unit="{EXCEL}" or time_unit="s".'
            )
        unit, assumed = EXCEL, ["the times are Excel's days"]
    if unit == EXCEL:
        return ((numbers - _EXCEL_DAYS[0]) * DAY).round(3), True, assumed, None
    digits, known = f"{low:.0f}", ~np.isnan(numbers)
    if unit is None and len(digits) in _DIGITS and digits[:2] in ("19", "20"):
        seconds = numbers.copy()
        seconds[known] = parsed(pd.Series(numbers[known].astype(np.int64)), _DIGITS[len(digits)])
        if not np.isnan(seconds[known]).any():
            return seconds, True, ["the times are the digits of dates"], None
    for each in [unit] if unit else ("seconds", "milliseconds", "microseconds", "nanoseconds"):
        if _EPOCH_SECONDS[0] < low * SECONDS[each] and high * SECONDS[each] < _EPOCH_SECONDS[1]:
            return numbers * SECONDS[each], True, [f"the times are {each} since 1970"], None
    if unit:
        return numbers * SECONDS[unit], False, assumed, None
    return numbers, False, [], f"{high:g}, which could be seconds, minutes or another unit"


def _unit_in(name: str) -> str | None:
    """Returns the unit at the end of a name such as `time [s]`, `t_ms` or `hours`."""
    *others, last = re.findall(r"[^\W_]+", key(name)) or [""]
    return last if last in SECONDS and (others or len(last) > 2) else None
