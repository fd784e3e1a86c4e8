"""Saying what was kept of a table, what was dropped, and what was assumed."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tenon.data.demonstrations.episode import Episode
from tenon.data.tables.cells import Column
from tenon.data.tables.table import Table
from tenon.data.tables.timeline import Findings
from tenon.errors import TenonError, brief
from tenon.settings.table import TableOptions
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord

_NEARLY_NONE = 0.1
"""Of the steps that the rows could have made."""


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 0.995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def require_enough(steps: int, found: Findings, table: Table, options: TableOptions) -> None:
    possible = found.rows * min(found.usual_spacing / found.period, 1)
    if steps > _NEARLY_NONE * possible:
        return
    lost = f"Nearly all rows were dropped: {found.rows:,} rows make only {steps:,} steps."
    name, count = [*found.blank.most_common(1), ("", 0)][0]
    reason, others = [*found.dropped.most_common(1), ("", 0)][0]
    if name in table.columns and count > found.rows / 4:
        if name == options.reward:
            raise TenonError(
                f"{lost} The reward, {name!r}, has no number in {count:,} of them. Write 0 where "
                "a step earned nothing."
            )
        if text := table.columns[name].unreadable:
            raise TenonError(
                f"{lost} {name!r} has no number in {count:,} of them, and holds text such as "
                f"{brief(text)}. Write bare numbers, or name its words in choices=. If it is "
                f'written only when it changes, pass hold={{{name!r}: "12h"}}.'
            )
        raise TenonError(
            f"{lost} {name!r} is blank in {count:,} of them. If it is written only when it "
            f'changes, hold its value for some longest time: hold={{{name!r}: "12h"}}, or --hold.'
        )
    if others > found.rows / 2 and "twice" in reason:
        raise TenonError(
            f"{lost} {others:,} are {reason}. If the table has several units or runs, name the "
            "column that tells them apart as episode. If the date is a column of its own, add it "
            "to time."
        )
    if options.time is None:
        raise TenonError(
            f"{lost} A step needs two rows of one episode. Check episode and the rows."
        )
    raise TenonError(
        f"{lost} A step needs two usable rows that are {duration(found.period)} apart"
        + (f", and rows {reason} were dropped: {others:,}" if others else "")
        + ". Check time, or pass the right period."
    )


def headline(episodes: Sequence[Episode], found: Findings, options: TableOptions) -> str:
    period = "" if options.time is None else f" of {duration(found.period)}"
    ended = sum(bool(episode.terminated) for episode in episodes)
    return (
        f"Kept {sum(map(len, episodes)):,} steps{period} from {found.rows:,} rows, in "
        f"{len(episodes):,} episode{'s' * (len(episodes) > 1)}: {ended:,} terminated, and "
        f"{len(episodes) - ended:,} truncated."
    )


def _by_column(counts: Counter[str]) -> str:
    return ", ".join(f"{name!r} {count:,}" for name, count in counts.most_common() if count)


def of_the_rows(found: Findings, table: Table, options: TableOptions) -> list[str]:
    lines = [] if found.was_sorted else ["Sorted the rows by time."]
    if held := _by_column(found.held):
        lines.append(f"Filled blanks with the last value: {held}.")
    if found.dropped:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in found.dropped.items())
        lines.append(f"Dropped rows: {reasons}.")
    if blank := _by_column(found.blank):
        lines.append(f"Blank or unreadable, by column: {blank}.")
    if found.gaps:
        longest = duration(found.longest_gap)
        lines.append(f"Cut at gaps in time: {found.gaps:,}, of which the longest is {longest}.")
    assumed = [table.times.assumed if table.times else "that each row follows the one above it"]
    if isinstance(options.terminated, str) and callable(options.reward):
        assumed.append("that a terminated row is its own `after`")
    if any(assumed):
        lines.append(f"Assumed {', and '.join(filter(None, assumed))}.")
    return lines


def of_the_columns(
    columns: Mapping[str, Column], record: TableRecord, spaces: SpacePair, options: TableOptions
) -> list[str]:
    lines = [
        f"{name!r} holds choices: {', '.join(f'{code} is {x!r}' for code, x in enumerate(words))}."
        for name, words in record.choices.items()
    ]
    constant = [x for x in columns if x != options.terminated and not np.ptp(columns[x].values)]
    if constant:
        lines.append(f"Constant, so nothing is learnt of them: {', '.join(map(repr, constant))}.")
    return [*lines, f"The actions suggest the space {brief(spaces.action)}."]
