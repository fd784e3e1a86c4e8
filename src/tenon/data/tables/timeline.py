"""Puts a table's rows in order, and drops those that have no place of their own in time."""

from collections import Counter

import numpy as np

from tenon.data.tables.account import Fate
from tenon.data.tables.cells import are_equal
from tenon.data.tables.spacing import JITTER, usual_spacing
from tenon.data.tables.table import Table
from tenon.errors import TenonError
from tenon.settings.table import TableOptions, columns_in


class Timeline:
    """The rows in order of unit and time. A unit is a run of rows that no step leaves.

    Without a time column, a row's time is its place in its unit.
    """

    rows: np.ndarray
    time: np.ndarray
    _unit: np.ndarray

    def __init__(self, table: Table, options: TableOptions) -> None:
        self._table, self._options = table, options
        self.was_sorted = True
        self.held = Counter[str]()
        """By column, the number of blanks that `hold` filled."""
        self.lenders = np.zeros(len(table), bool)
        """The rows whose values filled those blanks."""
        self._require_a_unit()
        self._place()
        spacing = self.spacing()
        self.usual_spacing = usual_spacing(spacing) if table.times else 1.0
        self.period = options.period or self.usual_spacing
        is_gap = (spacing > (1 + JITTER) * self.period) & (spacing < np.inf)
        self.gaps = spacing[is_gap & bool(table.times)]
        del spacing, is_gap
        self._drop_repeats()

    @property
    def has_rows_within_steps(self) -> bool:
        """Whether the rows between two steps' times are part of the log, and no strays."""
        is_resampled = self._options.tags and self._options.hold and self._options.period
        return bool(is_resampled) or self.period > (1 + JITTER) * self.usual_spacing

    def spacing(self) -> np.ndarray:
        """Returns the time from each row to the next, which is infinite between units."""
        spacing = np.diff(self.time)
        spacing[self._unit[1:] != self._unit[:-1]] = np.inf
        return spacing

    def drop(self, dropped: np.ndarray, fate: Fate) -> None:
        if dropped.any():
            self._table.account.settle(self.rows[dropped], fate)
            self._take(~dropped)

    def end_units(self, is_last: np.ndarray) -> None:
        """Has no step leave the marked rows of the table, even if those are dropped later."""
        if is_last.any():
            ends = is_last[self.rows[:-1]] | (self._unit[1:] != self._unit[:-1])
            self._unit = np.cumsum(np.append(False, ends), dtype=np.int32)

    def hold(self, limits: dict[str, float]) -> None:
        """Fills each column's blanks with its last value, for at most its limit."""
        for name, longest in limits.items():
            column = self._table.columns[name]
            is_blank = column.is_blank[self.rows]
            (blank,) = np.nonzero(is_blank)
            last = np.maximum.accumulate(np.where(is_blank, 0, np.arange(len(is_blank))))[blank]
            fresh = self.time[blank] - self.time[last] <= longest + JITTER * self.usual_spacing
            fresh &= (self._unit[blank] == self._unit[last]) & ~is_blank[last]
            column.values[self.rows[blank[fresh]]] = column.values[self.rows[last[fresh]]]
            self.lenders[self.rows[last[fresh]]] = True
            self.held[name] = int(fresh.sum())

    def drop_doubtful(self, is_whole: np.ndarray, is_flagged: np.ndarray) -> None:
        """Drops whole rows that differ for one time, as when clocks go back.

        Jitter may part them a little. An end and the row beside it in the file may share a time.
        """
        close = self.spacing() <= JITTER * self.usual_spacing
        (places,) = np.nonzero(
            (np.append(close, False) | np.append(False, close)) & is_whole[self.rows]
        )
        before, after = places[:-1], places[1:]
        apart = self.time[after] - self.time[before]
        are_neighbours = np.abs(np.diff(self._place_in_file[self.rows[places]])) == 1
        has_an_end = is_flagged[self.rows[before]] | is_flagged[self.rows[after]]
        clash = (self._unit[before] == self._unit[after]) & (apart <= JITTER * self.usual_spacing)
        clash &= ~are_neighbours | ((apart == 0) & ~has_an_end)
        dropped = np.zeros(len(self.rows), bool)
        dropped[before[clash]] = dropped[after[clash]] = True
        self.drop(dropped, Fate.TWICE)
        del self._place_in_file

    def _take(self, index: np.ndarray) -> None:
        # One at a time, since ten million rows make each of them large.
        self.rows = self.rows[index]
        self.time = self.time[index]
        self._unit = self._unit[index]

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
        self._unit = self._units(unlabelled)
        self.time = np.zeros(len(table)) if table.times is None else table.times.values
        if (self._unit[1:] < self._unit[:-1]).any():
            self._take(np.argsort(self._unit, kind="stable"))
        if table.times is None:
            self.time = np.arange(len(table), dtype=float)
        self._place_in_file = np.zeros(len(table), np.int32)
        self._place_in_file[self.rows] = np.arange(len(table), dtype=np.int32)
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
        goes_back = self.spacing() < 0
        if goes_back.any() and is_end[self.rows[:-1][goes_back]].all():
            # A simulator starts its clock again with each episode.
            self.end_units(is_end)
        elif goes_back.any():
            self.was_sorted = False
            self._take(np.lexsort((self.time, self._unit)))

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

    def _drop_repeats(self) -> None:
        """Drops a row that is there twice, and one from the instant before a simulator's event."""
        table, options = self._table, self._options

        def are_alike(names: list[str], first: np.ndarray, second: np.ndarray) -> np.ndarray:
            alike = np.ones(len(first), bool)
            for values in (table.columns[name].values for name in names):
                alike &= are_equal(values[self.rows[first]], values[self.rows[second]])
            return alike

        def among_rows(places: np.ndarray) -> np.ndarray:
            marked = np.zeros(len(self.rows), bool)
            marked[places] = True
            return marked

        (pairs,) = np.nonzero(self.spacing() == 0)
        repeats = pairs[are_alike([*table.columns], pairs, pairs + 1)] + 1
        self.drop(among_rows(repeats), Fate.REPEATED)
        if options.actions and table.times and not table.times.are_dates and self.was_sorted:
            (pairs,) = np.nonzero(self.spacing() == 0)
            actions, unchanged = columns_in(options.actions), columns_in(options.observations)
            # It has the old action, and the new row has the same observation.
            is_old = (pairs == 0) | are_alike(actions, pairs - 1, pairs)
            is_old &= are_alike(unchanged + options.flag_columns, pairs, pairs + 1)
            is_old &= ~are_alike(actions, pairs, pairs + 1)
            self.drop(among_rows(pairs[is_old]), Fate.REPLACED)
