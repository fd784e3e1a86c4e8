"""Notices, from the sizes of a Sequence or Graph, that `items` is missing or misread."""

from collections.abc import Iterator

from tenon.spaces.interface import Interface
from tenon.spaces.items import NO_ITEM, items_in_an_action, picks
from tenon.spaces.leaves import Observation
from tenon.spaces.varying import Elements, Graph, tables_in

_FEWEST_TO_SUGGEST = 4
_ROWS_TO_TELL = 1024
_MOST_FURTHER_OPTIONS = 3


class ItemWatch:
    def __init__(self, interface: Interface, may_suggest: bool, has_chosen_the_size: bool) -> None:
        """`has_chosen_the_size` says that Tenon took `max_elements` from the action."""
        self._interface, items = interface, interface.items
        leaves = enumerate(interface.observations.leaves)
        self._leaves = {n: x for n, x in leaves if isinstance(x, Elements | Graph)}
        if items is not None:
            only_picks = any(picks(x) and NO_ITEM not in x[0] for x in items.of_parts)
            is_wanted = has_chosen_the_size and only_picks
            self._leaves = {n: x for n, x in self._leaves.items() if x.has_items and is_wanted}
        elif not may_suggest or interface.actions.has_alternatives:
            self._leaves = {}
        self._most, self._rows = dict.fromkeys(self._leaves, 0), 0

    def complaints(self, rows: Observation) -> Iterator[str]:
        """Takes in more observations, and yields what all of them so far give reason to say."""
        self._rows += len(rows[0])
        for index, leaf in self._leaves.items():
            counts = next(tables_in(rows[index], leaf.layouts)).present.sum(-1)
            most = self._most[index] = max(self._most[index], int(counts.max(initial=0)))
            room = items_in_an_action(self._interface.actions.declared)
            if not leaf.has_items and _FEWEST_TO_SUGGEST <= most == room:
                key = leaf.name.removeprefix("observation").strip("[]") or True
                yield (
                    f"{leaf.name} has up to {most} elements, and the action has as many options or "
                    "elements. The policy sees them pooled, so it can't tell which is which. If "
                    f"the action refers to them, set items={key}. If not, set items=False."
                )
            is_just_short = 0 < room - most <= _MOST_FURTHER_OPTIONS
            if leaf.has_items and is_just_short and self._rows >= _ROWS_TO_TELL:
                yield (
                    f"{leaf.name} has never had more than {most} items, and each of the action's "
                    f"{room} options is taken to pick one, so the last is never chosen. If it "
                    f"means something else, such as to wait, set max_elements={most}. If not, set "
                    f"max_elements={room}."
                )
