"""Finds the values that can't be real, such as the -9999 of a sensor that has failed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tenon.datasets.tables.cells import Column
from tenon.datasets.tables.functions import Function
from tenon.settings.table import TableOptions, columns_in
from tenon.spaces.given import SLACK

_CODES = [
    *(10.0**digits - last for digits in range(3, 10) for last in (1, 0.1, 0.01)),
    *(999.25, 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1),
]
"""What loggers write for no value, with either sign: nines, and the ends of integer types."""
_HUGE = 1e20
_FAR = 10
_RARE = 1000
"""An action is wild if it is `_FAR` times as large as all others, in one of `_RARE` rows."""
_LEAST_ROWS = 20


class Range(NamedTuple):
    """For each of a column's elements, the least and the greatest value that can be real."""

    low: np.ndarray
    high: np.ndarray


class Wild(NamedTuple):
    """The values that were blanked in a column."""

    rows: np.ndarray
    first: float


class Ranges:
    """Blanks wild values in two passes, since a trip often drives a reading out of range."""

    def __init__(
        self, columns: Mapping[str, Column], ending: Function | None, options: TableOptions
    ) -> None:
        self._columns, self._wild = columns, dict[str, Wild]()
        self._impossible: dict[str, Range] = {}
        self._unlikely: dict[str, Range] = {}
        actions = columns_in(options.actions)
        readings = {*columns_in(options.observations, options.next_observations), *actions}
        readings = readings.union(*ending.reads.values()) if ending else readings
        for name, column in columns.items():
            if not column.words and name not in (options.reward_column, *options.flag_columns):
                found = [_real_range(x[~np.isnan(x)], name in actions) for x in column.elements]
                # In a column that only the reward reads, a trip's -999 may be its penalty.
                ranges = self._impossible if name in readings else self._unlikely
                ranges[name] = Range(*np.transpose(found))
        for given, (low, high) in (options.bounds or {}).items():
            slack = SLACK * (high - low) if np.isfinite(high - low) else 0
            declared = Range(np.array([low - slack]), np.array([high + slack]))
            for name in {given, options.next_columns.get(given, given)}:
                self._unlikely[name] = declared
                if name in actions:
                    self._impossible[name] = declared
                elif found_range := self._impossible.get(name):
                    self._impossible[name] = Range(
                        np.minimum(found_range.low, declared.low),
                        np.maximum(found_range.high, declared.high),
                    )

    def blank_the_impossible(self) -> None:
        """Blanks loggers' codes and wild actions, before they can pass for an episode's end."""
        self._blank(self._impossible, False)

    def blank_the_unlikely(self, is_terminal: np.ndarray) -> dict[str, Wild]:
        """Blanks what else is out of range, but not in terminal rows. Returns what both blanked."""
        self._blank(self._unlikely, is_terminal[:, None])
        return self._wild

    def _blank(self, ranges: Mapping[str, Range], is_spared: np.ndarray | bool) -> None:
        for name, (low, high) in ranges.items():
            values = self._columns[name].elements.T
            is_wild = ((values < low) | (values > high)) & np.logical_not(is_spared)
            if is_wild.any():
                found = Wild(np.flatnonzero(is_wild.any(axis=1)), values[is_wild][0])
                before = self._wild.get(name, found)
                first = min(before, found, key=lambda each: each.rows[0]).first
                self._wild[name] = Wild(np.union1d(before.rows, found.rows), first)
                values[is_wild] = np.nan


def _real_range(values: np.ndarray, is_action: bool) -> tuple[float, float]:
    low, high = -np.inf, np.inf
    if not is_action and -min(_CODES) < values.min(initial=0) <= values.max(initial=0) < min(
        _CODES
    ):
        return low, high
    sizes = np.abs(values)
    if (is_code := sizes >= min(_CODES)).any():
        large = sizes[is_code]
        is_code[is_code] = (large >= _HUGE) | np.isin(large.clip(max=_HUGE).round(2), _CODES)
    # An output that is either 0 or 65535 has no other values to be compared with.
    if is_code.any() and len(values := values[~is_code]) and (span := np.ptp(values)):
        sizes = sizes[~is_code]
        margin = max(2 * span, sizes.max() / 2)
        low, high = values.min() - margin, values.max() + margin
    if is_action and len(sizes) >= _LEAST_ROWS:
        count = max(len(sizes) // _RARE, 1) + 1
        largest = np.sort(np.partition(sizes, -count)[-count:])
        for size in largest[:-1][(largest[:-1] > 0) & (largest[1:] >= _FAR * largest[:-1])][:1]:
            low, high = max(low, -size), min(high, size)
    return low, high
