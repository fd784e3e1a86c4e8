"""Says what was kept of a table, what was dropped, and what was assumed."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from tenon.datasets.demonstrations.episode import Episode
from tenon.datasets.tables.account import Balance, Fate, Tally
from tenon.datasets.tables.functions import Function
from tenon.datasets.tables.ranges import Wild
from tenon.datasets.tables.steps import Steps
from tenon.datasets.tables.table import Table
from tenon.datasets.tables.timeline import Timeline
from tenon.errors import brief
from tenon.settings.table import TableOptions, columns_in
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord

PHRASES = {
    Fate.LAST: "that end an episode, with no known outcome",
    Fate.LENT: "that only give values to hold",
    Fate.HEADER: "with a header",
    Fate.SHORT: "with too few cells",
    Fate.TOTAL: "with totals",
    Fate.NO_TIME: "without a time",
    Fate.REPEATED: "repeated",
    Fate.REPLACED: "from the instant before an action changed",
    Fate.TWICE: "at a time that the table has twice, with other values",
    Fate.WILD: "with a value out of range",
    Fate.BLANK: "with a blank or unreadable cell",
    Fate.OFF_THE_GRID: "off the grid",
    Fate.ALONE: "that make no whole step",
}
"""Each goes after a number of rows."""


def duration(time: float, table: Table) -> str:
    if table.times is None or table.times.doubt:
        return f"{time:.3g}"
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if time >= 0.995 * size:
            return f"{time / size:.3g} {unit}"
    return f"{time:.3g} s"


def period_of(table: Table, timeline: Timeline, options: TableOptions) -> str:
    has_none = options.time is None or options.next_columns
    return "" if has_none else f" of {duration(timeline.period, table)}"


def headline(episodes: Sequence[Episode], period: str, table: Table) -> str:
    ended = sum(bool(episode.terminated) for episode in episodes)
    return (
        f"Kept {sum(map(len, episodes)):,} steps{period} from {len(table):,} rows, in "
        f"{len(episodes):,} episode{'s' * (len(episodes) > 1)}: {ended:,} terminated, and "
        f"{len(episodes) - ended:,} truncated."
    )


def of_the_account(balance: Balance, table: Table, options: TableOptions) -> list[str]:
    dropped = sum(tally.lines for tally in balance.dropped.values())
    used = sum(tally.lines for tally in balance.by_fate.values()) - dropped
    others = "".join(f", {count:,} {what}" for what, count in balance.passed_over.items())
    word = table.sheets[0].row_word
    lines = [f"Of {balance.lines:,} {word}s: {used:,} used, {dropped:,} dropped{others}."]
    lines += dropped_rows(balance.dropped, table)
    elsewhere = {fate: x for fate, x in balance.by_fate.items() if fate != Fate.IN_A_STEP}
    if (in_file := balance.reward_in_file) is not None:
        parts = [
            f"{_sum(x.reward)} in rows {PHRASES[fate]}" for fate, x in elsewhere.items() if x.reward
        ]
        changed = sum(x.reward for x in balance.by_fate.values()) - in_file
        if options.reward in (options.bounds or ()) or (
            isinstance(options.hold, dict) and options.reward in options.hold
        ):
            parts.append(f"{_sum(-changed)} that hold or bounds changed")
        lines.append(_compared("Rewards", _sum(in_file), _sum(balance.reward_in_episodes), parts))
    elif options.reward:
        lines.append(
            f"Rewards: {_sum(balance.reward_in_episodes)} in the episodes, by the function."
        )
    if options.terminated:
        found = sum(tally.terminations for tally in balance.by_fate.values())
        parts = [
            f"{x.terminations:,} in rows {PHRASES[y]}"
            for y, x in elsewhere.items()
            if x.terminations
        ]
        lines.append(
            _compared("Terminations", f"{found:,}", f"{balance.terminations_in_episodes:,}", parts)
        )
    return lines


def dropped_rows(tallies: Mapping[Fate, Tally], table: Table) -> list[str]:
    reasons = [
        f"{x.lines:,} {PHRASES[fate]} ({'first ' * (x.lines > 1)}{table.place(x.first_row, False)})"
        for fate, x in tallies.items()
    ]
    return [f"Dropped rows: {'; '.join(reasons)}."] if reasons else []


def _sum(value: float) -> str:
    return f"{value + 0.0:,.0f}" if 1e6 <= abs(value) < 1e15 else f"{value + 0.0:,.7g}"


def _compared(what: str, in_file: str, in_episodes: str, parts: list[str]) -> str:
    rest = f" The difference is {'; '.join(parts)}." if parts else ""
    return f"{what}: {in_file} in the file, and {in_episodes} in the episodes.{rest}"


def _by_column(counts: Iterable[tuple[str, int]]) -> str:
    ordered = sorted(counts, key=lambda each: -each[1])
    return ", ".join(f"{name!r} {count:,}" for name, count in ordered if count)


def blanks_by_column(table: Table, options: TableOptions) -> dict[str, int]:
    """Counts each column's blanks in the rows that were dropped for a blank."""
    rows = table.account.fates == Fate.BLANK
    blanks = {
        name: x.is_blank for name, x in table.columns.items() if name not in options.flag_columns
    }
    if options.episode and table.labels is not None:
        blanks[options.episode] = table.labels < 0
    return {name: int(np.sum(is_blank & rows)) for name, is_blank in blanks.items()}


