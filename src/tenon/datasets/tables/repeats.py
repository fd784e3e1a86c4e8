"""Drops the rows of a table that share their time with another."""

from collections.abc import Iterable

import numpy as np

from tenon.datasets.tables.account import Fate
from tenon.datasets.tables.cells import are_equal
from tenon.datasets.tables.spacing import JITTER
from tenon.datasets.tables.table import Table
from tenon.datasets.tables.timeline import Timeline
from tenon.settings.table import TableOptions, columns_in


def drop_repeats(table: Table, timeline: Timeline, options: TableOptions) -> None:
    """Drops a row that is there twice, and one from the instant before a simulator's event."""

    def equal(names: Iterable[str], first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Compares two sets of places in the timeline, as `[column, pair]`."""
        columns, rows = [table.columns[name].values for name in names], timeline.rows
        found = [are_equal(values[rows[first]], values[rows[second]]) for values in columns]
        return np.reshape(found, (len(columns), len(first))).astype(bool)

    def drop(places: np.ndarray, fate: Fate) -> None:
        dropped = np.zeros(len(timeline.rows), bool)
        dropped[places] = True
        timeline.drop(dropped, fate)

    if table.times is None:
        return
    (pairs,) = np.nonzero(timeline.spacing() == 0)
    drop(pairs[equal(table.columns, pairs, pairs + 1).all(axis=0)] + 1, Fate.REPEATED)
    if table.times.are_dates and len(table.sheets) > 1:
        # Two exports of one log may overlap.
        labels = np.zeros(len(table)) if table.labels is None else table.labels
        order = np.lexsort((timeline.time, labels := labels[timeline.rows]))
        (pairs,) = np.nonzero((np.diff(timeline.time[order]) == 0) & (np.diff(labels[order]) == 0))
        first, second = order[pairs], order[pairs + 1]
        drop(second[equal(table.columns, first, second).all(axis=0)], Fate.REPEATED)
    if options.actions and not table.times.are_dates and timeline.was_sorted:
        (pairs,) = np.nonzero(timeline.spacing() == 0)
        names = columns_in(options.observations, options.actions)
        stays, was_held = equal(names, pairs, pairs + 1), equal(names, pairs - 1, pairs)
        # At an event the plant's state stays as it is, and what jumps had been held until then.
        is_old = (stays | was_held | (pairs == 0)).all(axis=0) & ~stays.all(axis=0)
        is_old &= equal(columns_in(options.observations), pairs, pairs + 1).any(axis=0)
        is_old &= equal(options.flag_columns, pairs, pairs + 1).all(axis=0)
        drop(pairs[is_old], Fate.REPLACED)


def drop_doubtful(timeline: Timeline, is_whole: np.ndarray, is_flagged: np.ndarray) -> None:
    """Drops whole rows that differ for one time, as when clocks go back.

    Jitter may part them a little, but rows that are neighbours in the file as well are simply
    close. An end may share its time with a neighbour.
    """
    rows, slack = timeline.rows, JITTER * timeline.usual_spacing
    close = timeline.spacing() <= slack
    if not close.any():
        return
    (places,) = np.nonzero((np.append(close, False) | np.append(False, close)) & is_whole[rows])
    before, after = places[:-1], places[1:]
    apart = timeline.time[after] - timeline.time[before]
    place_in_file = np.argsort(np.lexsort((rows, timeline.unit)))[places]
    are_neighbours = np.abs(np.diff(place_in_file)) == 1
    has_an_end = is_flagged[rows[before]] | is_flagged[rows[after]]
    clash = (timeline.unit[before] == timeline.unit[after]) & (apart <= slack)
    clash &= ~are_neighbours | ((apart == 0) & ~has_an_end)
    dropped = np.zeros(len(rows), bool)
    dropped[before[clash]] = dropped[after[clash]] = True
    timeline.drop(dropped, Fate.TWICE)
