"""Calls an environment's `compute_reward` or `compute_terminated` on batches of goals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tenon.errors import TenonError, brief
from tenon.spaces.goals import Goals, GoalSpace
from tenon.spaces.leaves import as_numbers

_TRIAL_ROWS = 256


class _NeedsInfoError(TenonError):
    pass


class GoalFunction:
    """Calls a user's goal function on a batch, in a single call if the function is vectorized.

    At first it also calls the function row by row and compares the results, because a function
    written for one pair of goals seldom raises when it is given a batch.
    """

    def __init__(self, name: str, function: Callable[..., Any], space: GoalSpace) -> None:
        self._name, self._function, self._space = name, function, space
        self._is_vectorized = True
        self._rows_compared = 0
        self._first: float | None = None
        self._has_varied = False

    def __call__(self, achieved: Goals, desired: Goals) -> np.ndarray:
        if not (rows := len(achieved[0])):
            return np.zeros(0)
        results = self._at_once(achieved, desired) if self._is_vectorized else None
        is_trusted = self._has_varied and self._rows_compared >= _TRIAL_ROWS
        if results is None or not is_trusted:
            singly = self._one_by_one(achieved, desired)
            self._is_vectorized = results is not None and np.allclose(results, singly, atol=1e-6)
            self._first = singly[0] if self._first is None else self._first
            self._has_varied |= bool((singly != self._first).any())
            self._rows_compared += rows
            # Prefer the batched results, so that resuming, which restarts the comparison, changes
            # no value.
            results = results if results is not None and self._is_vectorized else singly
        if not np.isfinite(results).all():
            raise TenonError(f"{self._name} returned {results[~np.isfinite(results)][0]}. Mend it.")
        return results

    def require_no_info(self) -> None:
        """Raises if the function needs `info`, by calling it on blank goals before any step.

        Other errors are ignored, since blank goals may fail where real ones wouldn't.
        """
        try:
            with np.errstate(all="ignore"):
                self._one_by_one(self._space.blank(), self._space.blank())
        except _NeedsInfoError:
            raise
        except TenonError:
            pass

    def _at_once(self, achieved: Goals, desired: Goals) -> np.ndarray | None:
        infos = np.array([{} for _ in achieved[0]])
        try:
            given = self._function(*map(self._space.batched, (achieved, desired)), infos)
        except TenonError:
            return None
        results = as_numbers(given)
        return None if results is None or results.size != len(infos) else results.ravel() * 1.0

    def _one_by_one(self, achieved: Goals, desired: Goals) -> np.ndarray:
        pairs = zip(*map(self._space.one_by_one, (achieved, desired)), strict=True)
        try:
            given = [self._function(*pair, {}) for pair in pairs]
        except TenonError as error:
            if not isinstance(error.__cause__, KeyError):
                raise
            raise _NeedsInfoError(
                f"{error}\nhindsight calls {self._name}(achieved_goal, desired_goal, info) with an "
                "empty info. Have it do without: the rest of a step's reward is kept as it was."
            ) from error.__cause__
        if (results := as_numbers(given)) is None or results.size != len(given):
            raise TenonError(f"{self._name} returned {brief(given[0])}. Return one number.")
        return results.ravel() * 1.0
