"""Reads the dates and the zones that stand beside times of day."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tenon.errors import TenonError

DAY = 86_400.0

_NUMERIC = re.compile(r"(\d{1,2})([./-])(\d{1,2})(?:\2(\d{2}|\d{4}))?")
_ELAPSED = re.compile(r"(-?\d+) days?|")
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?")
_ZONES = {
    name: 3600 * hours
    for hours, names in {
        0: "Z UTC GMT WET",
        1: "CET MEZ WEST BST",
        2: "CEST MESZ EET",
        3: "EEST",
        9: "JST KST",
        10: "AEST",
        11: "AEDT",
        12: "NZST",
        13: "NZDT",
        -4: "EDT",
        -5: "EST CDT",
        -6: "CST MDT",
        -7: "MST PDT",
        -8: "PST",
    }.items()
    for name in names.split()
}
_SHARED_NAMES = {"BST", "CST"}
"""Each is also the name of another zone, which has no summer time."""


def seconds_of(dates: pd.Series) -> np.ndarray:
    """Returns the seconds since 1970, in UTC if the dates have a zone."""
    dates = dates.dt.tz_convert(None) if dates.dt.tz else dates
    return (dates.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def parsed(texts: Sequence[str] | pd.Series, format: str) -> np.ndarray:
    texts = pd.Series(texts, dtype=str)
    return seconds_of(pd.to_datetime(texts, format=format, utc=True, errors="coerce"))


def midnights(
    dates: Sequence[str | None], day_first: bool | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Returns the seconds at which each day begins, whether it is a date, and what was assumed.

    None gives 0 seconds, and counts as a date. An empty text and one such as "2 days" are
    durations, so they give their length and don't count as dates. Unreadable text gives NaN.
    """
    numeric = {date: found for date in dates if date and (found := _NUMERIC.fullmatch(date))}
    in_iso = _in_iso(list(numeric.values()), day_first)
    # Without digits, a word such as "May" or "now" is no date.
    texts = [in_iso.get(x, x) if x and re.search(r"\d", x) else "" for x in dates]
    days, are_dates = parsed(texts, "mixed"), np.ones(len(dates), bool)
    for index, date in enumerate(dates):
        if date is None:
            days[index] = 0
        elif elapsed := _ELAPSED.fullmatch(date):
            days[index], are_dates[index] = DAY * int(elapsed[1] or 0), False
    return days, are_dates, [f"{date} is {iso}" for date, iso in list(in_iso.items())[:1]]


def _in_iso(dates: list[re.Match[str]], day_first: bool | None) -> dict[str, str]:
    """Spells dates such as 01/02/2025 with their year first."""
    needs_day, needs_month = (next((x[0] for x in dates if int(x[y]) > 12), None) for y in (1, 3))
    if day_first is None:
        for date in (x for x in dates if x[2] != "." and int(x[1]) != int(x[3])):
            if not (needs_day or needs_month):
                raise TenonError(
                    f"In dates such as {date[0]}, day and month can't be told apart: its month "
                    f"could be {int(date[3])} or {int(date[1])}. Pass day_first=True or "
                    "day_first=False."
                )
        day_first = not needs_month
    if misfit := needs_month if day_first else needs_day:
        raise TenonError(
            f"The date {misfit} doesn't have its {'day' if day_first else 'month'} first, as the "
            "others are taken to. Write all dates one way, or change day_first."
        )
    days = [(int(x[3]), int(x[1])) if day_first else (int(x[1]), int(x[3])) for x in dates]
    # EnergyPlus writes no year. Its last midnight leads into the next one's first day.
    year, month_before, spelt = 2000 if (2, 29) in days else 2001, 0, {}
    for date, (month, day) in zip(dates, days, strict=True):
        if written := date[4]:
            year = int(written) + (len(written) == 2) * (2000 if int(written) < 70 else 1900)
        elif (month_before, month) == (12, 1):
            year += 1
        month_before, spelt[date[0]] = month, f"{year}-{month:02}-{day:02}"
    return spelt


def zone_offsets(days: Mapping[str, str | None]) -> tuple[dict[str, float], list[str]]:
    """Returns the seconds by which each zone is ahead of UTC, and what was assumed.

    `days` has a date on which each zone occurs.
    """
    zones = set(days)
    offsets: dict[str, float] = {zone: _ZONES[zone] for zone in zones & _ZONES.keys()}
    for found in filter(None, map(_OFFSET.fullmatch, zones)):
        offsets[found[0]] = int(f"{found[1]}1") * (3600 * int(found[2]) + 60 * int(found[3] or 0))
    if len(zones) == 1 and (not offsets or zones & _SHARED_NAMES):
        return {}, [f"times are wanted in {zone}, as written" for zone in zones if zone]
    for zone in sorted(zones - offsets.keys()):
        other = min(zones - {zone}, key=lambda x: x not in offsets) or "no zone"
        unknown = f"{zone}, whose offset isn't known" if zone else "no zone"
        raise TenonError(
            f"Some times are in {other}, and others in {unknown}, as on {days[zone]}. Give each "
            "its offset, as in 2025-01-31 08:15+01:00."
        )
    return offsets, ["times are wanted in UTC"]
