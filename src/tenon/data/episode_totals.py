"""Summing numbers over each episode, as rollouts come in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.data.trajectory import Trajectory

RECENT = 50
"""How many episodes a reported return, length or total is the mean of."""

UNLIMITED_EPISODE_STEPS = 10_000
"""Where an episode that doesn't end is cut for its totals, unless it has a longer time limit."""


def running_totals(
    trajectory: Trajectory, columns: Sequence[np.ndarray], before: np.ndarray
) -> np.ndarray:
    """`[time, slot, column]`: each episode's sums so far, and last its length.

    They go on from `before`.
    """
    valid = trajectory.valid
    length, slots = valid.shape
    gains = np.stack([*(np.where(valid, column, 0) for column in columns), valid], axis=-1)
    totals = np.cumsum(np.concatenate([np.zeros((1, *before.shape)), gains]), axis=0)
    began = np.maximum.accumulate(np.where(trajectory.start, np.arange(length)[:, None], -1))
    return totals[1:] - np.where(began[..., None] < 0, -before, totals[began, np.arange(slots)])


class InfoTotals:
    """Of numbers in `info`. Each row has a column for each key, and then the episode's length."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self.open = self.recent = np.zeros((0, len(keys) + 1))

    def add(self, trajectory: Trajectory) -> None:
        if len(self.open) != (slots := trajectory.valid.shape[1]):
            self.open = np.zeros((slots, len(self._keys) + 1))
        totals = running_totals(trajectory, [trajectory.extras[x] for x in self._keys], self.open)
        ended = (trajectory.terminated | trajectory.truncated) & trajectory.valid
        self.open, self.recent = totals[-1], np.concatenate([self.recent, totals[ended]])[-RECENT:]

    def metrics(self) -> dict[str, float]:
        means = self.recent.mean(0).tolist() if len(self.recent) else []
        return {f"total/{key}": mean for key, mean in zip(self._keys, means, strict=False)}

    def snapshot(self) -> dict[str, Any]:
        return {"open": self.open, "recent": self.recent}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.open, self.recent = snapshot["open"], snapshot["recent"]
