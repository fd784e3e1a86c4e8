"""Reads a table as episodes, with the spaces that they suggest and an account of the rest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tenon.datasets.demonstrations import columns as nested
from tenon.datasets.demonstrations.episode import MAX_EPISODES, Episode
from tenon.datasets.tables import layouts, remedies, summary
from tenon.datasets.tables.account import Balance, Fate
from tenon.datasets.tables.cells import TRUTH, word_key
from tenon.datasets.tables.ends import ends_of
from tenon.datasets.tables.functions import AFTER, ROW, Function, UnforeseenColumn, is_the_same
from tenon.datasets.tables.marks import Marks, marks_of, number_words
from tenon.datasets.tables.ranges import Ranges, Wild
from tenon.datasets.tables.repeats import drop_repeats
from tenon.datasets.tables.sheets import Sheet
from tenon.datasets.tables.sources import sheets_of
from tenon.datasets.tables.steps import Steps, steps_along, steps_in_rows
from tenon.datasets.tables.table import Table, read_table
from tenon.datasets.tables.timeline import Timeline
from tenon.errors import TenonError, warn
from tenon.settings.table import TableOptions, columns_in
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord


class Reading(NamedTuple):
    episodes: list[Episode]
    spaces: SpacePair
    record: TableRecord
    balance: Balance
    summary: list[str]


def read_episodes(source: Any, options: TableOptions) -> Reading:
    for name in ("observations", "actions"):
        if getattr(options, name) is None:
            raise TenonError(f"A table needs {name}. Name their columns.")
    sheets = sheets_of(source, options)
    computed = (x for x in ("reward", "terminated", "truncated") if callable(getattr(options, x)))
    functions = {name: Function(name, sheets[0].header, options) for name in computed}
    while True:
        with suppress(UnforeseenColumn):
            return _read(sheets, functions, options)


def _read(sheets: list[Sheet], functions: Mapping[str, Function], options: TableOptions) -> Reading:
    read = (name for x in functions.values() for side in (ROW, AFTER) for name in x.reads[side])
    names = list(dict.fromkeys([*options.value_columns, *sorted(read)]))
    options = with_own_spellings(options, names, sheets[0].header)
    table = read_table(sheets, names, options)
    remedies.warn_of_unnamed_columns(table, names, options)
    layouts.require_fitting_columns(table, options)
    if options.reward_column:
        _require_numbers(options.reward_column, table, options)
        table.account.watch_rewards(table.columns[options.reward_column].values)

    timeline = Timeline(table, options)
    drop_repeats(table, timeline, options)
    # The ranges come first, since a value that is held for long no longer looks rare.
    ranges = Ranges(table.columns, functions.get("terminated"), options)
    timeline.hold(_limits_of_holding(names, options))
    ranges.blank_the_impossible()
    number_words(table, timeline, options)
    ends = ends_of(table, timeline, functions, options)
    wild = ranges.blank_the_unlikely(ends.is_terminal)
    marks = marks_of(table, ends, functions, options)
    if options.next_columns:
        steps = steps_in_rows(timeline, marks, table, options)
    else:
        needs_after = "reward" in functions and functions["reward"].reads_after
        steps = steps_along(timeline, marks, table, options, needs_after)
    _settle_the_rest(table, timeline, marks, steps, wild)
    remedies.require_enough(
        len(steps.first), ends.is_terminal | ends.is_a_state, table, timeline, wild, options
    )
    if len(steps.ends) > MAX_EPISODES:
        raise TenonError(f"The table has more than {MAX_EPISODES:,} episodes. Keep fewer rows.")

    spaces, record = layouts.described(table, table.account.fates <= Fate.LAST, options)
    if table.times and not table.times.doubt:
        record = record._replace(period=float(timeline.period))
    about_rows = summary.of_the_rows(table, timeline, wild, options)
    period = summary.period_of(table, timeline, options)
    del timeline, marks, ends, ranges
    changed, means = _actions_within(table, steps, spaces, options)
    reward = _rewards(table, steps, functions.get("reward"), options)
    about_steps = summary.of_the_steps(
        table, steps, reward, changed, means.keys(), functions.get("reward"), options
    )
    about_columns = summary.of_the_columns(table, record, spaces, options)
    # Each part of a large table goes as soon as it can, since the episodes copy the rest.
    table.times = None
    episodes = list(_episodes(*layouts.arrays(table, steps, means, options), reward, steps))
    balance = table.account.close(episodes)
    lines = [
        summary.headline(episodes, period, table),
        *summary.of_the_account(balance, table, options),
    ]
    return Reading(
        episodes, spaces, record, balance, lines + about_rows + about_steps + about_columns
    )


def with_own_spellings(
    options: TableOptions, names: list[str], header: Sequence[str]
) -> TableOptions:
    """Has `hold`, `bounds` and `choices` spell their columns as `names` does."""
    changes: dict[str, Any] = {}
    for option in ("hold", "bounds", "choices"):
        if isinstance(given := getattr(options, option), dict):
            changes[option] = {}
            for name, value in given.items():
                if not (own := [x for x in names if is_the_same(x, name, header, options)]):
                    raise TenonError(f"{option} names {name!r}, which isn't used. Leave it out.")
                changes[option] |= dict.fromkeys(own, value)
    for name, following in options.next_columns.items():
        if name in changes.get("choices", ()):
            changes["choices"][following] = changes["choices"][name]
    return replace(options, **changes)


def _require_numbers(name: str, table: Table, options: TableOptions) -> None:
    column = table.columns[name]
    if not column.words or name in (options.choices or ()):
        return
    codes = np.nan_to_num(column.values, nan=-1).astype(int)
    worth = [TRUTH.index(x) if x in TRUTH else np.nan for x in map(word_key, column.words)]
    if np.isnan(values := np.array([*worth, np.nan])[codes]).mean() > 0.5:
        raise TenonError(
            f"reward names {name!r}, which holds words, such as {column.words[0]!r}. Name numbers, "
            f"or pass a function: lambda row, after: row[{name!r}] == {column.words[0]!r}."
        )
    table.columns[name] = column._replace(values=values, words=())


def _limits_of_holding(names: list[str], options: TableOptions) -> dict[str, float]:
    if options.hold is None or isinstance(options.hold, dict):
        return options.hold or {}
    # A reward, an outcome or an end belongs to its own step.
    own = {options.reward_column, *options.flag_columns, *options.next_columns.values()}
    return {name: options.hold for name in names if name not in own}


def _settle_the_rest(
    table: Table, timeline: Timeline, marks: Marks, steps: Steps, wild: Mapping[str, Wild]
) -> None:
    """Gives a fate to the timeline's rows, by what the steps took of them."""
    account, rows = table.account, timeline.rows
    account.settle(steps.first, Fate.IN_A_STEP)
    account.settle(steps.within.rows, Fate.IN_A_STEP)
    account.settle(steps.after[steps.ends], Fate.LAST)
    for each in wild.values():
        account.settle(np.intersect1d(each.rows, rows[account.fates[rows] == Fate.OPEN]), Fate.WILD)
    account.settle(rows[timeline.lenders[rows]], Fate.LENT)
    account.settle(rows[~(marks.is_whole & marks.is_observed)[rows]], Fate.BLANK)
    account.settle(rows, Fate.ALONE)


