"""Notices, from the sizes of a Sequence or Graph, that `items` is missing or misread."""

from collections import Counter
from collections.abc import Iterator

from tenon.errors import TenonError
from tenon.settings.algorithm import PolicySettings
from tenon.settings.declaring import choices_in
from tenon.spaces.interface import Interface
from tenon.spaces.items import items_in_an_action
from tenon.spaces.leaves import Observation
from tenon.spaces.varying import Elements, Graph, tables_in

_FEWEST_TO_SUGGEST = 4
_ROWS_TO_TELL = 1024
_MOST_FURTHER_OPTIONS = 3
_ROWS_AT_A_LIMIT = 16
"""A count that is reached this often and never exceeded is a limit, and not a rare extreme."""


class ItemWatch:
    """Counts the elements that observations have, and compares that with the action's size."""

    def __init__(self, interface: Interface, settings: PolicySettings | None) -> None:
        """`settings` is None for a player that doesn't learn, of which nothing is said."""
        items, leaves = interface.items, enumerate(interface.observations.leaves)
        if settings is None:
            is_wanted = False
        elif items is None:
            is_wanted = settings.items is None and not interface.actions.has_alternatives
        else:
            is_wanted = items.must_pick and "max_elements" in choices_in(settings)
        self._leaves = {
            index: leaf
            for index, leaf in leaves
            if is_wanted and isinstance(leaf, Elements | Graph) and (leaf.has_items or not items)
        }
        self._room = items_in_an_action(interface.actions.declared) if self._leaves else 0
        self._counts = {index: Counter[int]() for index in self._leaves}

    def complaints(self, rows: Observation, may_refuse: bool = False) -> Iterator[str]:
        """Takes in more observations, and yields what all of them so far give reason to say.

        With `may_refuse`, a last option that is plainly no item's is an error, since the policy
        would be trained without it.
        """
        for index, leaf in self._leaves.items():
            counts, room = self._counts[index], self._room
            present = next(tables_in(rows[index], leaf.layouts)).present
            counts.update(present.sum(-1).ravel().tolist())
            most = max(counts, default=0)
            if not leaf.has_items and _FEWEST_TO_SUGGEST <= most == room:
                key = leaf.name.removeprefix("observation").strip("[]") or True
                yield (
                    f"{leaf.name} has up to {most} elements, and the action has as many options or "
                    "elements. The policy sees them pooled, so it can't tell which is which. If "
                    f"the action refers to them, set items={key}. If not, set items=False."
                )
            is_just_short = 0 < room - most <= _MOST_FURTHER_OPTIONS
            if leaf.has_items and is_just_short and counts.total() >= _ROWS_TO_TELL:
                complaint = (
                    f"{leaf.name} has never had more than {most} items, and each of the action's "
                    f"{room} options is taken to pick one, so the last is never chosen. If it "
                    f"means something else, such as to wait, set max_elements={most}. If not, set "
                    f"max_elements={room}."
                )
                if may_refuse and room - most == 1 and counts[most] >= _ROWS_AT_A_LIMIT:
                    raise TenonError(complaint)
                yield complaint
