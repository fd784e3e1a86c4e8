"""Finds a table's steps: which row begins each, which it leads to, and which lie between."""

from typing import NamedTuple

import numpy as np

from tenon.datasets.tables.account import Fate
from tenon.datasets.tables.cells import are_equal
from tenon.datasets.tables.marks import Marks
from tenon.datasets.tables.spacing import JITTER
from tenon.datasets.tables.table import Table
from tenon.datasets.tables.timeline import Timeline
from tenon.settings.table import TableOptions


class Within(NamedTuple):
    """The rows whose rewards go to a step that they don't begin."""

    rows: np.ndarray
    steps: np.ndarray
    shares: np.ndarray
    """The part of the step for which each row's action held. It is 0 for a terminal state."""


class Steps(NamedTuple):
    first: np.ndarray
    """The row that begins each step, in the order of the episodes."""
    after: np.ndarray
    """The row that it leads to, or the first again where none is known."""
    ends: np.ndarray
    """The index of each episode's last step."""
    terminated: np.ndarray
    """For each episode."""
    has_final: np.ndarray
    """For each episode, whether its last step's `after` holds the observation that it led to."""
    within: Within


def steps_along(
    timeline: Timeline, marks: Marks, table: Table, options: TableOptions, needs_after: bool
) -> Steps:
    """Joins each row to the one a period later, or to a terminal one that comes sooner.

    A step that meets a time limit has no outcome, so it is left out if its reward `needs_after`.
    """
    timeline.end_units(marks.is_terminal | marks.is_truncated)
    spacing, rows = timeline.spacing(), timeline.rows
    is_final = np.append(spacing == np.inf, True) & marks.is_observed[rows]
    is_stop = marks.is_whole[rows] | marks.is_terminal[rows] | is_final
    period, usual = timeline.period, timeline.usual_spacing
    slack, begins = JITTER * period, marks.is_whole[rows] & ~marks.is_a_state[rows]
    if timeline.is_regular:
        # Steps keep to the times of the unit's first row, as a slower controller's own steps do.
        slack = 0.51 * usual
        is_due = np.abs((timeline.since_the_start() + period / 2) % period - period / 2) <= slack
        is_stop &= is_due | marks.is_terminal[rows]
        begins &= is_due
    # On this clock all units follow each other, too far apart for a step.
    clock = np.zeros(len(rows))
    np.cumsum(spacing.clip(max=3 * period, out=spacing), out=clock[1:])
    del spacing, is_final
    first, after = _links(clock, is_stop, begins, marks.is_terminal[rows], period, slack)
    if timeline.is_regular and options.reward_column:
        # A step that lacks one of its rows would lack that row's reward.
        acted = np.append(0, np.cumsum(marks.is_acted[rows]))
        is_full = acted[after] - acted[first] >= (clock[after] - clock[first]) / usual - JITTER
        first, after = first[is_full], after[is_full]
    first, after = _without_overlaps(first, after)

    # A terminal row that comes early is the state that the step ran into, whatever it holds.
    reaching = np.flatnonzero(marks.is_terminal[rows][after])
    is_early = clock[after[reaching]] - clock[first[reaching]] < period - JITTER * usual
    begins[after[reaching[is_early]]] = False
    inner, step = _between(first, after)
    if not timeline.has_rows_within_steps:
        table.account.settle(rows[inner[~timeline.lenders[rows[inner]]]], Fate.OFF_THE_GRID)
        inner, step = inner[:0], step[:0]
    is_acted = marks.is_acted[rows[inner]]
    inner, step = inner[is_acted], step[is_acted]
    following = np.where(np.diff(step, append=-1) == 0, np.roll(inner, -1), after[step])
    shares = (clock[following] - clock[inner]) / (clock[after[step]] - clock[first[step]])
    del clock

    # A flagged row with an action is a step of its own, though no row follows it.
    is_own = marks.is_terminal[rows]
    if not (needs_after or timeline.has_rows_within_steps):
        is_own |= marks.is_truncated[rows]
    own = np.flatnonzero(is_own & begins).astype(np.int32)
    owners, places = first[step], first.searchsorted(own)
    first, after = np.insert(first, places, own), np.insert(after, places, own)
    step = first.searchsorted(owners)
    is_terminal = marks.is_terminal[rows][after] & ((first == after) | ~begins[after])
    (states,) = np.nonzero(is_terminal & (first != after))
    within = Within(
        rows[np.append(inner, after[states])],
        np.append(step, states),
        np.append(shares, np.zeros(len(states))),
    )
    ends = np.flatnonzero(np.append(first[1:] != after[:-1], True)[: len(first)])
    has_final = (first[ends] != after[ends]) & marks.is_observed[rows[after[ends]]]
    return Steps(rows[first], rows[after], ends, is_terminal[ends], has_final, within)


