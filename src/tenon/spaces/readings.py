"""The readings of an observation: the plain numbers that the policy sees, as one float32 vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.errors import TenonError, brief, nearest
from tenon.spaces.leaves import Leaf, Numbers, Observation

MOST_READINGS = 256
"""A leaf that would bring the readings over this number is left out, as is every image."""


def elements_by_name(leaves: Sequence[Leaf], root: str) -> dict[str, list[int]]:
    """Returns the positions that each name stands for, among all the elements of these leaves.

    A name is a key, `key[n]` for one element, a table's column, or for a lone vector an element's
    number. A nested key is joined to its parent's by a dot.
    """
    places, first = dict[str, list[int]](), 0
    for leaf in leaves:
        key = ".".join(x.strip("'\"") for x in leaf.name[len(root) + 1 : -1].split("]["))
        elements = list(range(first, first := first + leaf.size))
        places |= {key: elements} if key else {}
        for n, place in enumerate(elements if leaf.size > 1 else ()):
            places[f"{key}[{n}]" if key else str(n)] = [place]
        places |= {name: [x] for name, x in zip(leaf.columns, elements, strict=False)}
    return places


class Readings:
    def __init__(self, leaves: Sequence[Leaf], sees: Sequence[bool]) -> None:
        self.leaves: dict[int, Leaf] = {}
        """The leaves that hold readings, by their place in the observation."""
        self.size = 0
        for place, (leaf, is_seen) in enumerate(zip(leaves, sees, strict=True)):
            if is_seen and type(leaf) is Numbers and 0 < leaf.size <= MOST_READINGS - self.size:
                self.leaves[place] = leaf
                self.size += leaf.size
        self._first = leaves[0]

    def __call__(self, observation: Observation, origins: Sequence[Any] = ()) -> Any:
        """Returns the readings of unstacked observations, which may have any leading axes.

        If offsets have been subtracted from the observations, pass them to have them added again.
        """
        xp, first = observation[0].__array_namespace__(), observation[0]
        rows = first.shape[: first.ndim - len(self._first.shape)]
        parts = [xp.zeros((*rows, 0), np.float32)] * (not self.leaves)
        for place, leaf in self.leaves.items():
            values = observation[place].astype(np.float32)
            if origins and origins[place] is not None:
                origin = np.asarray(origins[place]).reshape(-1, *leaf.shape)[0]
                values = values + origin[(None,) * len(rows)]
            parts.append(values.reshape(*rows, leaf.size))
        return parts[0] if len(parts) == 1 else xp.concat(parts, axis=-1)

    @property
    def names(self) -> list[str]:
        """What to call each reading in a message."""
        return [
            f"{leaf.name}{f'[{n}]' * (leaf.size > 1)}{leaf.column_at([n])}"
            for leaf in self.leaves.values()
            for n in range(leaf.size)
        ]

    def paired(self, setpoints: Mapping[str, str]) -> list[list[int]]:
        """Returns the positions `[reading, setpoint]` of each pair of elements that is named."""
        places, pairs = elements_by_name(list(self.leaves.values()), "observation"), []
        for names in setpoints.items():
            for name in (name for name in names if name not in places):
                raise TenonError(
                    f"setpoints names {brief(name)}, which is no reading that the policy sees."
                    f"{nearest(name, places)} The readings are: {brief(', '.join(places))}."
                )
            ours, theirs = (places[name] for name in names)
            if len(theirs) not in (1, len(ours)) or set(ours) & set(theirs):
                raise TenonError(
                    f"setpoints pairs {brief(names[0])} with {brief(names[1])}. Pair a reading "
                    "with another that has as many elements, or has one."
                )
            pairs += [[x, theirs[n % len(theirs)]] for n, x in enumerate(ours)]
        return pairs
