"""The raw returns and lengths of training episodes."""

from collections import deque
from typing import Any

import numpy as np

from tenon.experience.trajectory import Trajectory

RECENT = 50
"""How many episodes the reported return and length are the mean of."""


class Episodes:
    def __init__(self) -> None:
        self.count = 0
        self._recent: deque[list[float]] = deque(maxlen=RECENT)
        self._open = np.zeros((0, 2))
        """The return and length so far in each slot."""

    def add(self, trajectory: Trajectory) -> None:
        valid = trajectory.valid
        length, slots = valid.shape
        if len(self._open) != slots:
            self._open = np.zeros((slots, 2))
        gains = np.stack([np.where(valid, trajectory.reward, 0), valid], axis=-1)
        totals = np.cumsum(np.concatenate([np.zeros((1, slots, 2)), gains]), axis=0)
        began = np.maximum.accumulate(np.where(trajectory.start, np.arange(length)[:, None], -1))
        earlier = np.where(began[..., None] < 0, -self._open, totals[began, np.arange(slots)])
        so_far = totals[1:] - earlier
        finished = so_far[(trajectory.terminated | trajectory.truncated) & valid]
        self._recent.extend(finished[-RECENT:].tolist())
        self.count += len(finished)
        self._open = so_far[-1]

    def metrics(self) -> dict[str, float]:
        if not self._recent:
            return {"episodes": self.count}
        mean_return, mean_length = np.mean(self._recent, axis=0).tolist()
        return {
            "episodes": self.count,
            "episode_return": mean_return,
            "episode_length": mean_length,
        }

    def snapshot(self) -> dict[str, Any]:
        return {"count": self.count, "recent": np.array(self._recent), "open": self._open}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.count, self._open = snapshot["count"], snapshot["open"]
        self._recent.extend(snapshot["recent"].tolist())