def _actions_within(
    table: Table, steps: Steps, spaces: SpacePair, options: TableOptions
) -> tuple[dict[str, int], dict[str, np.ndarray]]:
    """Returns, by column, the number of steps within which it changed, and each step's mean.

    A choice has no mean.
    """
    rows, step, shares = (x[steps.within.shares > 0] for x in steps.within)
    changed, means, averaged = {}, {}, layouts.continuous_actions(spaces, options)
    for name in dict.fromkeys(columns_in(options.actions)) if len(rows) else ():
        values = table.columns[name].elements.T
        moves = values[rows] - values[steps.first[step]]
        changed[name] = len(np.unique(step[moves.any(axis=1)]))
        if name in averaged:
            means[name] = values[steps.first]
            np.add.at(means[name], step, shares[:, None] * moves)
    return changed, means


def _rewards(
    table: Table, steps: Steps, function: Function | None, options: TableOptions
) -> np.ndarray | None:
    rows, step, shares = steps.within
    if options.reward_column:
        values = table.columns[options.reward_column].values
        reward = values[steps.first]
        np.add.at(reward, step, np.nan_to_num(values[rows]))
        return reward
    if function is None:
        return None
    reward = function(table, steps.first, steps.after)
    if (is_state := shares == 0).any() and not function.reads_after:
        # It never sees a terminal state as `after`, so it is asked about that row itself.
        rows, step = rows[is_state], step[is_state]
        for name in function.reads[ROW]:
            values = table.columns[name].values
            values[rows] = np.where(np.isnan(values[rows]), values[steps.first[step]], values[rows])
        reward[step] += function(table, rows, rows)
    elif is_state.any() and options.terminated in function.reads[ROW] - function.reads[AFTER]:
        warn(
            f"The reward function reads row[{options.terminated!r}], which is never true for the "
            f"{is_state.sum():,} terminal rows that begin no step. Read it from after."
        )
    return reward


def _episodes(
    seen: nested.Columns, done: nested.Columns, reward: np.ndarray | None, steps: Steps
) -> Iterator[Episode]:
    begin = first_seen = 0
    for last, is_terminal, has_final in zip(
        steps.ends.tolist(), steps.terminated.tolist(), steps.has_final.tolist(), strict=True
    ):
        own = slice(begin, last + 1)
        observed = slice(first_seen, first_seen + last + 1 - begin + has_final)
        rewards = None if reward is None else reward[own]
        yield Episode(nested.cut(seen, observed), nested.cut(done, own), rewards, is_terminal)
        begin, first_seen = own.stop, observed.stop
