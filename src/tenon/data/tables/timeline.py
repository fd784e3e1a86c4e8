"""Which of a table's rows can be used, in what order, and which of them follow each other."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tenon.data.tables.cells import flags_of
from tenon.data.tables.table import Table
from tenon.errors import TenonError
from tenon.settings.table import TableOptions

JITTER = 0.2
"""How far the time between two rows may be from the period, as a share of it."""

_SAMPLE = 200_000


@dataclass
class Findings:
    rows: int
    period: float = 1.0
    usual_spacing: float = 1.0
    """Between rows. It is the period, unless one was given."""
    was_sorted: bool = True
    held: Counter[str] = field(default_factory=Counter)
    blank: Counter[str] = field(default_factory=Counter)
    """By column, the rows that were dropped for it."""
    dropped: Counter[str] = field(default_factory=Counter)
    """By reason."""
    gaps: int = 0
    longest_gap: float = 0.0


class Timeline:
    """A unit is a run of rows that no step leaves: one episode of one file.

    Without a time column, a row's time is its place in its unit.
    """

    rows: np.ndarray
    _time: np.ndarray
    _unit: np.ndarray

    def __init__(self, table: Table, options: TableOptions) -> None:
        self._columns, self._options = table.columns, options
        self.findings = Findings(len(table.numbers))
        self.rows = np.arange(len(table.numbers), dtype=np.int32)
        self._is_last = np.zeros(len(table.numbers), bool)
        self._place(table)
        self._find_the_period()
        self._drop_repeats()
        self._hold()
        self._drop_unusable()
        self._drop_doubtful()
        period = self.findings.period
        self._keep(~_off_the_grid(self._time, self._spacing(), period), "off the grid")
        spacing, slack = self._spacing(), JITTER * period
        self.leads_on = np.zeros(len(self.rows), bool)
        """For each row that is left, whether the next is one step later."""
        self.leads_on[:-1] = (spacing >= period - slack) & (spacing <= period + slack)
        self.is_last = self._is_last[self.rows]
        """Whether the `terminated` column says that its step ends the episode."""

    def _spacing(self) -> np.ndarray:
        spacing = np.diff(self._time)
        spacing[self._unit[1:] != self._unit[:-1]] = np.inf
        return spacing

    def _keep(self, kept: np.ndarray, reason: str | None = None) -> None:
        if not kept.all():
            self._take(kept)
            if reason:
                self.findings.dropped[reason] += len(kept) - len(self.rows)

    def _take(self, index: np.ndarray) -> None:
        # One at a time, since ten million rows make each of them large.
        self.rows = self.rows[index]
        self._time = self._time[index]
        self._unit = self._unit[index]

    def _place(self, table: Table) -> None:
        self._unit = np.searchsorted(table.ends, self.rows, side="right")
        self._unlabelled = np.zeros(len(self.rows), bool)
        if (labels := table.labels) is not None:
            # Such a row stays in the episode above it for now, so that it leaves a gap there.
            self._unlabelled = labels < 0
            labels = labels[np.maximum.accumulate(np.where(labels < 0, 0, self.rows))] + 1
            self._unit = self._unit * (int(labels.max()) + 1) + labels
        self._unit = self._unit.astype(np.min_scalar_type(-1 - self._unit.max()))
        self._time = self.rows.astype(float) if table.times is None else table.times.seconds
        self._keep(~np.isnan(self._time), "without a time")
        if not len(self.rows):
            raise TenonError(
                f"No cell of {' and '.join(map(repr, self._options.time or ()))} reads as a time. "
                "Write times as 2025-01-31 08:15:00, or name another column."
            )
        if (self._unit[1:] < self._unit[:-1]).any():
            self._take(np.argsort(self._unit, kind="stable"))
        self._position = np.zeros(len(table.numbers), np.int32)
        """Of each row among its unit's, as the file has them."""
        self._position[self.rows] = np.arange(len(self.rows), dtype=np.int32)
        if table.times is None:
            self._time = np.arange(len(self.rows), dtype=float)
        elif (self._spacing() < 0).any():
            self.findings.was_sorted = False
            self._take(np.lexsort((self._time, self._unit)))

    def _find_the_period(self) -> None:
        spacing, found = self._spacing(), self.findings
        sample = spacing[:: max(len(spacing) // _SAMPLE, 1) | 1]
        if len(sample := sample[(sample > 0) & (sample < np.inf)]):
            # The commonest of a few spacings that occur. The mean around it evens out jitter.
            candidates = np.quantile(sample, np.arange(1, 10) / 10, method="nearest")
            near = max((sample[np.abs(sample - x) <= JITTER * x] for x in candidates), key=len)
            found.usual_spacing = float(near.mean())
        found.period = self._options.period or found.usual_spacing
        gaps = spacing[(spacing > (1 + JITTER) * found.period) & (spacing < np.inf)]
        found.gaps, found.longest_gap = len(gaps), float(gaps.max(initial=0))

    def _drop_repeats(self) -> None:
        (pairs,) = np.nonzero(self._spacing() == 0)
        for column in self._columns.values():
            first, second = column.values[self.rows[pairs]], column.values[self.rows[pairs + 1]]
            pairs = pairs[(first == second) | (np.isnan(first) & np.isnan(second))]
        kept = np.ones(len(self.rows), bool)
        kept[pairs + 1] = False
        self._keep(kept, "repeated")

    def _hold(self) -> None:
        """Before any row goes, since a change is often logged in a row of its own."""
        hold = self._options.hold
        limits = (
            hold if isinstance(hold, dict) else dict.fromkeys(self._columns if hold else (), hold)
        )
        for name, longest in limits.items():
            # A reward or an ending belongs to its own step.
            if limits is not hold and name in (self._options.reward, self._options.terminated):
                continue
            values = self._columns[name].values
            is_blank = np.isnan(values[self.rows])
            (blank,) = np.nonzero(is_blank)
            last = np.maximum.accumulate(np.where(is_blank, 0, np.arange(len(is_blank))))[blank]
            fresh = (
                self._time[blank] - self._time[last]
                <= longest + JITTER * self.findings.usual_spacing
            )
            fresh &= (self._unit[blank] == self._unit[last]) & ~is_blank[last]
            values[self.rows[blank[fresh]]] = values[self.rows[last[fresh]]]
            self.findings.held[name] = int(fresh.sum())

    def _drop_unusable(self) -> None:
        ending = self._options.terminated
        blanks = {name: np.isnan(x.values) for name, x in self._columns.items() if name != ending}
        if self._options.episode:
            blanks[self._options.episode] = self._unlabelled
        unusable = np.zeros(len(self.rows), bool)
        for name, blank in blanks.items():
            unusable |= (own := blank[self.rows])
            self.findings.blank[name] = int(own.sum())
        if isinstance(ending, str):
            self._end_units(flags_of(self._columns[ending], ending)[self.rows], unusable)
        self._keep(~unusable, "with a blank or unreadable cell")

    def _end_units(self, flags: np.ndarray, unusable: np.ndarray) -> None:
        """So that no step passes over an ending, even one whose row is dropped."""
        period = self.findings.period
        # A flagged row without an action is the terminal state, which the step before it reached.
        reaches = (flags & unusable)[1:] & (self._spacing() <= (1 + JITTER) * period)
        self._is_last[self.rows] = flags | np.append(reaches, False)
        self._unit = np.cumsum(np.append(False, flags[:-1] | (self._unit[1:] != self._unit[:-1])))

    def _drop_doubtful(self) -> None:
        """Differing rows for one time, as when clocks go back. Jitter may part them a little."""
        spacing = self._spacing()
        (pairs,) = np.nonzero(spacing <= JITTER * self.findings.usual_spacing)
        apart = self._position[self.rows[pairs]] - self._position[self.rows[pairs + 1]]
        pairs = pairs[(spacing[pairs] == 0) | (np.abs(apart) > 1)]
        kept = np.ones(len(self.rows), bool)
        kept[pairs] = kept[pairs + 1] = False
        self._keep(kept, "at a time that the table has twice, with other values")


def _off_the_grid(time: np.ndarray, spacing: np.ndarray, period: float) -> np.ndarray:
    """The rows that lie between two others which are one period apart."""
    off, slack, done = np.zeros(len(time), bool), JITTER * period, 0
    unit_ends = np.append(np.flatnonzero(spacing == np.inf) + 1, len(time))
    close = np.flatnonzero(spacing < period - slack)
    while (index := close.searchsorted(done)) < len(close):
        row = int(close[index])
        # This row may itself be the stray one, shortly before the one on the grid.
        first = row - (row > done and abs(spacing[row - 1] - period) <= slack)
        end, due = unit_ends[unit_ends.searchsorted(row, side="right")], time[first] + period
        after = first + int(time[first:end].searchsorted(due))
        nearest = min(
            range(max(after - 1, first + 1), min(after + 1, end)), key=lambda x: abs(time[x] - due)
        )
        if abs(time[nearest] - due) <= slack:
            off[first + 1 : nearest], done = True, nearest
        else:
            done = row + 1
    return off