def about_the_wild(name: str, wild: Wild, table: Table, options: TableOptions) -> str:
    others = f", and {len(wild.rows) - 1:,} more of its values are out of range" * (
        len(wild.rows) > 1
    )
    found = f"{name!r} is {wild.first:g} in {table.place(wild.rows[0], False)}{others}."
    if bounds := (options.bounds or {}).get(name):
        return f"{found} Its bounds are {bounds[0]:g} and {bounds[1]:g}."
    values = table.columns[name].values
    return (
        f"{found} The others run from {np.nanmin(values):g} to {np.nanmax(values):g}. To keep such "
        f"values, pass bounds={{{name!r}: (low, high)}}."
    )


def of_the_rows(
    table: Table, timeline: Timeline, wild: Mapping[str, Wild], options: TableOptions
) -> list[str]:
    lines = [about_the_wild(name, each, table, options) for name, each in wild.items()]
    if blank := _by_column(blanks_by_column(table, options).items()):
        lines.append(f"Blank or unreadable, by column: {blank}.")
    lines += [
        f"{text} It counts as blank until the line is ended."
        for _, text in table.unfinished.values()
    ]
    lines += [] if timeline.was_sorted else ["Sorted the rows by time."]
    if held := _by_column(timeline.held.items()):
        lines.append(f"Filled blanks with the last value: {held}.")
    if len(gaps := timeline.gaps) and not options.next_columns:
        longest = duration(gaps.max(), table)
        lines.append(f"Cut at gaps in time: {len(gaps):,}, of which the longest is {longest}.")
    assumed = [*table.assumed, *(table.times.assumed if table.times else ())]
    if not (table.times or options.next_columns):
        assumed.append("each row follows the one above it")
    if assumed:
        lines.append(f"Assumed that {', and that '.join(assumed)}.")
    if table.times and table.times.doubt:
        lines.append("The times have no known unit. Pass time_unit to name it.")
    return lines


def of_the_steps(
    table: Table,
    steps: Steps,
    reward: np.ndarray | None,
    changed: Mapping[str, int],
    averaged: Collection[str],
    function: Function | None,
    options: TableOptions,
) -> list[str]:
    states, lines = int(np.sum(steps.within.shares == 0)), []
    if states:
        lines.append(
            f"Terminal rows that begin no step, and pay the step that reached them: {states:,}."
        )
    if name := options.reward_column:
        unpaid = table.columns[name].is_blank[steps.within.rows].sum()
        lines += [f"Of those, {unpaid:,} have no reward, and pay nothing."] * bool(unpaid)
    if len(steps.within.rows) > states and reward is not None:
        lines.append(
            "The reward function sees only the rows at which steps begin and end."
            if function
            else "Each step's reward is the sum of its rows'."
        )
    lengths = np.diff(steps.ends, prepend=-1)
    is_again = steps.terminated[:-1] & steps.terminated[1:] & (lengths[1:] == 1)
    if isinstance(options.terminated, str) and is_again.any() and not options.next_columns:
        lines.append(
            f"Terminated episodes of one step that follow another: {is_again.sum():,}. If the flag "
            "stays on after a trip, pass terminated=lambda row, after: "
            f"after[{options.terminated!r}]."
        )
    for name, count in (each for each in changed.items() if each[1]):
        taken = (
            "Its mean is taken"
            if name in averaged
            else "It is a choice, so its first value is taken"
        )
        lines.append(f"{name!r} changed within {count:,} of the steps. {taken}.")
    if function and reward is not None:
        if function.reads_after and not options.next_columns and (steps.first == steps.after).any():
            lines.append(
                "A terminated row that has an action is its own `after`, so the function sees it "
                "there in two steps."
            )
        if not np.ptp(reward):
            lines.append(f"The reward function gives {reward[0]:g} for every step.")
    return lines


def of_the_columns(
    table: Table, record: TableRecord, spaces: SpacePair, options: TableOptions
) -> list[str]:
    lines = [
        f"{name!r} holds choices: {', '.join(f'{code} is {x!r}' for code, x in enumerate(words))}."
        for name, words in record.choices.items()
    ]
    used = table.account.fates <= Fate.LAST
    constant = [
        repr(name)
        for name, column in table.columns.items()
        if name not in options.flag_columns
        and not any(
            np.fmin.reduce(x, where=used, initial=np.inf)
            < np.fmax.reduce(x, where=used, initial=-np.inf)
            for x in column.elements
        )
    ]
    if constant:
        lines.append(f"Constant, so nothing is learnt of them: {', '.join(constant)}.")
    numeric = (x for x in columns_in(options.actions) if not table.columns[x].words)
    if inferred := [name for name in numeric if name not in (options.bounds or ())]:
        return [
            *lines,
            f"The actions suggest the space {brief(spaces.action)}. If the real range is wider, "
            f"pass bounds={{{inferred[0]!r}: (low, high)}}.",
        ]
    return [*lines, f"The actions have the space {brief(spaces.action)}."]
