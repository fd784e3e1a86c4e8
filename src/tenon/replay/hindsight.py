"""Hindsight experience replay (Andrychowicz et al., 2017), which relabels steps' goals."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.errors import TenonError
from tenon.replay.batch import Batch
from tenon.replay.buffer import ReplayBuffer
from tenon.replay.goal_checks import GoalChecks
from tenon.replay.goal_functions import GoalFunction
from tenon.replay.trajectory import Trajectory, View
from tenon.replay.transforms import Transform
from tenon.spaces.goals import ACHIEVED, DESIRED, Goals, GoalSpace
from tenon.spaces.leaves import Observation

MOST_STEPS_AHEAD = 1000


class _NewGoals(NamedTuple):
    """The replacement goals, one per `[batch, sequence]`. A single row counts as a sequence."""

    chosen: np.ndarray
    values: Goals
    """The goals, with the batch and sequence axes merged."""

    def over(self, rows: int) -> tuple[np.ndarray, Goals]:
        """Returns which of the `[batch, time, sequence]` rows are relabelled, and their goals."""
        times = rows // self.chosen.size
        owner = np.tile(np.arange(self.chosen.size).reshape(self.chosen.shape), times).ravel()
        chosen = self.chosen.ravel()[owner]
        return chosen, _rows(self.values, owner[chosen])


class Hindsight(NamedTuple):
    space: GoalSpace
    reward: GoalFunction
    terminated: GoalFunction | None
    reward_bounds: tuple[float, float] | None
    checks: GoalChecks
    origins: Sequence[Any] = ()
    """The offset that the policy has subtracted from each observation leaf."""

    @classmethod
    def of(cls, space: GoalSpace, method: Callable[[str], Any], reward_bounds: Any) -> Self:
        reward, terminated = (
            (found := method(name)) and GoalFunction(name, found, space)
            for name in ("compute_reward", "compute_terminated")
        )
        if reward is None:
            raise TenonError(
                "hindsight needs the environment's compute_reward(achieved_goal, desired_goal, "
                "info), and it has none. Add that method, or leave hindsight out."
            )
        for function in filter(None, (reward, terminated)):
            function.require_no_info()
        return cls(space, reward, terminated, reward_bounds, GoalChecks(reward))

    def transform(
        self, replay: ReplayBuffer, rows: np.ndarray, share: float, rng: np.random.Generator
    ) -> Transform:
        """Returns a transform that gives `share` of the rows a goal their episode later achieved.

        The other steps of a row's sequence, and of its n-step return, get the same goal.
        """
        chosen, later = rng.random(rows.shape) < share, rows.copy()
        later[chosen] = replay.in_the_future(rows[chosen], MOST_STEPS_AHEAD, rng)
        goals = self.space.read(ACHIEVED, replay.view(later.ravel()).observation, self.origins)
        return partial(self._relabelled, _NewGoals(chosen, goals))

    def for_statistics(self, trajectory: Trajectory, rng: np.random.Generator) -> Trajectory:
        """Relabels about half of the steps as successes, for the normalizers' statistics.

        The scales must suit relabelled steps, and the real goals and rewards may all be the same.
        """
        chosen = trajectory.valid & (rng.random(trajectory.valid.shape) < 0.5)
        goals = self.space.read(ACHIEVED, _merged(trajectory.next_view.observation), self.origins)
        step = self._relabelled(_NewGoals(chosen, goals), _as_batch(trajectory))
        return trajectory._replace(
            view=step.view, reward=step.reward, terminated=step.discount == 0
        )

    def disagreement(self, trajectory: Trajectory) -> tuple[float, float] | None:
        """Checks `compute_reward`. Returns the first (actual, computed) rewards that differ."""
        valid = trajectory.valid.ravel()
        achieved, desired = self._goals_of(_as_batch(trajectory), valid)
        paid, computed = trajectory.reward.ravel()[valid], self._reward(achieved, desired)
        if valid.any():
            self.checks.require_dependence(achieved, desired)
            self.checks.require_agreement(computed, paid)
        (differing,) = np.nonzero(~np.isclose(paid, computed, rtol=1e-3, atol=1e-4))
        return (paid[differing[0]], computed[differing[0]]) if len(differing) else None

    def _relabelled(self, new: _NewGoals, step: Batch) -> Batch:
        """Gives steps new goals, and recomputes their rewards and terminations.

        Anything that the old goal doesn't explain is kept, such as a crash's cost and termination.
        """
        chosen, goals = new.over(step.reward.size)
        achieved, old = self._goals_of(step, chosen)
        self.checks.require_dependence(achieved, old)
        reward, discount = step.reward.flatten(), step.discount.flatten()
        reward[chosen] += self._reward(achieved, goals) - self._reward(achieved, old)
        if self.terminated is not None:
            had_ended = (discount[chosen] == 0) & (self.terminated(achieved, old) == 0)
            discount[chosen] = ~had_ended & (self.terminated(achieved, goals) == 0)
        return step._replace(
            view=self._with_goals(step.view, new),
            next_view=self._with_goals(step.next_view, new),
            reward=reward.reshape(step.reward.shape),
            discount=discount.reshape(step.discount.shape),
        )

    def _goals_of(self, step: Batch, chosen: np.ndarray) -> tuple[Goals, Goals]:
        """Returns the achieved and the desired goal of each chosen step."""
        achieved, desired = (
            _rows(self.space.read(key, _merged(view.observation), self.origins), _own(view)[chosen])
            for key, view in ((ACHIEVED, step.next_view), (DESIRED, step.view))
        )
        return achieved, desired

    def _with_goals(self, view: View, new: _NewGoals) -> View:
        rows = _merged(view.observation)
        chosen, goals = new.over(len(rows[0]))
        pairs = zip(
            self.space.with_desired(rows, goals, chosen, self.origins),
            view.observation,
            strict=True,
        )
        return view._replace(observation=tuple(x.reshape(old.shape) for x, old in pairs))

    def _reward(self, achieved: Goals, desired: Goals) -> np.ndarray:
        reward = self.reward(achieved, desired)
        return reward if self.reward_bounds is None else reward.clip(*self.reward_bounds)


def _as_batch(trajectory: Trajectory) -> Batch:
    going_on = (~trajectory.terminated).astype(np.float32)
    return Batch(trajectory.view, None, trajectory.reward, going_on, trajectory.next_view)


def _merged(observation: Observation) -> Observation:
    return tuple(x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for x in observation)


def _own(view: View) -> np.ndarray:
    """Returns each step's index in the merged rows, which may also hold burn-in steps."""
    places = np.arange(len(_merged(view.observation)[0])).reshape(view.observation[0].shape[:2])
    return (places if view.layout is None else places[:, :1] + view.layout.picked).ravel()


def _rows(goals: Goals, index: np.ndarray) -> Goals:
    return tuple(x[index] for x in goals)
