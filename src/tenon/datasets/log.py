"""Logged transitions with rewards: the internal form of the `data` setting."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.datasets.variation import Sample, Variation, variation_of
from tenon.replay.buffer import ReplayBuffer
from tenon.replay.dataset import as_learnt
from tenon.replay.trajectory import View
from tenon.spaces.interface import Interface

_FARTHEST = 2000
_NEGLIGIBLE = 1e-3


class Log(NamedTuple):
    """Logged episodes as flat arrays, with a row for every observation, including final ones."""

    view: View
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    acted: np.ndarray
    """False in an episode's last row, whose action and reward mean nothing."""

    @property
    def start(self) -> np.ndarray:
        return ~np.roll(self.acted, 1)

    def variation(self) -> Variation | None:
        """Measures how much the actions varied, unless steps are too few or inputs too many."""
        sample = Sample.of(self.view, self.action, self.start, np.flatnonzero(self.acted))
        return sample and variation_of(sample)

    def as_learnt(self, interface: Interface) -> Self:
        view, action = as_learnt(self.view, self.action, self.start, interface, self.acted)
        return self._replace(view=view, action=action)

    def as_replay(self, interface: Interface, reward_bounds: Any) -> ReplayBuffer:
        return ReplayBuffer.holding(
            interface,
            self.view,
            action=self.action,
            reward=self.rewards_within(reward_bounds),
            terminated=self.terminated,
            link=self.acted.astype(np.int32),
        )

    def rewards_within(self, bounds: Any) -> np.ndarray:
        return self.reward if bounds is None else self.reward.clip(*bounds)

    def returns(self, rows: np.ndarray, gamma: float, reward_bounds: Any) -> np.ndarray:
        """Returns the discounted sum of the logged rewards from each of `rows` onwards.

        A truncated episode is extended with the log's average reward and termination rate. The
        critic is compared with these returns, so they must not bootstrap from it.
        """
        reward, steps = self.rewards_within(reward_bounds), self.acted.sum()
        surviving = gamma * (1 - self.terminated.sum() / steps)
        beyond = reward.sum(dtype=float, where=self.acted) / steps / max(1 - surviving, 1e-6)
        total, weight = np.zeros(len(rows)), np.ones(len(rows))
        for _ in range(_FARTHEST):
            acted = self.acted[rows]
            if (weight * acted).max() < _NEGLIGIBLE:
                break
            total += weight * acted * reward[rows]
            weight *= np.where(acted, gamma * ~self.terminated[rows], 1)
            rows = rows + acted
        return total + weight * beyond

    def possible_values(self, gamma: float, reward_bounds: Any) -> tuple[float, float]:
        """Returns bounds on the discounted return of any sequence of the logged rewards."""
        reward = self.rewards_within(reward_bounds)[self.acted]
        horizon = 1 / (1 - gamma) if gamma < 1 else math.inf
        low, high = float(reward.min()), float(reward.max())
        return low * horizon if low < 0 else 0.0, high * horizon if high > 0 else 0.0

    def snapshot(self) -> dict[str, Any]:
        return self._asdict() | {"view": tuple(self.view[:2])}

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> Self:
        return cls(**snapshot)._replace(view=View(*snapshot["view"]))
