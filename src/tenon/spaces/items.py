"""Finds the items in an observation, and the parts of the action that refer to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief, nearest
from tenon.spaces import tree
from tenon.spaces.actions import ActionLeaf, ActionSpace, Choice, Part
from tenon.spaces.leaves import MASK_LEAF, Leaf, MisfitError, Observation
from tenon.spaces.varying import Elements, Graph, Layout, Varying, tables_in

NO_ITEM = -1


def item_leaves(space: tree.Space, keys: bool | Sequence[str] | None) -> list[str]:
    """Returns the names of the leaves that the setting `items` names."""
    if not keys:
        return []
    if keys is True:
        named = [("observation", space)]
    else:
        inner = {str(key): (key, each) for key, each in (tree.children(space) or {}).items()}
        for key in (key for key in keys if key not in inner):
            known = f"Its keys are: {', '.join(inner)}." if inner else "Pass items=True."
            raise TenonError(
                f"items names {brief(key)}, which the observation lacks."
                f"{nearest(key, inner)} {known}"
            )
        named = [(f"observation[{inner[key][0]!r}]", inner[key][1]) for key in keys]
    return [leaf for name, each in named for leaf, _ in tree.leaves(each, name)]


def items_in_an_action(space: tree.Space) -> int:
    """Returns the most items that any leaf of the action could refer to."""
    leaves = (leaf for _, leaf in tree.leaves(space, "action"))
    return max(
        int(x.n) - _negatives(x) if isinstance(x, spaces.Discrete) else (x.shape or (1,))[0]
        for x in leaves
    )


def _negatives(space: Any) -> int:
    """Returns the number of a Discrete's options below 0, which are no item's index."""
    return max(-int(space.start), 0)


@dataclass(frozen=True)
class Items:
    """Where a policy's items are, and which item each entry of its action refers to."""

    leaves: tuple[int, ...]
    """The observation's leaves that have a row for each item."""
    count: int
    of_parts: tuple[tuple[tuple[int, ...], ...], ...]
    """For each action part, element and option, its item. A continuous element has one option."""
    of_options: tuple[int, ...]
    """The item of each entry of the flat mask."""
    when_absent: tuple[bool, ...]
    """Whether each entry is legal while its item is absent, as an element's first option is."""
    varying: tuple[int, Layout] | None
    """The Sequence or Graph that says which items are present, if there is one."""

    @classmethod
    def of(cls, names: Sequence[str], leaves: Sequence[Leaf], actions: ActionSpace) -> Self:
        own = {n: x for n, x in enumerate(leaves) if x.name in names and not _is_a_mask(x)}
        count = _common_count(list(own.values()))
        # A mask that has an entry for each item describes the items too.
        own |= {n: x for n, x in enumerate(leaves) if _is_a_mask(x) and x.shape[:1] == (count,)}
        of_parts = list(_references(actions, count))
        of_options, when_absent = (
            np.full(actions.mask_size, NO_ITEM),
            np.zeros(actions.mask_size, bool),
        )
        for part, items in zip(actions.parts, of_parts, strict=True):
            if isinstance(part, Choice):
                of_options[part.mask_columns] = items
                when_absent[part.mask_columns[:, 0]] = not picks(items)
        varying = [(n, x.layouts[0]) for n, x in own.items() if isinstance(x, Elements | Graph)]
        return cls(
            tuple(sorted(own)),
            count,
            tuple(tuple(map(tuple, items.tolist())) for items in of_parts),
            tuple(of_options.tolist()),
            tuple(when_absent.tolist()),
            varying[0] if varying else None,
        )

    @property
    def of_columns(self) -> list[int]:
        """The item that each column of an action row is for. A column that picks one has none."""
        return [NO_ITEM if picks(part) else row[0] for part in self.of_parts for row in part]

    @cached_property
    def must_pick(self) -> bool:
        """Whether some part of the action has no option but to pick an item."""
        return any(picks(part) and NO_ITEM not in part[0] for part in self.of_parts)

    def present(self, observation: Observation) -> Any:
        """Returns `[row, item]` flags from raw leaves, and then True for `NO_ITEM`."""
        assert self.varying is not None
        leaf, layout = self.varying
        rows = observation[leaf]
        newest = rows[:, -1] if rows.ndim > 2 else rows
        present, arrays = next(tables_in(newest, [layout])).present, rows.__array_namespace__()
        return arrays.concat([present, arrays.ones_like(present[:, :1])], axis=1)

    def masked(self, mask: Any, present: Any) -> Any:
        """Returns the environment's mask, or none, with the options of absent items taken out."""
        if not self.of_options:
            return None
        return present.__array_namespace__().where(
            present[:, np.array(self.of_options)],
            True if mask is None else mask,
            np.array([self.when_absent]),
        )

    def require_one_to_pick(self, present: np.ndarray, live: Any) -> None:
        if self.must_pick and (stuck := ~present[:, :-1].any(1) & live).any():
            raise MisfitError(
                int(stuck.argmax()),
                "There are no items to pick from. End the episode there, or give the action one "
                "more option than max_elements, for doing nothing.",
            )


