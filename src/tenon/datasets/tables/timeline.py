"""Puts a table's rows in order of episode and time."""

from collections import Counter

import numpy as np

from tenon.datasets.tables.account import Fate
from tenon.datasets.tables.spacing import JITTER, in_a_repeated_hour, is_regular, usual_spacing
from tenon.datasets.tables.table import Table
from tenon.errors import TenonError
from tenon.settings.table import TableOptions


class Timeline:
    """The rows in order of unit and time. A unit is a run of rows that no step leaves.

    Without a time column, a row's time is its place in its unit.
    """

    rows: np.ndarray
    time: np.ndarray
    unit: np.ndarray

    def __init__(self, table: Table, options: TableOptions) -> None:
        self._table, self._options = table, options
        self.was_sorted = True
        self.held = Counter[str]()
        """By column, the number of blanks that `hold` filled."""
        self.lenders = np.zeros(len(table), bool)
        """The rows whose values filled those blanks."""
        self._place()
        self._require_a_unit()
        spacing = self.spacing()
        self.usual_spacing = usual = usual_spacing(spacing) if table.times else 1.0
        self.period = options.period or usual
        is_resampled = bool(options.tags and options.hold and options.period)
        self.has_rows_within_steps = is_resampled or self.period > (1 + JITTER) * usual
        """Whether the rows between two steps' times are part of the log, and no strays."""
        self.is_regular = self.has_rows_within_steps and is_regular(spacing, usual)
        """Whether those rows are evenly spaced, so that one can be told to be missing."""
        if self.is_regular:
            self.period = _in_whole_rows(self.period, usual)
        is_gap = (spacing > (1 + JITTER) * self.period) & (spacing < np.inf)
        self.gaps = spacing[is_gap & bool(table.times)]

    def since_the_start(self) -> np.ndarray:
        """Returns each row's time from the first of its unit."""
        return self.time - self.time[self.unit.searchsorted(self.unit)]

    def spacing(self) -> np.ndarray:
        """Returns the time from each row to the next, which is infinite between units."""
        spacing = np.diff(self.time)
        spacing[self.unit[1:] != self.unit[:-1]] = np.inf
        return spacing

    def drop(self, dropped: np.ndarray, fate: Fate) -> None:
        if dropped.any():
            self._table.account.settle(self.rows[dropped], fate)
            self._take(~dropped)

    def end_units(self, is_last: np.ndarray) -> None:
        """Has no step leave the marked rows of the table, even if those are dropped later."""
        if is_last.any():
            ends = is_last[self.rows[:-1]] | (self.unit[1:] != self.unit[:-1])
            self.unit = np.cumsum(np.append(False, ends), dtype=np.int32)

    def hold(self, limits: dict[str, float]) -> None:
        """Fills each column's blanks with its last value, for at most its limit.

        A cell such as `Bad` ends that, since the value is then no longer known.
        """
        for name, longest in limits.items():
            column = self._table.columns[name]
            is_known = ~column.is_blank[self.rows]
            is_blank = ~is_known & ~np.isin(self.rows, column.unreadable_rows)
            (blank,) = np.nonzero(is_blank)
            last = np.maximum.accumulate(np.where(is_blank, 0, np.arange(len(is_blank))))[blank]
            fresh = self.time[blank] - self.time[last] <= longest + JITTER * self.usual_spacing
            fresh &= (self.unit[blank] == self.unit[last]) & is_known[last]
            column.values[self.rows[blank[fresh]]] = column.values[self.rows[last[fresh]]]
            self.lenders[self.rows[last[fresh]]] = True
            self.held[name] = int(fresh.sum())

    def _take(self, index: np.ndarray) -> None:
        # One at a time, since ten million rows make each of them large.
        self.rows = self.rows[index]
        self.time = self.time[index]
        self.unit = self.unit[index]

    def _require_a_unit(self) -> None:
        times, hold = self._table.times, self._options.hold
        limits = hold.values() if isinstance(hold, dict) else [hold or np.inf]
        if times and times.doubt and (self._options.period or min(limits, default=np.inf) < np.inf):
            raise TenonError(
                f"{'period' if self._options.period else 'hold'} needs the times' unit, and "
                f'they run to {times.doubt}. Pass time_unit, such as "s" or "min".'
            )

    def _place(self) -> None:
        table = self._table
        self.rows = np.arange(len(table), dtype=np.int32)
        unlabelled = np.zeros(len(table), bool) if table.labels is None else table.labels < 0
        self.unit = self._units(unlabelled)
        self.time = np.zeros(len(table)) if table.times is None else table.times.values
        if (self.unit[1:] < self.unit[:-1]).any():
            self._take(np.argsort(self.unit, kind="stable"))
        if table.times is None:
            self.time = np.arange(len(table), dtype=float)
        is_end = np.zeros(len(table), bool)
        for name in self._options.flag_columns:
            is_end |= table.columns[name].values == 1
        # An end whose own row has no time still parts the rows around it.
        if (is_lost := is_end[self.rows] & np.isnan(self.time)).any():
            self.end_units(np.isin(np.arange(len(table)), self.rows[is_lost]))
        self.drop((table.account.fates[self.rows] != Fate.OPEN) | np.isnan(self.time), Fate.NO_TIME)
        if not len(self.rows) and table.times and Fate.SHORT not in table.account.fates:
            raise TenonError(
                f"No cell of {' and '.join(map(repr, self._options.time or ()))} reads as a time. "
                "Write times as 2025-01-31 08:15:00, or name another column."
            )
        self.drop(unlabelled[self.rows], Fate.BLANK)
        options = self._options
        joins_rows = (options.hold or options.period) and not options.tags
        if joins_rows and table.times and table.times.are_local:
            # Uneven rows don't meet their twins, so the two hours would be mixed.
            is_twice = in_a_repeated_hour(self.time, np.diff(self.unit) == 0)
            self.end_units(np.isin(np.arange(len(table)), self.rows[is_twice]))
            self.drop(is_twice, Fate.TWICE)
        goes_back = self.spacing() < 0
        if goes_back.any() and is_end[self.rows[:-1][goes_back]].all():
            # A simulator starts its clock again with each episode.
            self.end_units(is_end)
        elif goes_back.any():
            self.was_sorted = False
            self._take(np.lexsort((self.time, self.unit)))

    def _units(self, unlabelled: np.ndarray) -> np.ndarray:
        """Numbers the rows by sheet and by episode."""
        table = self._table
        unit = np.searchsorted(table.ends, self.rows, side="right")
        if (labels := table.labels) is not None:
            labels = labels[np.maximum.accumulate(np.where(unlabelled, 0, self.rows))] + 1
            changes = np.append(False, labels[1:] != labels[:-1])
            unit = unit * (int(labels.max()) + 1) + labels
            if table.times is None:
                # Only its place tells that a row follows another. A row without a label may be of
                # any episode, and a label that comes back after a long run may be of a new one.
                cuts = np.cumsum(unlabelled | (changes & (2 * changes.sum() < len(changes))))
                unit = np.unique(unit, return_inverse=True)[1] * (cuts[-1] + 1) + cuts
        return unit.astype(np.min_scalar_type(-1 - unit.max()))


def _in_whole_rows(period: float, usual: float) -> float:
    steps = max(round(period / usual), 1) * usual
    if abs(steps - period) > JITTER / 2 * period:
        raise TenonError(
            f"The rows are {usual:g} seconds apart, so no step can last {period:g}. Pass a period "
            f"that is a whole number of rows, such as {steps:g}."
        )
    return steps
