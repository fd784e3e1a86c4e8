"""A fixed dataset of actions and the observations that they were chosen on."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.replay.batch import Batch
from tenon.replay.sequences import ending_at, laid_out, merged
from tenon.replay.trajectory import Array, View
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.interface import Interface


def as_learnt(
    view: View,
    action: np.ndarray,
    start: np.ndarray,
    interface: Interface,
    acted: Any = slice(None),
) -> tuple[View, np.ndarray]:
    """Converts logged observations and applied actions to the policy's inputs and choices."""
    if (signals := interface.signals) is not None:
        advise = interface.baseline and partial(interface.baseline.for_a_log, view, start)
        derived, action = signals.of_a_log(view.observation, action, start, acted, advise)
        view = view._replace(observation=(*view.observation, derived))
    return _in_stacks(view, start, interface.frames), action


def _in_stacks(view: View, start: np.ndarray, frames: int) -> View:
    """Stacks each observation with the ones before it, padding with the episode's first."""
    if frames == 1:
        return view
    rows = np.arange(len(start))
    first = np.maximum.accumulate(np.where(start, rows, 0))
    stacks = np.maximum(rows[:, None] + np.arange(1 - frames, 1), first[:, None])
    return view._replace(observation=tuple(leaf[stacks] for leaf in view.observation))


class Dataset(NamedTuple):
    view: View
    action: Array
    start: Array = None
    """Flags the rows that begin an episode. Only a recurrent policy needs them."""
    usable: Array = None
    """Flags the rows to learn from. The other rows still update a recurrent policy's memory."""
    usable_rows: Array = None

    @classmethod
    def of_episodes(cls, view: View, action: Array, start: Array, interface: Interface) -> Self:
        """Builds a dataset from consecutive steps, in the form that the policy needs."""
        view, action = as_learnt(view, action, start, interface)
        return cls(view, action, start if interface.memory_width else None)

    def only(self, usable: np.ndarray) -> Self:
        return self._replace(usable=usable, usable_rows=np.flatnonzero(usable))

    @property
    def size(self) -> int:
        return len(self.action)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.size if self.usable is None else self.usable_rows, shape)

    def steps(self, rows: np.ndarray, span: SequenceSpec, count: int = 0) -> Iterator[Batch]:
        """Yields one batch of views and actions. Each sequence starts with an empty memory."""
        assert not count, "without rewards, there are no returns to sum"
        if span == SequenceSpec():
            yield Batch(self.view.rows(rows), self.action[rows])
            return
        window = ending_at(rows, sum(span), lambda rows: rows - 1)
        usable, window = window >= 0, np.maximum(window, 0)
        usable &= True if self.usable is None else self.usable[window]
        layout, rows = laid_out(window, ~self.start[window], usable, span)
        mask = None if self.view.mask is None else self.view.mask[rows]
        view = self.view.rows(merged(window))._replace(mask=mask, layout=layout)
        yield Batch(view, self.action[rows])

    def snapshot(self) -> dict[str, Any]:
        seen = {"observation": self.view.observation, "mask": self.view.mask}
        return seen | {"action": self.action, "start": self.start}

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> Self:
        view = View(snapshot["observation"], snapshot["mask"])
        return cls(view, snapshot["action"], snapshot["start"])