def _links(
    clock: np.ndarray,
    is_stop: np.ndarray,
    begins: np.ndarray,
    is_terminal: np.ndarray,
    period: float,
    slack: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each place at which a step could begin, and the stop at which it would end."""
    stops = np.flatnonzero(is_stop).astype(np.int32)
    time, is_terminal = clock[is_stop], is_terminal[is_stop]
    target = np.minimum(np.arange(1, len(stops) + 1, dtype=np.int32), len(stops) - 1)
    late = np.zeros(len(stops))
    np.subtract(time[1:], time[:-1], out=late[:-1])
    late[:-1] -= period
    # Only where the next stop is early can a later one be nearer to the time that is due.
    (early,) = np.nonzero(late < -1e-9 * period)
    due = time[early] + period
    later = np.minimum(time.searchsorted(due), len(stops) - 1)
    is_nearer = (due - time[later - 1] < np.abs(time[later] - due)) & (later - 1 > early)
    target[early] = later - is_nearer
    late[early] = time[target[early]] - due
    del time
    leads_on = (late <= slack) & ((late >= -slack) | is_terminal[target]) & begins[stops]
    leads_on[-1:] = False
    return stops[leads_on], stops[target[leads_on]]


def _without_overlaps(first: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the earliest link, then the first that begins where it ends or later, and so on."""
    (long,) = np.nonzero(after[:-1] > first[1:])
    successors = first.searchsorted(after[long])
    following, taken, index = long.searchsorted(successors).tolist(), [], 0
    while index < len(long):
        taken.append(index)
        index = following[index]
    passed, _ = _between(long[taken], successors[taken])
    return np.delete(first, passed), np.delete(after, passed)


def _between(first: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the places that lie strictly between each pair, and the index of their pair."""
    (pairs,) = np.nonzero(after - first > 1)
    counts = after[pairs] - first[pairs] - 1
    offsets = np.repeat(first[pairs] + 1 - (np.cumsum(counts) - counts), counts)
    return offsets + np.arange(len(offsets)), np.repeat(pairs, counts)


def steps_in_rows(timeline: Timeline, marks: Marks, table: Table, options: TableOptions) -> Steps:
    """Makes a step of each row that has its own outcome.

    The row below goes on with the episode only if it observes that outcome.
    """
    timeline.end_units(marks.is_terminal | marks.is_truncated)
    rows = timeline.rows
    goes_on = np.append(timeline.spacing() < np.inf, False)[: len(rows)]
    for name, following in options.next_columns.items():
        outcomes, observed = table.columns[following].values, table.columns[name].values
        goes_on[:-1] &= are_equal(outcomes[rows[:-1]], observed[rows[1:]])
    is_step = (marks.is_whole & (marks.is_observed | marks.is_terminal))[rows]
    # A terminal row that is no step is the state that the row above it reached.
    is_state = marks.is_terminal[rows] & ~is_step
    reaches = is_step & goes_on & np.roll(is_state, -1)
    goes_on &= np.roll(is_step, -1)
    first = rows[is_step]
    ends, (states,) = np.flatnonzero(~goes_on[is_step]), np.nonzero(reaches[is_step])
    terminated = (marks.is_terminal[rows] | reaches)[is_step][ends]
    within = Within(rows[np.flatnonzero(reaches) + 1], states, np.zeros(len(states)))
    return Steps(first, first, ends, terminated, marks.is_observed[first[ends]], within)
