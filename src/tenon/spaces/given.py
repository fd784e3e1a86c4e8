"""Checks and converts actions that come from outside the policy, such as a scripted player's.

Between the environment's form and the policy's row, an action is *flat*: one float64 row holds the
elements of all its leaves, without loss.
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
"""How far a logged action may pass its bound and still be clipped, as a fraction of its range."""


WIDEN = (
    " If the real range is wider, declare it, with from_table(..., bounds={column: (low, high)}) "
    "or tenon.Spaces(observation_space, action_space). To keep what an agent has learnt, pass it "
    "as start_from to a new one with those spaces."
)
"""The advice added to the error for an action that is outside the bounds inferred from a log."""


class _Given(Leaf):
    def __init__(self, name: str, space: tree.Space) -> None:
        super().__init__(name, space)
        self.dtype = np.dtype(space.dtype)
        self._low, self._high = tree.bounds(space)

    def clipped(self, batch: np.ndarray) -> tuple[np.ndarray, int]:
        """Clips the values that are slightly past a bound. Returns the batch and their number."""
        if self.dtype.kind != "f":
            return batch, 0
        with np.errstate(over="ignore"):
            batch = batch.astype(self.dtype)
        bounded = tree.is_limit(self._low) & tree.is_limit(self._high)
        slack = SLACK * (np.where(bounded, self._high, 0.0) - np.where(bounded, self._low, 0.0))
        outside = (batch < self._low) | (batch > self._high)
        near = outside & (batch >= self._low - slack) & (batch <= self._high + slack)
        return np.where(near, batch.clip(self._low, self._high), batch), int(near.sum())

    def within(self, batch: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(batch), batch.clip(self._low, self._high), batch)

    def fits(self, values: Any) -> Any:
        if self.dtype.kind != "f":
            return are_whole(values, self._low, self._high)
        return np.isfinite(values) & (values >= self._low) & (values <= self._high)

    def convert(self, batch: np.ndarray) -> np.ndarray:
        if self.dtype.kind == "f":
            # Compare in the space's dtype, or 0.1 would lie outside a float32 bound of 0.1.
            with np.errstate(over="ignore"):
                batch = batch.astype(self.dtype)
        self._require_fit(batch)
        return batch.reshape(len(batch), self.size).astype(float)

    def member(self, stored: np.ndarray) -> Any:
        array = stored.astype(self.dtype).reshape(self.shape)
        return array[()] if isinstance(self.space, spaces.Discrete) else array


class ActionReader:
    def __init__(self, actions: ActionSpace) -> None:
        self.actions = actions
        self.leaves = [_Given(leaf.name, leaf.space) for leaf in actions.leaves]
        ends = [0, *itertools.accumulate(leaf.size for leaf in self.leaves)]
        self._stretches = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.size = ends[-1]

    def read(self, action: Any, clips: bool = False) -> np.ndarray:
        """Checks one action, and returns it as a batch of one flat row."""
        flat = []
        for leaf, value in zip(self.leaves, self.actions.split(action), strict=True):
            batch = leaf.copy(value)[None]
            flat.append(leaf.convert(leaf.clipped(batch)[0] if clips else batch))
        return np.hstack(flat)

    def read_any(self, action: Any) -> np.ndarray:
        """Acts like `read`, but clips a finite action to its bounds however far past them it is."""
        pairs = zip(self.leaves, self.actions.split(action), strict=True)
        return np.hstack([leaf.convert(leaf.within(leaf.copy(x)[None])) for leaf, x in pairs])

    def flatten(self, member: Any) -> list[float]:
        """Returns the flat row of an action that is known to be in the space, without checks."""
        if isinstance(member, np.generic):
            # Scalars are the most common actions, and this shortcut takes a tenth of the time.
            return [float(member)]
        return [number for value in self.actions.split(member) for number in value.ravel().tolist()]

    def member(self, flat: np.ndarray) -> Any:
        pairs = zip(self.leaves, self._stretches, strict=True)
        return self.actions.joined(leaf.member(flat[stretch]) for leaf, stretch in pairs)

    def rows(self, flat: np.ndarray) -> np.ndarray:
        """Converts a batch of flat rows to the policy's action rows."""
        columns = [
            part.inner(flat[:, stretch][:, part.elements])
            for leaf, stretch in zip(self.actions.leaves, self._stretches, strict=True)
            for part in leaf.parts
        ]
        return np.hstack(columns).astype(np.float32)

    def require_legal(self, flat: np.ndarray, masks: np.ndarray) -> None:
        rows = self.rows(flat) if self.actions.has_alternatives else None
        conditions = dict(zip(self.actions.parts, self.actions.conditions, strict=True))
        for leaf, stretch in zip(self.actions.leaves, self._stretches, strict=True):
            for part in (each for each in leaf.parts if isinstance(each, Choice)):
                used = np.reshape(in_use(conditions[part], rows), (-1, 1))
                values = flat[:, stretch][:, part.elements]
                columns = part.mask_columns[:, 0] + part.inner(values).astype(int)
                for row, element in np.argwhere(used & ~np.take_along_axis(masks, columns, axis=1)):
                    raise MisfitError(
                        int(row),
                        f"{leaf.name} is {values[row, element]:.0f}, which the mask forbids.",
                    )
