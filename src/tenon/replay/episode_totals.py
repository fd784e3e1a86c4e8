"""Keeps per-episode sums of rewards and `info` values across rollouts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.replay.trajectory import Trajectory

RECENT = 50
"""The number of recent episodes that a reported return, length or total is averaged over."""

UNLIMITED_EPISODE_STEPS = 10_000
"""The step at which an episode is cut for its totals, unless it has a longer time limit."""


def running_totals(
    trajectory: Trajectory, columns: Sequence[np.ndarray], before: np.ndarray
) -> np.ndarray:
    """Returns each episode's running sums of `columns`, as `[time, slot, column]`.

    An extra last column counts the episode's steps. Episodes that were already under way continue
    from the sums in `before`.
    """
    valid = trajectory.valid
    length, slots = valid.shape
    gains = np.stack([*(np.where(valid, column, 0) for column in columns), valid], axis=-1)
    totals = np.cumsum(np.concatenate([np.zeros((1, *before.shape)), gains]), axis=0)
    began = np.maximum.accumulate(np.where(trajectory.start, np.arange(length)[:, None], -1))
    return totals[1:] - np.where(began[..., None] < 0, -before, totals[began, np.arange(slots)])


class InfoTotals:
    """Per-episode sums of `info` values, with one column per key and one for the length."""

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
