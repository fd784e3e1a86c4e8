"""Samplers that draw a replay buffer's rows, either uniformly or by priority."""

import itertools
from typing import Any

import numpy as np

from tenon.replay.buffer import ReplayBuffer
from tenon.replay.trajectory import Trajectory

_BRANCHES = 32
_SMALLEST_ERROR = 1e-4


class SumTree:
    """A sum tree with 32 children per node, so a million rows need only four NumPy steps.

    Sums are recomputed instead of adjusted, so they can't drift and can be restored exactly from
    the priorities.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // _BRANCHES)
            self._levels.append(np.zeros((size, _BRANCHES)))
        self.priorities = self._levels[0].reshape(-1)

    def set(self, rows: np.ndarray, priorities: np.ndarray | float) -> None:
        self.priorities[rows] = priorities
        for below, above in itertools.pairwise(self._levels):
            rows = np.unique(rows // _BRANCHES)
            above.reshape(-1)[rows] = below[rows].sum(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        rows = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            # Draw a new number at each level, so that rounding can't select a priority of zero.
            sums = level[rows].cumsum(axis=1)
            rows = rows * _BRANCHES + (sums <= rng.random((count, 1)) * sums[:, -1:]).sum(axis=1)
        return rows


class UniformSampler:
    def __init__(self, replay: ReplayBuffer) -> None:
        self.replay = replay

    def add(self, trajectory: Trajectory) -> None:
        self.replay.add(trajectory)

    def draw(
        self, shape: tuple[int, ...], correction: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns sampled rows and importance weights. The largest weight in each batch is 1."""
        return self.replay.draw(shape, rng), np.ones(shape, np.float32)

    def reprioritize(self, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        """Updates priorities from `errors`, `[batch, time, sequence]`. This sampler has none."""

    def snapshot(self) -> dict[str, Any]:
        return self.replay.snapshot()

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.replay.restore(snapshot)


class PrioritizedSampler(UniformSampler):
    """Proportional prioritization (Schaul et al., 2016)."""

    def __init__(self, replay: ReplayBuffer) -> None:
        super().__init__(replay)
        self._tree, self._highest = SumTree(replay.capacity), 1.0
        self._tree.set(np.arange(len(replay)), self._highest)

    def add(self, trajectory: Trajectory) -> None:
        written, acted = self.replay.add(trajectory)
        self._tree.set(written, 0.0)
        self._tree.set(acted, self._highest)

    def draw(
        self, shape: tuple[int, ...], correction: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = self.replay.usable(shape, lambda count: self._tree.draw(count, rng))
        priorities = self._tree.priorities[rows]
        weights = (priorities.min(axis=-1, keepdims=True) / priorities) ** correction
        return rows, weights.astype(np.float32)

    def reprioritize(self, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        # A sequence's largest error counts most (Kapturowski et al., 2019).
        errors = (usual := errors.mean(axis=1)) + 0.9 * (errors.max(axis=1) - usual)
        priorities = np.maximum(errors.astype(float), _SMALLEST_ERROR) ** exponent
        self._tree.set(rows.ravel(), priorities.ravel())
        self._highest = max(self._highest, float(priorities.max()))

    def snapshot(self) -> dict[str, Any]:
        priorities = self._tree.priorities[: len(self.replay)]
        return super().snapshot() | {"priorities": priorities, "highest": self._highest}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._tree.set(np.arange(len(self.replay)), snapshot["priorities"])
        self._highest = snapshot["highest"]
