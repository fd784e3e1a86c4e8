"""Tells what to change when a table gives too few steps, or has columns that should be named."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tenon.datasets.tables.account import Fate
from tenon.datasets.tables.ranges import Wild
from tenon.datasets.tables.sheets import key
from tenon.datasets.tables.summary import PHRASES, about_the_wild, blanks_by_column, duration
from tenon.datasets.tables.table import Table
from tenon.datasets.tables.timeline import Timeline
from tenon.errors import TenonError, brief, warn
from tenon.settings.table import TableOptions, columns_in

_NEARLY_NONE = 0.1
"""Of the steps that the rows could have made."""
_REMEDIES = {
    Fate.SHORT: "Give every line as many cells as the header has.",
    Fate.NO_TIME: "Write all times one way, as 2025-01-31 08:15:00, or name another column.",
    Fate.REPEATED: "Remove the copies, or name the column that tells the rows apart as episode.",
    Fate.TWICE: (
        "If the table has several units or runs, name the column that tells them apart as "
        "episode. If the date is a column of its own, add it to time."
    ),
}
_ENDS = {
    "terminated": r"(is_?)?(terminals?|terminated|terminations?|dones?)",
    "truncated": r"(is_?)?(time_?outs?|truncated|truncations?)|timelimit\.truncated",
}


def require_enough(
    steps: int,
    is_terminal: np.ndarray,
    table: Table,
    timeline: Timeline,
    wild: Mapping[str, Wild],
    options: TableOptions,
) -> None:
    """Refuses a table that lost nearly all its rows, with the remedy for the greatest loss."""
    counts = np.bincount(table.account.fates, minlength=len(Fate))
    possible = (len(table) - counts[Fate.LENT]) * min(timeline.usual_spacing / timeline.period, 1)
    if steps > _NEARLY_NONE * possible:
        return
    counts[: Fate.HEADER] = 0
    # One dropped row leaves up to two others alone, so those are the cause only where most are.
    alone, counts[Fate.ALONE] = counts[Fate.ALONE], 0
    fate = Fate(int(counts.argmax())) if 2 * counts.max() > alone else Fate.ALONE
    if is_terminal.mean() > 0.5:
        remedy = "Most rows are marked as terminal. Check terminated, and any hold on it."
    elif fate == Fate.BLANK and options.tags and len(table.sheets) > 1:
        remedy = "Each file is read by itself, so join any that hold different tags. "
        remedy += _about_blanks(table, options)
    elif fate == Fate.BLANK:
        remedy = _about_blanks(table, options)
    elif fate == Fate.WILD:
        name = max(wild, key=lambda name: len(wild[name].rows))
        remedy = f"{about_the_wild(name, wild[name], table, options)} Check its unit."
    elif fate in _REMEDIES:
        first = table.place(int(np.argmax(table.account.fates == fate)))
        remedy = f"{counts[fate]:,} are {PHRASES[fate]} (first {first}). {_REMEDIES[fate]}"
    elif options.time is None:
        remedy = "A step needs two rows of one episode. Check episode, truncated and the rows."
    else:
        period, usual = (duration(x, table) for x in (timeline.period, timeline.usual_spacing))
        remedy = (
            f"A step needs two usable rows of one episode that are {period} apart, and the "
            f"commonest time between rows is {usual}. Check time, episode and period."
        )
    raise TenonError(
        f"Nearly all rows were dropped: {len(table):,} rows make only {steps:,} steps. {remedy}"
    )


def _about_blanks(table: Table, options: TableOptions) -> str:
    name, count = max(blanks_by_column(table, options).items(), key=lambda each: each[1])
    blank = f"{name!r} is blank in {count:,} of them"
    if name not in table.columns:
        return f"{blank}. Write the episode's label in every row."
    column = table.columns[name]
    known = np.flatnonzero(~column.is_blank)
    if column.unreadable and 2 * len(column.unreadable_rows) > count:
        return (
            f"{name!r} has no number in {count:,} of them, and holds text such as "
            f"{brief(column.unreadable)}. Write bare numbers, list its words in choices, or leave "
            "the column out."
        )
    if name == options.reward_column:
        return f"The reward {blank}. Write 0 where a step earned nothing."
    # A column that is written on change has values here and there, and a dead sensor has one run.
    if not len(known) or 2 * np.sum(np.diff(known) == 1) > len(known):
        return f"{blank}. Leave the column out, or keep only the time in which it was logged."
    if name in (options.hold or ()) if isinstance(options.hold, dict) else options.hold:
        return f"{blank}, even with hold. Hold it for longer, or leave the column out."
    longest = '"12h"' if options.time else 1000
    return (
        f"{blank}. If it is written only when it changes, hold its value for some longest time: "
        f"hold={{{name!r}: {longest}}}, or --hold."
        + " If the tags are stamped at different times, pass hold for all, and a period."
        * bool(options.tags)
    )


def warn_of_unnamed_columns(table: Table, used: Sequence[str], options: TableOptions) -> None:
    """Warns where a column's name suggests that a row isn't always followed by its outcome."""
    if options.next_columns:
        return
    taken = set(map(key, [*used, *options.place_columns]))
    others = {name: key(name) for name in table.header if key(name) not in taken}
    observed = {_letters(name) for name in columns_in(options.observations)}
    for name, own in others.items():
        rest = _letters(re.sub(r"^(next|new)|(next|'|_tp1)$", "", own))
        if rest != _letters(own) and rest in observed | {
            "state",
            "obs",
            "observation",
            "observations",
        }:
            warn(
                f"The column {brief(name)} looks like each row's own next observation, but each "
                "step is taken to lead to the next row. If it is one, pass next_observations."
            )
            return
    for option, pattern in _ENDS.items():
        for name in (x for x, own in others.items() if re.fullmatch(pattern, own)):
            if not (getattr(options, option) or options.episode):
                warn(
                    f"The column {brief(name)} looks as if it marked the ends of episodes, but "
                    f"steps run across them. If it does, pass {option}={brief(name)}."
                )


def _letters(name: str) -> str:
    return re.sub(r"[\s_.-]", "", key(name))
