"""The Elo rating of a policy in self-play, from its training games against earlier snapshots."""

from collections import deque
from typing import Any

import numpy as np

_GAMES = 200
_POINTS_PER_NAT = 400 / np.log(10)


class Rating:
    """The rating under which the policy's recent results are most likely. A new policy has 0."""

    def __init__(self) -> None:
        self._games: deque[list[float]] = deque(maxlen=_GAMES)
        """For each game, the opponents' mean rating, and the policy's return minus theirs."""
        self._stake = 0.0
        """The widest margin so far, which counts as a full win."""

    def add(self, opponents: float, margin: float) -> None:
        self._games.append([opponents, margin])
        self._stake = max(self._stake, abs(margin))

    @property
    def value(self) -> float:
        if not self._games:
            return 0.0
        opponents, margins = np.array(self._games).T
        # One more game, a draw, keeps the rating finite when every game was won or lost.
        points = np.sum(0.5 + 0.5 * margins / (self._stake or 1)) + 0.5
        opponents = np.append(opponents, opponents.mean())
        low, high = opponents.min() - 2000, opponents.max() + 2000
        while high - low > 0.01:
            middle = (low + high) / 2
            expected = np.sum(0.5 + 0.5 * np.tanh((middle - opponents) / (2 * _POINTS_PER_NAT)))
            low, high = (middle, high) if expected < points else (low, middle)
        return round(float(low + high) / 2, 1)

    def snapshot(self) -> dict[str, Any]:
        return {"games": list(self._games), "stake": self._stake}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._games, self._stake = deque(snapshot["games"], _GAMES), snapshot["stake"]
