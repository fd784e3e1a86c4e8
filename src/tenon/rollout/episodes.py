"""The raw returns and lengths of training episodes."""

from collections import deque
from typing import Any

import numpy as np

from tenon.data.trajectory import Trajectory

RECENT = 50
"""How many episodes the reported return and length are the mean of."""


class Episodes:
    """An agent's finished episodes."""

    def __init__(self) -> None:
        self.count = 0
        self.recent: deque[list[float]] = deque(maxlen=RECENT)

    def add(self, returns_and_lengths: list[list[float]]) -> None:
        self.recent.extend(returns_and_lengths)
        self.count += len(returns_and_lengths)

    def metrics(self) -> dict[str, float]:
        if not self.recent:
            return {"episodes": self.count}
        mean_return, mean_length = np.mean(self.recent, axis=0).tolist()
        return {
            "episodes": self.count,
            "episode_return": mean_return,
            "episode_length": mean_length,
        }

    def snapshot(self) -> dict[str, Any]:
        return {"count": self.count, "recent": np.array(self.recent)}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.count = snapshot["count"]
        self.recent.extend(snapshot["recent"].tolist())


def running_totals(trajectory: Trajectory, before: np.ndarray) -> np.ndarray:
    """`[time, slot, 2]`: each episode's return and length so far, going on from `before`."""
    valid = trajectory.valid
    length, slots = valid.shape
    gains = np.stack([np.where(valid, trajectory.reward, 0), valid], axis=-1)
    totals = np.cumsum(np.concatenate([np.zeros((1, slots, 2)), gains]), axis=0)
    began = np.maximum.accumulate(np.where(trajectory.start, np.arange(length)[:, None], -1))
    return totals[1:] - np.where(began[..., None] < 0, -before, totals[began, np.arange(slots)])
