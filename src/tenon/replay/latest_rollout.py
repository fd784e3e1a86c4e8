"""Presents the latest rollout as a `Source`, so that replay transforms also work on it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tenon.replay.batch import Batch, Source
from tenon.replay.buffer import ReplayBuffer
from tenon.replay.dataset import Dataset
from tenon.replay.trajectory import Trajectory
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.interface import Interface

_ELEMENTS_AT_ONCE = 2**20


class LatestRollout:
    def __init__(self, interface: Interface, span: SequenceSpec) -> None:
        self._interface, self._span = interface, span
        self._history: ReplayBuffer | None = None
        """The rollout and the steps that led up to it. Only a recurrent policy needs them."""

    def replace(self, trajectory: Trajectory) -> None:
        self._trajectory, valid = trajectory, trajectory.valid
        self._source: Source
        if not self._interface.memory_width:
            self._source = Dataset(trajectory.view.rows(valid), trajectory.action[valid])
            self._rows = np.arange(self._source.size)
            return
        capacity = 2 * (len(valid) + sum(self._span) + 1) * valid.shape[1]
        if self._history is None or self._history.capacity != capacity:
            self._history = ReplayBuffer(self._interface, capacity)
        self._source, (_, self._rows) = self._history, self._history.add(trajectory)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self._rows, shape)

    def steps(self, rows: np.ndarray, span: SequenceSpec, count: int = 0) -> Iterator[Batch]:
        return self._source.steps(rows, span, count)

    def for_each_step(self, function: Callable[[Batch], np.ndarray]) -> np.ndarray:
        """Returns the function's number for each step, `[time, slot]`, and 0 for padding."""
        valid, span = self._trajectory.valid, SequenceSpec(1, self._span.burn_in)
        elements = sum(span) * sum(leaf.size for leaf in self._interface.leaves)
        # All batches have the same shape, however many steps are valid, to compile only once.
        size = min(max(_ELEMENTS_AT_ONCE // elements, 1), valid.size)
        batches = np.resize(self._rows, (-(-valid.size // size), 1, size))
        found = [function(next(self.steps(rows, span))) for rows in batches]
        numbers = np.zeros(valid.shape, np.float32)
        numbers[valid] = np.ravel(found)[: len(self._rows)]
        return numbers

    def snapshot(self) -> list[Any] | None:
        return [self._history.capacity, self._history.snapshot()] if self._history else None

    def restore(self, snapshot: list[Any] | None) -> None:
        if snapshot:
            self._history = ReplayBuffer(self._interface, snapshot[0])
            self._history.restore(snapshot[1])
