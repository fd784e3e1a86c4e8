"""From a table's usable rows to episodes, with the spaces that they suggest."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tenon.data.demonstrations import columns as nested
from tenon.data.demonstrations.episode import MAX_EPISODES, Episode
from tenon.data.tables import summary
from tenon.data.tables.cells import Column, flags_of, in_order
from tenon.data.tables.functions import columns_read_by, computed
from tenon.data.tables.sheets import Sheet, sheets_of
from tenon.data.tables.table import Table, read_table
from tenon.data.tables.timeline import Timeline
from tenon.errors import TenonError
from tenon.settings.table import Layout, TableOptions, leaves
from tenon.spaces import inferred
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord


class Reading(NamedTuple):
    episodes: list[Episode]
    spaces: SpacePair
    record: TableRecord
    summary: list[str]


def read_episodes(source: Any, options: TableOptions) -> Reading:
    for name in ("observations", "actions"):
        if getattr(options, name) is None:
            raise TenonError(f"A table needs {name}. Name their columns.")
    sheets = sheets_of(source, options)
    names = options.value_columns
    for function in (options.reward, options.terminated):
        names += columns_read_by(function, sheets, options)
    names = list(dict.fromkeys(names))
    options = with_own_spellings(options, names, sheets[0])
    table = read_table(sheets, names, options)
    timeline = Timeline(table, options)
    rows, findings = timeline.rows, timeline.findings
    is_last = timeline.is_last
    first = np.flatnonzero(timeline.leads_on | is_last).astype(np.int32)
    after, terminated = first + timeline.leads_on[first], is_last[first]
    summary.require_enough(len(first), findings, table, options)
    del timeline

    if isinstance(ending := options.terminated, str):
        flags = Column(flags_of(table.columns[ending], ending).astype(float))
        table.columns[ending] = flags
    for name, column in table.columns.items():
        has_no_order = column.words and name not in (options.choices or ())
        table.columns[name] = in_order(column.at(rows)) if has_no_order else column.at(rows)
    if callable(options.terminated):
        terminated = computed("terminated", table, rows, (first, after), options) != 0
        # A terminal state begins no step.
        kept = ~np.isin(first, after[terminated])
        first, after, terminated = first[kept], after[kept], terminated[kept]
    reward = _rewards(table, rows, first, after, options)

    lines = summary.of_the_rows(findings, table, options)
    if callable(options.reward) and reward is not None and not np.ptp(reward):
        lines.append(f"The reward function gives {reward[0]:g} for every step.")
    layouts = {"observation": options.observations, "action": options.actions}
    record = TableRecord(
        {leaf: names for side, x in layouts.items() for leaf, names in leaves(x, side)},
        {name: list(column.words) for name, column in table.columns.items() if column.words},
        {},
    )
    spaces = SpacePair(*(_space(x, table.columns, side) for side, x in layouts.items()))
    lines += summary.of_the_columns(table.columns, record, spaces, options)
    # Each part of a large table goes as soon as it can, since the next step copies the rest.
    columns = {name: table.columns[name] for names in record.columns.values() for name in names}
    del table, rows
    seen, done = (_arrays(layout, columns) for layout in layouts.values())
    columns.clear()
    episodes = list(_episodes(seen, done, reward, first, after, terminated))
    headline = summary.headline(episodes, findings, options)
    return Reading(episodes, spaces, record, [headline, *lines])


def with_own_spellings(options: TableOptions, names: list[str], sheet: Sheet) -> TableOptions:
    """`hold` and `choices` may spell a column in another way, but must name one that is read."""
    changes: dict[str, Any] = {}
    for option in ("hold", "choices"):
        if isinstance(given := getattr(options, option), dict):
            by_place = {sheet.position(name): value for name, value in given.items()}
            for name in given:
                if sheet.position(name) not in map(sheet.position, names):
                    raise TenonError(f"{option} names {name!r}, which isn't used. Leave it out.")
            places = {name: sheet.position(name) for name in names}
            changes[option] = {name: by_place[x] for name, x in places.items() if x in by_place}
    return replace(options, **changes)


def _rewards(
    table: Table, rows: np.ndarray, first: np.ndarray, after: np.ndarray, options: TableOptions
) -> np.ndarray | None:
    if callable(options.reward):
        return computed("reward", table, rows, (first, after), options)
    if options.reward is None:
        return None
    if len((column := table.columns[options.reward]).words) not in (0, 2):
        raise TenonError(f"reward names {options.reward!r}, which holds words. Name numbers.")
    return column.values[first]


def _space(layout: Layout, columns: Mapping[str, Column], side: str) -> Any:
    if isinstance(layout, dict):
        return inferred.keyed({key: _space(x, columns, side) for key, x in layout.items()})
    names = [layout] if isinstance(layout, str) else layout
    values = [columns[name].values for name in names]
    options = [len(columns[name].words) for name in names]
    if side == "action" and any(options) and not all(options):
        raise TenonError(
            f"The action {names} mixes choices with numbers, and a vector is one or the other. "
            'Give each kind a key of its own: actions={"switches": [...], "levels": [...]}.'
        )
    infer = inferred.action_space if side == "action" else inferred.observation_space
    return infer(values, options, is_scalar=isinstance(layout, str))


def _arrays(layout: Layout, columns: Mapping[str, Column]) -> nested.Columns:
    if isinstance(layout, dict):
        return {key: _arrays(inner, columns) for key, inner in layout.items()}
    own = [columns[name] for name in ([layout] if isinstance(layout, str) else layout)]
    values = own[0].values if isinstance(layout, str) else np.column_stack([x.values for x in own])
    return values.astype(np.int64) if all(column.words for column in own) else values


def _episodes(
    seen: nested.Columns,
    done: nested.Columns,
    reward: np.ndarray | None,
    first: np.ndarray,
    after: np.ndarray,
    terminated: np.ndarray,
) -> Iterator[Episode]:
    cuts = np.flatnonzero((first[1:] != after[:-1]) | terminated[:-1]) + 1
    if len(cuts) >= MAX_EPISODES:
        raise TenonError(f"The table has more than {MAX_EPISODES:,} episodes. Keep fewer rows.")
    for begin, end in pairwise([0, *cuts.tolist(), len(first)]):
        yield Episode(
            nested.cut(seen, slice(first[begin], after[end - 1] + 1)),
            nested.cut(done, slice(first[begin], first[end - 1] + 1)),
            None if reward is None else reward[begin:end],
            bool(terminated[end - 1]),
        )
