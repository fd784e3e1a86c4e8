"""Matches old spaces with new ones: leaves by key, and elements by column name or position."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tenon.errors import TenonError, brief
from tenon.spaces import description, tree
from tenon.spaces.actions import ActionLeaf, ActionSpace, Bounded, Ordinal, Part, Unbounded
from tenon.spaces.carried import Carried, Rescaling
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Image, Leaf
from tenon.spaces.observations import ObservationSpace


def unmatched(name: str, old: tree.Space, new: tree.Space, why: str) -> TenonError:
    return TenonError(
        f"start_from has {name} as {brief(old)}, and it is now {brief(new)}. That can't be carried "
        f"over, since {why}. Give the leaf another key, so that it starts afresh, or train anew."
    )


Moves = Mapping[str, list[int]]
"""By leaf name, the old position of each of the leaf's columns, or -1 for a new column."""


def moved_columns(old: Interface, new: Interface) -> Moves:
    """Matches two interfaces' columns by name, for the leaves where position would match others.

    If all of a leaf's names have changed, they are assumed to be another data source's names for
    the same columns, and the leaf is matched by position.
    """
    moves, known = {}, old.columns
    for leaf, columns in new.columns.items():
        if not (before := known.get(leaf)) or old.table is None or new.table is None:
            continue
        if any(old.table.has(x, leaf) for x in columns) or any(
            new.table.has(x, leaf) for x in before
        ):
            places = [before.index(name) if name in before else -1 for name in columns]
            by_position = old_places((len(before),), (len(columns),)).tolist()
            if places != by_position and columns != before:
                moves[leaf] = places
    return moves


