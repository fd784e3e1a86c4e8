"""Finds the values that can't be real, such as the -9999 of a sensor that has failed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tenon.data.tables.cells import Column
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


def ranges_of(columns: Mapping[str, Column], options: TableOptions) -> dict[str, Range]:
    """Returns the declared bounds, or else those that the observed and acted values show."""
    ranges, actions = {}, columns_in(options.actions)
    for name in columns_in(options.observations, options.next_observations, options.actions):
        if not columns[name].words:
            found = [_real_range(x[~np.isnan(x)], name in actions) for x in columns[name].elements]
            ranges[name] = Range(*np.transpose(found))
    for name, (low, high) in (options.bounds or {}).items():
        slack = SLACK * (high - low) if np.isfinite(high - low) else 0
        for each in {name, options.next_columns.get(name, name)}:
            ranges[each] = Range(np.array([low - slack]), np.array([high + slack]))
    return ranges


def blank_the_wild(columns: Mapping[str, Column], ranges: Mapping[str, Range]) -> dict[str, Wild]:
    found = {}
    for name, (low, high) in ranges.items():
        values = columns[name].elements.T
        is_wild = (values < low) | (values > high)
        if is_wild.any():
            found[name] = Wild(np.flatnonzero(is_wild.any(axis=1)), values[is_wild][0])
            values[is_wild] = np.nan
    return found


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
