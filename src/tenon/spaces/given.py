"""Actions that no policy made, such as a scripted player's: from the environment's units inward.

In between they are *flat*: all leaves' elements in one float64 row, which loses nothing.
"""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.spaces import tree
from tenon.spaces.actions import ActionSpace, Choice
from tenon.spaces.alternatives import in_use
from tenon.spaces.leaves import Leaf, MisfitError, are_whole

SLACK = 0.05
"""How far a logged action may pass its bound, as a share of its range, and still be clipped."""


WIDEN = (
    " If the real range is wider, declare it, with from_table(..., bounds={column: (low, high)}) "
    "or tenon.Spaces(observation_space, action_space). To keep what an agent has learnt, pass it "
    "as start_from to a new one with those spaces."
)
"""The remedy for a real action that lies beyond the bounds that a log suggested."""


class _Given(Leaf):
    def __init__(self, name: str, space: tree.Space) -> None:
        super().__init__(name, space)
        self.dtype = np.dtype(space.dtype)
        self._low, self._high = tree.bounds(space)

    def clipped(self, batch: np.ndarray) -> tuple[np.ndarray, int]:
        """With the values that are a little past a bound put on it, and how many those were."""
        if self.dtype.kind != "f":
            return batch, 0
        with np.errstate(over="ignore"):
            batch = batch.astype(self.dtype)
        bounded = tree.is_limit(self._low) & tree.is_limit(self._high)
        slack = SLACK * (np.where(bounded, self._high, 0.0) - np.where(bounded, self._low, 0.0))
        outside = (batch < self._low) | (batch > self._high)
        near = outside & (batch >= self._low - slack) & (batch <= self._high + slack)
        return np.where(near, batch.clip(self._low, self._high), batch), int(near.sum())

    def fits(self, values: Any) -> Any:
        if self.dtype.kind != "f":
            return are_whole(values, self._low, self._high)
        return np.isfinite(values) & (values >= self._low) & (values <= self._high)

    def convert(self, batch: np.ndarray) -> np.ndarray:
        if self.dtype.kind == "f":
            # In the space's own precision, or 0.1 would lie outside a float32 bound of 0.1.
            with np.errstate(over="ignore"):
                batch = batch.astype(self.dtype)
        self._require_fit(batch)
        return batch.reshape(len(batch), self.size).astype(float)

    def member(self, stored: np.ndarray) -> Any:
        array = stored.astype(self.dtype).reshape(self.shape)
        return array[()] if isinstance(self.space, spaces.Discrete) else array


class ActionReader:
    def __init__(self, actions: ActionSpace) -> None:
        self._actions = actions
        self.leaves = [_Given(leaf.name, leaf.space) for leaf in actions.leaves]
        ends = [0, *itertools.accumulate(leaf.size for leaf in self.leaves)]
        self._stretches = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.size = ends[-1]

    def read(self, action: Any, clips: bool = False) -> np.ndarray:
        """One action, checked, as a batch of one flat row."""
        flat = []
        for leaf, value in zip(self.leaves, self._actions.split(action), strict=True):
            batch = leaf.copy(value)[None]
            flat.append(leaf.convert(leaf.clipped(batch)[0] if clips else batch))
        return np.hstack(flat)

    def flatten(self, member: Any) -> list[float]:
        """The flat row of what is known to be a member of the space."""
        if isinstance(member, np.generic):
            # A tenth of the time, for the commonest kind.
            return [float(member)]
        return [
            number for value in self._actions.split(member) for number in value.ravel().tolist()
        ]

    def member(self, flat: np.ndarray) -> Any:
        pairs = zip(self.leaves, self._stretches, strict=True)
        return self._actions.joined(leaf.member(flat[stretch]) for leaf, stretch in pairs)

    def rows(self, flat: np.ndarray) -> np.ndarray:
        """A batch of flat rows, as a policy would have given them."""
        columns = [
            part.inner(flat[:, stretch][:, part.elements])
            for leaf, stretch in zip(self._actions.leaves, self._stretches, strict=True)
            for part in leaf.parts
        ]
        return np.hstack(columns).astype(np.float32)

    def require_legal(self, flat: np.ndarray, masks: np.ndarray) -> None:
        rows = self.rows(flat) if self._actions.has_alternatives else None
        conditions = dict(zip(self._actions.parts, self._actions.conditions, strict=True))
        for leaf, stretch in zip(self._actions.leaves, self._stretches, strict=True):
            for part in (each for each in leaf.parts if isinstance(each, Choice)):
                used = np.reshape(in_use(conditions[part], rows), (-1, 1))
                values = flat[:, stretch][:, part.elements]
                columns = part.mask_columns[:, 0] + part.inner(values).astype(int)
                for row, element in np.argwhere(used & ~np.take_along_axis(masks, columns, axis=1)):
                    raise MisfitError(
                        int(row),
                        f"{leaf.name} is {values[row, element]:.0f}, which the mask forbids.",
                    )
