"""Actions with what they were chosen on, in the form that learners take."""

from typing import Any, NamedTuple, Self

import numpy as np

from tenon.data.sequences import course_over, merged, picked_from
from tenon.data.trajectory import Array, View
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.interface import Interface


class Dataset(NamedTuple):
    view: View
    action: Array
    start: Array = None
    """Which rows begin an episode, where rows are consecutive steps and that matters."""

    @classmethod
    def of_episodes(cls, view: View, action: Array, start: Array, interface: Interface) -> Self:
        """From consecutive steps, as the environment showed them."""
        if interface.frames > 1:
            rows = np.arange(len(start))
            first = np.maximum.accumulate(np.where(start, rows, 0))
            stacks = np.maximum(rows[:, None] + np.arange(1 - interface.frames, 1), first[:, None])
            view = view._replace(observation=tuple(leaf[stacks] for leaf in view.observation))
        return cls(view, action, start if interface.memory_width else None)

    @property
    def size(self) -> int:
        return len(self.action)

    def rows(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(self.view.rows(chosen), self.action[chosen])

    def ending_at(
        self, ends: np.ndarray, span: SequenceSpec, usable: np.ndarray | None = None
    ) -> Self:
        """Sequences of the rows that are `usable`. A memory begins each of them empty."""
        if span == SequenceSpec():
            return self.rows(ends)
        rows = ends[..., None, :] + np.arange(1 - sum(span), 1)[:, None]
        exists, rows = rows >= 0, np.maximum(rows, 0)
        course = course_over(
            ~self.start[rows], exists if usable is None else exists & usable[rows], span
        )
        picked = self.rows(picked_from(rows, course))
        observation = tuple(leaf[merged(rows)] for leaf in self.view.observation)
        return picked._replace(view=View(observation, picked.view.mask, course=course))

    def draw(self, shape: tuple[int, int], span: SequenceSpec, rng: np.random.Generator) -> Self:
        """`[batch, step]`"""
        ends = rng.integers(self.size, size=(shape[0], span.count_for(shape[1])))
        return self.ending_at(ends, span)

    def snapshot(self) -> dict[str, Any]:
        seen = {"observation": self.view.observation, "mask": self.view.mask}
        return seen | {"action": self.action, "start": self.start}

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> Self:
        view = View(snapshot["observation"], snapshot["mask"])
        return cls(view, snapshot["action"], snapshot.get("start"))
