"""Reads and replaces the achieved and desired goals in goal-conditioned observations."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tenon.errors import TenonError, brief
from tenon.settings.players import listed
from tenon.spaces import tree
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"

Goals = tuple[np.ndarray, ...]
"""A batch of goals in the environment's units, with one array for each leaf of the goal."""


class NoGoalsError(TenonError):
    """The observation lacks the keys that hindsight needs."""


class GoalSpace:
    def __init__(self, interface: Interface) -> None:
        parts = tree.children(interface.spaces.observation) or {}
        if missing := [key for key in (ACHIEVED, DESIRED) if key not in parts]:
            has = f"has only the keys {listed(parts)}" if parts else "is no Dict"
            raise NoGoalsError(
                f"hindsight needs {' and '.join(missing)} in the observation, which {has}. Add "
                "that, or leave hindsight out."
            )
        if (
            _form(parts[ACHIEVED]) != _form(parts[DESIRED])
            or None in _form(parts[DESIRED]).values()
        ):
            raise TenonError(
                f"hindsight puts {ACHIEVED} in the place of {DESIRED}, so the two need one fixed "
                f"shape. They are declared as {brief(parts[ACHIEVED])} and {brief(parts[DESIRED])}."
            )
        self._space, self._leaves = parts[DESIRED], interface.observations.leaves
        self._is_stacked = interface.frames > 1
        names = [leaf.name for leaf in self._leaves]
        self._places = {
            key: [names.index(x) for x, _ in tree.leaves(parts[key], f"observation[{key!r}]")]
            for key in (ACHIEVED, DESIRED)
        }

    def read(self, key: str, rows: Observation, origins: Sequence[Any]) -> Goals:
        """Returns the goals under `key`, from stored observations with one leading axis."""

        def one(place: int) -> np.ndarray:
            values, origin = rows[place], origins[place]
            values = values if origin is None else values + origin.astype(float)
            return self._leaves[place].raw(values[:, -1] if self._is_stacked else values)

        return tuple(map(one, self._places[key]))

    def with_desired(
        self, rows: Observation, goals: Goals, chosen: np.ndarray, origins: Sequence[Any]
    ) -> Observation:
        """Returns the observations with the `chosen` rows' desired goal replaced in every frame."""
        changed = list(rows)
        for place, values in zip(self._places[DESIRED], goals, strict=True):
            values, origin = self._leaves[place].convert(values), origins[place]
            values = values[:, None] if self._is_stacked else values
            changed[place] = rows[place].copy()
            changed[place][chosen] = values if origin is None else values - origin
        return tuple(changed)

    def blank(self) -> Goals:
        return tuple(self._leaves[place].blank()[None] for place in self._places[DESIRED])

    def batched(self, goals: Goals) -> Any:
        """Returns the goals nested like their space, as a vectorized function takes them."""
        return tree.join(self._space, iter(goals))

    def one_by_one(self, goals: Goals) -> Iterator[Any]:
        return (tree.join(self._space, iter(row)) for row in zip(*goals, strict=True))


def _form(space: tree.Space) -> dict[str, Any]:
    """Returns each leaf's shape by name, or None for a leaf whose size varies."""
    return {name: None if tree.varies(x) else x.shape for name, x in tree.leaves(space, "")}