def picks(items: Any) -> bool:
    """Says whether the options of an action part, given by their items, pick one of them."""
    return len(set(items[0])) > 1


def _is_a_mask(leaf: Leaf) -> bool:
    return leaf.name.startswith(MASK_LEAF)


def _common_count(leaves: Sequence[Leaf]) -> int:
    counts = {}
    for leaf in leaves:
        if isinstance(leaf, Elements | Graph):
            counts[leaf.name] = leaf.layouts[0].rows
        elif leaf.shape and not isinstance(leaf, Varying):
            counts[leaf.name] = leaf.shape[0]
        else:
            raise TenonError(
                f"items takes a Sequence, a Graph, or arrays with a row for each item, and "
                f"{leaf.name} is {brief(leaf.space)}. Name only the keys that hold the items."
            )
    if sum(isinstance(leaf, Varying) for leaf in leaves) > 1:
        raise TenonError("items takes one Sequence or Graph. Put all of an item into its element.")
    if len(set(counts.values())) != 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise TenonError(f"The items need the same number of rows, but {listed}. Name fewer keys.")
    return counts[leaves[0].name]


def _references(actions: ActionSpace, count: int) -> Iterator[np.ndarray]:
    """Yields each action part's items, `[element, option]`."""
    if actions.has_alternatives:
        raise TenonError("items can't apply to a OneOf action. Declare the action as a Dict.")
    referring = [x for x in actions.leaves if items_in_an_action(x.space) == count]
    # Further options, such as to stop, come after those of the items.
    larger = [x for x in actions.leaves if _is_discrete(x) and items_in_an_action(x.space) > count]
    if not (referring := referring or larger * (len(larger) == 1)):
        raise TenonError(
            f"There are {count} items, and no part of the action {brief(actions.declared)} refers "
            f"to them. Use Discrete({count}) to pick one, or a Box or MultiDiscrete with "
            f"{count} rows. Put anything else that is chosen into another leaf of a Dict."
        )
    for leaf in actions.leaves:
        if leaf in referring and not _is_discrete(leaf):
            _require_alike(leaf, count)
        for part in leaf.parts:
            yield _items_of(part, leaf, count) if leaf in referring else _no_items(part)


def _is_discrete(leaf: ActionLeaf) -> bool:
    return isinstance(leaf.space, spaces.Discrete)


def _no_items(part: Part) -> np.ndarray:
    return np.full((part.count, getattr(part, "options", 1)), NO_ITEM)


def _items_of(part: Part, leaf: ActionLeaf, count: int) -> np.ndarray:
    items = _no_items(part)
    if _is_discrete(leaf):
        items[0, _negatives(leaf.space) :][:count] = np.arange(count)
    else:
        items[:] = part.elements[:, None] // (leaf.options.size // count)
    return items


def _require_alike(leaf: ActionLeaf, count: int) -> None:
    if any(
        (x.reshape(count, -1) != x.reshape(count, -1)[0]).any() for x in tree.bounds(leaf.space)
    ):
        raise TenonError(
            f"One network serves all items, but the rows of {leaf.name} have different bounds. "
            "Give them the same, and scale the values in the environment or mask them."
        )