def old_places(
    old: tuple[int, ...], new: tuple[int, ...], columns: list[int] | None = None
) -> np.ndarray:
    """Returns each new element's flat index in the old shape, or -1.

    Elements are matched by position, unless `columns` gives the old indices within a stacked frame.
    """
    if columns is not None:
        frames = np.arange(math.prod(old)).reshape(math.prod(new) // len(columns), -1)
        return np.where(np.array(columns) >= 0, frames[:, columns], -1).ravel()
    rank = max(len(old), len(new))
    old, new = (shape + (1,) * (rank - len(shape)) for shape in (old, new))
    places, common = np.full(new, -1), tuple(map(slice, np.minimum(old, new).tolist()))
    places[common] = np.arange(np.prod(old, dtype=int)).reshape(old)[common]
    return places.ravel()


def _require_same_rank(name: str, old: tree.Space, new: tree.Space) -> None:
    if max(len(old.shape or ()), 1) != max(len(new.shape or ()), 1):
        raise unmatched(name, old, new, "it has another number of axes")


def observation_pairs(old: ObservationSpace, new: ObservationSpace) -> Iterator[tuple[Any, Leaf]]:
    """Yields `(old leaf of the same name or None, new leaf)`. Raises if a pair is incompatible."""
    known = {leaf.name: leaf for leaf in old.leaves}
    for leaf in new.leaves:
        if (before := known.get(leaf.name)) is not None:
            pair = leaf.name, before.space, leaf.space
            if type(before) is not type(leaf):
                raise unmatched(*pair, "it is another kind of thing")
            if tree.varies(leaf.space) and not description.is_same(before.space, leaf.space):
                raise unmatched(*pair, "the members of a leaf whose size varies must stay the same")
            if isinstance(leaf, Image) and before.shape != leaf.shape:
                raise unmatched(*pair, "an image's encoder is made for one size")
            _require_same_rank(*pair)
        yield before, leaf


class Column(NamedTuple):
    """One column of an action row."""

    leaf: ActionLeaf
    part: Part
    place: int
    """The column's index within the part."""

    @property
    def element(self) -> int:
        """The column's index within the flattened leaf."""
        return int(self.part.elements[self.place])

    @property
    def low(self) -> float:
        return float(self.part.low[self.place])

    @property
    def high(self) -> float:
        return float(self.part.high[self.place])


def columns_of(actions: ActionSpace) -> list[Column]:
    return [
        Column(x, part, n) for x in actions.leaves for part in x.parts for n in range(part.count)
    ]


class Match(NamedTuple):
    """A column of the new action row, and the old column that it continues."""

    place: int | None
    """The index of the old column, or None if there is none."""
    was: Any
    now: Column


def matched(old: ActionSpace, new: ActionSpace, moves: Moves) -> list[Match]:
    """Pairs each column of the new action row with the old column that it continues."""
    before, leaves = columns_of(old), {leaf.name: leaf for leaf in old.leaves}
    by_element = {(x.leaf.name, x.element): n for n, x in enumerate(before)}
    places = {}
    for leaf in (leaf for leaf in new.leaves if leaf.name in leaves):
        _require_same_rank(leaf.name, space := leaves[leaf.name].space, leaf.space)
        places[leaf.name] = old_places(
            space.shape or (), leaf.space.shape or (), moves.get(leaf.name)
        )
    matches = []
    for now in columns_of(new):
        name = now.leaf.name
        place = by_element.get((name, places[name][now.element])) if name in places else None
        if (was := None if place is None else before[place]) is not None:
            pair = name, was.leaf.space, now.leaf.space
            if type(was.part) is not type(now.part):
                raise unmatched(*pair, f"it was {_kind(was.part)}, and is {_kind(now.part)}")
            if isinstance(was.part, Unbounded) and (was.low, was.high) != (now.low, now.high):
                raise unmatched(*pair, "an element with one bound must keep it")
        matches.append(Match(place, was, now))
    return matches


def _kind(part: Part) -> str:
    kinds = {
        Ordinal: "an ordinal choice",
        Bounded: "a bounded value",
        Unbounded: "an unbounded one",
    }
    return kinds.get(type(part), "an unordered choice")


def carried_between(old: Interface, new: Interface) -> Carried:
    """Returns what the new interface keeps from the old. Raises if the spaces can't be matched."""
    moves = moved_columns(old, new)
    matches = matched(old.actions, new.actions, moves)
    if old.spaces.is_same(new.spaces) and not moves:
        return old.carried
    grown = [
        leaf.name
        for before, leaf in observation_pairs(old.observations, new.observations)
        if before is None
        or leaf.name in old.carried.grown
        or (old_places(before.shape, leaf.shape, moves.get(leaf.name)) < 0).any()
    ]
    return Carried(tuple(grown), _rescalings(matches, old.carried.rescalings))


def _rescalings(matches: list[Match], earlier: tuple[Rescaling, ...]) -> tuple[Rescaling, ...]:
    """Returns the earlier rescalings in the new leaves' shapes, plus one if any bounds changed."""
    tables: list[Rescaling] = [{} for _ in range(len(earlier) + 1)]
    for _, was, now in matches:
        if was is None or not isinstance(now.part, Bounded | Ordinal):
            continue
        name, span = now.leaf.name, now.high - now.low
        pairs = [tuple(x[name][:, was.element]) if name in x else (1, 0) for x in earlier]
        pairs += [((was.high - was.low) / span, (was.high + was.low - now.high - now.low) / span)]
        for table, pair in zip(tables, pairs, strict=True):
            if pair != (1, 0):
                unchanged = np.tile([[1.0], [0.0]], len(now.leaf.options))
                table.setdefault(name, unchanged)[:, now.element] = pair
    return tuple(tables if tables[-1] else tables[:-1])


def changes(old: tree.Space, new: tree.Space, name: str) -> Iterator[str]:
    """Yields a line of text for each leaf that was dropped, added or changed."""
    before, after = dict(tree.leaves(old, name)), dict(tree.leaves(new, name))
    for leaf in before | after:
        if leaf not in after:
            yield f"{leaf} is dropped"
        elif leaf not in before:
            yield f"{leaf} is new"
        elif not description.is_same(before[leaf], after[leaf]):
            yield f"{leaf} was {brief(before[leaf])}, and is {brief(after[leaf])}"


def column_changes(old: Any, new: Any) -> Iterator[str]:
    """Yields a line for each leaf whose column names changed, saying how they were matched."""
    moves, named = moved_columns(old, new), new.columns
    leaves = {leaf.name for leaf in (*new.observations.leaves, *new.actions.leaves)}
    for leaf, before in old.columns.items():
        if leaf in leaves and (now := named.get(leaf)) != before:
            is_by_name = leaf in moves or not set(before).isdisjoint(now or ())
            yield (
                f"{leaf} had the columns {before}, and has {now or 'no names'}, so they are "
                f"matched by {'name' if is_by_name else 'position'}"
            )


def have_the_same_form(old: Interface, new: Interface) -> bool:
    """Says whether weights fit both as they are. Equal Dicts may order their keys differently."""
    old_names, new_names = (
        [x.name for x in each.leaves] + [x.name for x in each.actions.leaves] for each in (old, new)
    )
    is_alike = old.spaces.is_same(new.spaces) and old_names == new_names
    is_alike &= (old.signals and old.signals.pairs) == (new.signals and new.signals.pairs)
    # Another authority only changes the scale of the outputs.
    ours, theirs = (
        replace(x.control, authority=(1,) if x.control.authority else None) for x in (old, new)
    )
    return is_alike and ours == theirs and old.budget == new.budget and not moved_columns(old, new)
