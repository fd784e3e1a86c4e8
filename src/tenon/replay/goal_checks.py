"""Checks on real steps that `compute_reward` behaves as hindsight relabelling requires."""

from contextlib import suppress

import numpy as np

from tenon.errors import TenonError
from tenon.replay.goal_functions import GoalFunction
from tenon.spaces.goals import ACHIEVED, DESIRED, Goals

_STEPS_TO_JUDGE = 100
_FAR = 1000


class GoalChecks:
    """Checks of an environment's `compute_reward`. Each check is skipped once it has passed."""

    def __init__(self, reward: GoalFunction) -> None:
        self._reward = reward
        self._seemingly_ignored, self._steps_compared = [ACHIEVED, DESIRED], 0
        self._payments: np.ndarray | None = np.zeros((0, 2))
        """Each step's computed and actual reward, or None once the agreement check has passed."""

    def require_dependence(self, achieved: Goals, desired: Goals) -> None:
        """Raises once enough steps show that the reward ignores the achieved or desired goal."""
        if not (self._seemingly_ignored and len(achieved[0])):
            return
        real, far = self._reward(achieved, desired), tuple(map(_far_from, achieved, desired))
        others = {
            ACHIEVED: [(desired, desired), (far, desired)],
            DESIRED: [(achieved, achieved), (achieved, far)],
        }
        for key in list(self._seemingly_ignored):
            # The user's function may reject a made-up goal.
            with suppress(TenonError), np.errstate(all="ignore"):
                if any((self._reward(*pair) != real).any() for pair in others[key]):
                    self._seemingly_ignored.remove(key)
        gaps = [(a != d).reshape(len(a), -1).any(1) for a, d in zip(achieved, desired, strict=True)]
        self._steps_compared += int(np.any(gaps, axis=0).sum())
        if self._seemingly_ignored and self._steps_compared >= _STEPS_TO_JUDGE:
            ignored = " or ".join(self._seemingly_ignored)
            raise TenonError(
                f"compute_reward gives the same reward whatever {ignored} it is given, so "
                "hindsight would teach nothing. It must depend on its arguments "
                f"{ACHIEVED} and {DESIRED}, and not on info, which is empty, or on the "
                "environment's own state. Mend it, or leave hindsight out."
            )

    def require_agreement(self, computed: np.ndarray, paid: np.ndarray) -> None:
        """Raises if actual rewards are a multiple of computed ones, as under a scaling wrapper.

        Any other difference counts as a cost that doesn't depend on the goal, which hindsight
        keeps.
        """
        if self._payments is None:
            return
        self._payments = np.concatenate([self._payments, np.c_[computed, paid]])
        x, y = self._payments.T
        ends = [np.isclose(x, end, rtol=1e-3, atol=1e-4) for end in (x.min(), x.max())]
        if ends[0].all():
            # A sparse reward may stay constant for long, so only a few such steps are kept.
            self._payments = self._payments[:_STEPS_TO_JUDGE] if np.allclose(y, y[0]) else None
            return
        slope, offset = np.polyfit(x, y, 1)
        if np.abs(y - slope * x - offset).max() > 1e-3 * np.ptp(y) + 1e-6 or abs(slope - 1) < 1e-2:
            self._payments = None
        elif len(x) >= _STEPS_TO_JUDGE and (len(set(x)) > 2 or min(map(sum, ends)) > 2):
            low, high = x.argmin(), x.argmax()
            raise TenonError(
                f"Steps pay {y[low]:g} where compute_reward gives {x[low]:g}, and {y[high]:g} "
                f"where it gives {x[high]:g}, so hindsight would teach another task. Have "
                "compute_reward give all of the reward that depends on the goal. If a wrapper "
                "scales rewards, leave it out, or give it a compute_reward too."
            )
        else:
            is_kept = ~ends[0] | (np.arange(len(x)) < _STEPS_TO_JUDGE)
            self._payments = self._payments[is_kept][: 100 * _STEPS_TO_JUDGE]


def _far_from(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """Returns a very distant goal, since every real step may be close enough to succeed."""
    return achieved + _FAR * (desired - achieved) if achieved.dtype.kind == "f" else desired
