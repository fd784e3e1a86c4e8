"""Detects that a task's rewards haven't yet said anything about its states.

Until the first success, a sparse task pays nothing, or a constant cost, or a cost of effort. A
learner can then only learn to do nothing, although its return rises.
"""

from typing import Any

import numpy as np

from tenon.learners.health import Health
from tenon.replay.trajectory import Trajectory
from tenon.spaces.actions import ActionSpace, Choice

_MOST_TERMS = 64
_ROUNDING = 1e-8
"""The share of the rewards' sum of squares that rounding may leave unexplained."""
_HUGE = 1e30
_STEPS_TO_WARN = 2**14
FIRST_STEPS = 2048
"""The steps in which a policy still plays nearly at random."""
_OFTEN = 16


class Feedback:
    """Counts steps, and notes when the rewards first depended on more than the action's cost."""

    def __init__(self, actions: ActionSpace) -> None:
        self._actions = actions
        self.begin_a_new_task()

    def begin_a_new_task(self) -> None:
        self.steps = 0
        self.came_at: int | None = None
        self._best = -_HUGE
        self._easy_wins = 0
        """How often the first steps paid exactly the best reward so far."""
        self._products: Any = 0.0
        """The sums of products between the terms of effort and the reward, which comes last."""

    @property
    def pays_only_costs(self) -> bool:
        """Whether the rewards so far are costs, which the policy can avoid by doing less."""
        return self.came_at is None or self._best == 0

    @property
    def may_pay_a_decoy(self) -> bool:
        """Whether the best reward so far is a prize that random play wins often."""
        return self._best > 0 and self._easy_wins >= _OFTEN

    @property
    def rewards_differ(self) -> bool:
        """Whether the rewards before any feedback have not all been the same."""
        mean = self._products[0, -1] / self._products[0, 0]
        return bool(mean < self._best - 1e-6 * abs(self._best))

    def add(self, rollout: Trajectory) -> None:
        if (best := float(rollout.reward.max(initial=-_HUGE, where=rollout.valid))) > self._best:
            self._best, self._easy_wins = best, 0
        if self.steps < FIRST_STEPS:
            self._easy_wins += int((rollout.reward == self._best).sum(where=rollout.valid))
        if self.came_at is None and self._tells_something(rollout):
            self.came_at, self._products = self.steps, 0.0
        self.steps += int(rollout.valid.sum())

    def warn_if_absent(self, health: Health) -> None:
        if self.came_at is None and self.steps >= _STEPS_TO_WARN:
            health.warn_once(
                "no feedback",
                f"In {self.steps:,} steps, no reward has depended on anything but the action's own "
                "cost, so the policy can only learn to do nothing. If the task pays for a goal, "
                "none was reached. To search for it, where that is safe, set curiosity=True and "
                "train for longer in one call.",
            )

    def snapshot(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "came_at": self.came_at,
            "best": self._best,
            "easy_wins": self._easy_wins,
            "products": self._products,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.steps, self.came_at = snapshot["steps"], snapshot["came_at"]
        self._best, self._products = snapshot["best"], snapshot["products"]
        self._easy_wins = snapshot["easy_wins"]

    def _tells_something(self, rollout: Trajectory) -> bool:
        valid = rollout.valid
        reward, ends = rollout.reward[valid].astype(float), rollout.terminated[valid]
        # Where a single step ends the episode, the action's cost is the whole task.
        if (reward > 0).any() or reward[ends & rollout.start[valid]].any():
            return True
        columns = np.column_stack([self._effort(rollout.action[valid]), reward])
        self._products = products = self._products + columns.T @ columns
        if not (total := products[-1, -1]):
            return False
        # Scaling the terms alike keeps the fit exact, whatever the actions' units.
        sizes = np.sqrt(np.maximum(np.diag(products)[:-1], 1e-300))
        gram, moments = products[:-1, :-1] / np.outer(sizes, sizes), products[:-1, -1] / sizes
        weights = np.linalg.lstsq(gram, moments, rcond=1e-12)[0]
        # Ending an episode saves any cost that doing nothing would also have.
        is_a_race = ends.any() and reward.max() < 0.1 * reward.min()
        return bool(is_a_race or total - weights @ moments > _ROUNDING * total)

    def _effort(self, rows: np.ndarray) -> np.ndarray:
        """Returns the terms that a cost of effort is a weighted sum of."""
        size = np.abs(self._actions.continuous(rows))
        terms, first = [size, size**2], 0
        if size.shape[1] > _MOST_TERMS // 2:
            terms = [x.sum(1, keepdims=True) for x in terms]
        for part in self._actions.parts if self._actions.mask_size <= _MOST_TERMS else ():
            own = rows[:, first : (first := first + part.count), None]
            if isinstance(part, Choice):
                terms.append((own == np.arange(1, part.options)).reshape(len(rows), -1))
        return np.column_stack([np.ones(len(rows)), *terms])
