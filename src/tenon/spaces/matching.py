"""Matching an old pair of spaces with a new one: leaves by key, and elements by position."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tenon.errors import TenonError, brief
from tenon.spaces import description, tree
from tenon.spaces.actions import ActionLeaf, ActionSpace, Bounded, Ordinal, Part, Unbounded
from tenon.spaces.carried import Carried, Rescaling
from tenon.spaces.leaves import Image, Leaf
from tenon.spaces.observations import ObservationSpace


def unmatched(name: str, old: tree.Space, new: tree.Space, why: str) -> TenonError:
    return TenonError(
        f"start_from has {name} as {brief(old)}, and it is now {brief(new)}. That can't be carried "
        f"over, since {why}. Give the leaf another key, so that it starts afresh, or train anew."
    )


def old_places(old: tuple[int, ...], new: tuple[int, ...]) -> np.ndarray:
    """For each element of the new shape, its flat place in the old one, or -1."""
    rank = max(len(old), len(new))
    old, new = (shape + (1,) * (rank - len(shape)) for shape in (old, new))
    places, common = np.full(new, -1), tuple(map(slice, np.minimum(old, new).tolist()))
    places[common] = np.arange(np.prod(old, dtype=int)).reshape(old)[common]
    return places.ravel()


def _require_same_rank(name: str, old: tree.Space, new: tree.Space) -> None:
    if max(len(old.shape or ()), 1) != max(len(new.shape or ()), 1):
        raise unmatched(name, old, new, "it has another number of axes")


def observation_pairs(old: ObservationSpace, new: ObservationSpace) -> Iterator[tuple[Any, Leaf]]:
    """Each new leaf, after its namesake or None."""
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
    """One of an action's row."""

    leaf: ActionLeaf
    part: Part
    place: int
    """Within the part."""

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


def old_columns(old: ActionSpace, new: ActionSpace) -> list[int | None]:
    """For each new column, the old one that it goes on from."""
    before, leaves = columns_of(old), {leaf.name: leaf for leaf in old.leaves}
    by_element = {(x.leaf.name, x.part.elements[x.place]): n for n, x in enumerate(before)}
    places = {}
    for leaf in (leaf for leaf in new.leaves if leaf.name in leaves):
        _require_same_rank(leaf.name, space := leaves[leaf.name].space, leaf.space)
        places[leaf.name] = old_places(space.shape or (), leaf.space.shape or ())
    found: list[int | None] = []
    for column in columns_of(new):
        name, element = column.leaf.name, column.part.elements[column.place]
        found.append(by_element.get((name, places[name][element])) if name in places else None)
        if found[-1] is not None:
            was = before[found[-1]]
            pair = name, was.leaf.space, column.leaf.space
            if type(was.part) is not type(column.part):
                raise unmatched(*pair, f"it was {_kind(was.part)}, and is {_kind(column.part)}")
            if isinstance(was.part, Unbounded) and (was.low, was.high) != (column.low, column.high):
                raise unmatched(*pair, "an element with one bound must keep it")
    return found


def _kind(part: Part) -> str:
    kinds = {
        Ordinal: "an ordinal choice",
        Bounded: "a bounded value",
        Unbounded: "an unbounded one",
    }
    return kinds.get(type(part), "an unordered choice")


def carried_between(old: Any, new: Any) -> Carried:
    """Of two interfaces. It raises for a change that has no meaning."""
    grown = [
        leaf.name
        for before, leaf in observation_pairs(old.observations, new.observations)
        if before is None
        or leaf.name in old.carried.grown
        or (old_places(before.shape, leaf.shape) < 0).any()
    ]
    before = columns_of(old.actions)
    moved: list[Rescaling] = [{} for _ in range(len(old.carried.rescalings) + 1)]
    for column, place in zip(
        columns_of(new.actions), old_columns(old.actions, new.actions), strict=True
    ):
        if place is None or not isinstance(column.part, Bounded | Ordinal):
            continue
        was, span = before[place], column.high - column.low
        change = (was.high - was.low) / span, (was.high + was.low - column.high - column.low) / span
        earlier = (
            x[was.leaf.name][:, was.part.elements[was.place]] if was.leaf.name in x else (1, 0)
            for x in old.carried.rescalings
        )
        for rescaling, pair in zip(moved, (*earlier, change), strict=True):
            if tuple(pair) != (1, 0):
                size = len(column.leaf.options)
                table = rescaling.setdefault(
                    column.leaf.name, np.stack([np.ones(size), np.zeros(size)])
                )
                table[:, column.part.elements[column.place]] = pair
    return Carried(tuple(grown), tuple(moved if moved[-1] else moved[:-1]))


def changes(old: tree.Space, new: tree.Space, name: str) -> Iterator[str]:
    """A line for each leaf that isn't as it was."""
    before, after = dict(tree.leaves(old, name)), dict(tree.leaves(new, name))
    for leaf in before | after:
        if leaf not in after:
            yield f"{leaf} is dropped"
        elif leaf not in before:
            yield f"{leaf} is new"
        elif not description.is_same(before[leaf], after[leaf]):
            yield f"{leaf} was {brief(before[leaf])}, and is {brief(after[leaf])}"
