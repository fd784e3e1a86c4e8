"""The raw returns and lengths of training episodes."""

from collections import deque
from typing import Any

import numpy as np

from tenon.replay.episode_totals import RECENT


class Episodes:
    """Counts an agent's finished episodes, and keeps the recent returns and lengths."""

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
