"""Measures how much a log's actions vary beyond what the observations explain.

A learner can estimate what other actions would earn only if the controller sometimes took them.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from tenon.datasets.held_out import evenly, held_out_rows
from tenon.datasets.regression import median_line, tree, typical_size
from tenon.replay.trajectory import View

LITTLE = 0.05
"""The unexplained share of the actions' spread below which a controller counts as never varying."""

MOST_FEATURES = 256
_MOST_ROWS, _MOST_CHANGES, _FEWEST_ROWS, _FEWEST_CHANGES = 12_000, 4000, 200, 5
_FEW_LEVELS = 3
_NOTHING = 1e-4
# A linear fit is a useful start if it leaves less than this share of the actions' spread.
_NEARLY_LINEAR = 0.2
_MUCH_LESS, _LESS = 0.25, 0.85


class Sample(NamedTuple):
    """Some of a log's steps, each with the step before it. Observations are flattened."""

    seen: np.ndarray
    action: np.ndarray
    seen_before: np.ndarray
    action_before: np.ndarray
    """The previous step's action. An episode's first step counts as its own previous step."""
    action_two_before: np.ndarray
    is_first: np.ndarray

    @classmethod
    def of(cls, view: View, action: np.ndarray, start: np.ndarray, rows: np.ndarray) -> Self | None:
        """Samples the given rows. Returns None if there are too few rows or too many features."""
        if len(rows) < _FEWEST_ROWS or sum(x[0].size for x in view.observation) > MOST_FEATURES:
            return None

        def seen(rows: np.ndarray) -> np.ndarray:
            return np.hstack([x[rows].reshape(len(rows), -1) for x in view.observation], dtype="d")

        # An action that is held for long changes in few rows, and those rows are the most
        # informative.
        most = _MOST_CHANGES // action.shape[1]
        changes = (evenly(rows[~start[rows] & (x[rows] != x[rows - 1])], most) for x in action.T)
        rows = np.unique(np.concatenate([evenly(rows, _MOST_ROWS), *changes]))
        before, action = rows - ~start[rows], np.asarray(action)
        now, *earlier = (action[x].astype(float) for x in (rows, before, before - ~start[before]))
        return cls(seen(rows), now, seen(before), earlier[0], earlier[1], start[rows])


class Variation(NamedTuple):
    """What the best simple model of the controller fails to predict, for each action element."""

    shares: np.ndarray
    """From 0, if the model predicts the action, to 1, if it does no better than a constant."""
    errors: np.ndarray
    """The size of the model's error, in units of half the range if the element is bounded."""

    @property
    def is_narrow(self) -> bool:
        return bool(self.shares.max() < LITTLE)


def variation_of(sample: Sample) -> Variation:
    """Measures how much of each action the best simple model fails to predict on held-out steps."""
    columns = (_Element(sample, column) for column in range(sample.action.shape[1]))
    shares, errors = np.transpose([each.least_share_and_its_error() for each in columns])
    return Variation(np.minimum(shares, 1), errors)


def frames_of_a_linear_rule(sample: Sample) -> int | None:
    """Returns how many observations (1 or 2) a linear rule needs to give the actions, or None.

    A PI controller needs two if its actuator is observed, or if its actions are increments. The
    actions must lie between -1 and 1.
    """
    elements = [_Element(sample, column) for column in range(sample.action.shape[1])]
    one, two = (
        np.array([x.error_of(x.line(features, -1, 1)) for x in elements])
        for features in (sample.seen, np.hstack([sample.seen, sample.seen_before]))
    )
    moves, spreads = np.array([x.move for x in elements]), sample.action.std(0)
    # A constant element counts as linear, whatever its rounding errors.
    varies = np.ptp(sample.action, axis=0) > 0
    one, two = one * varies, two * varies
    # Two observations may reveal past actions. A fit that only extrapolates them is no rule.
    bends = sample.action - 2 * sample.action_before + sample.action_two_before
    of_continuing = np.minimum(moves, [*map(typical_size, bends.T)])
    is_a_rule = (two <= np.minimum(_MUCH_LESS * of_continuing, _NEARLY_LINEAR * spreads)).all()
    if is_a_rule and ((two < _MUCH_LESS * one) & (one > LITTLE * moves)).any():
        return 2
    if not (varies.any() and (one <= _NEARLY_LINEAR * spreads).all()):
        return None
    # Action noise adds to both errors, and hides most of the gain from a second observation.
    return 2 if (two < _LESS * np.minimum(one, of_continuing))[one > LITTLE * moves].any() else 1


def has_hidden_state(sample: Sample) -> bool:
    """Returns whether the controller builds on its previous action, which isn't observed."""
    both = np.hstack([sample.seen, sample.seen_before])
    for column, action in enumerate(sample.action.T):
        element, bounds = _Element(sample, column), (action.min(), action.max())
        # A steady ramp also follows from its previous action, but it is not a controller.
        found, moves = element.with_the_step_before(), action - sample.action_before[:, column]
        if found is None or found[1] >= LITTLE * min(moves[~sample.is_first].std(), action.std()):
            continue
        if element.error_of(element.line(both, *bounds)) > _NEARLY_LINEAR * action.std():
            return True
    return False


def never_varied(share: float) -> str:
    return (
        f"The logged actions hardly vary once the observation is known: {share:.1%} of their "
        "spread is left. Such a log can't show what another action would have earned, so expect "
        "no better than its controller. Log a while with some variation in the actions."
    )


class _Element:
    """One element of the action, and the models that may explain it."""

    def __init__(self, sample: Sample, column: int) -> None:
        self._sample, self._action = sample, sample.action[:, column]
        self._change = change = self._action - sample.action_before[:, column]
        held_out = held_out_rows(len(change), 0.3)
        self._fitted, self._judged = ~held_out, held_out
        # While an action is held, the plant's response reveals it, so the observation looks like
        # its cause. Only the steps where the action changes show whether the observation decided
        # it. An on-off controller is exempt, since it always switches right at its threshold.
        changes = held_out & (change != 0)
        self._is_a_switch = len(np.unique(self._action)) <= _FEW_LEVELS
        if not self._is_a_switch:
            # A move that the actuator's rate limit cut short was not the controller's choice.
            is_cut = np.abs(change) > 0.999 * np.abs(change).max()
            changes &= ~is_cut | (is_cut.sum() > 0.1 * np.count_nonzero(change))
            self._judged = changes if changes.sum() >= _FEWEST_CHANGES else held_out
        self.move = typical_size(change[self._judged])

    def line(self, features: np.ndarray, low: float, high: float) -> np.ndarray:
        """Returns a linear fit's predictions, clipped as the actions were."""
        inside = self._fitted & (low + 1e-6 < self._action) & (self._action < high - 1e-6)
        rows = inside if inside.sum() > 2 * features.shape[1] else self._fitted
        weights, bias = median_line(features[rows], self._action[rows])
        return np.clip(features @ weights + bias, low, high)

    def error_of(self, predicted: np.ndarray) -> float:
        return typical_size((predicted - self._action)[self._judged])

    def with_the_step_before(self) -> tuple[float, float] | None:
        """Predicts the action linearly, with the previous step. Returns the relative and raw error.

        Such a fit can imitate an integral term. Returns None for on-off or unchanging actions.
        """
        sample, action = self._sample, self._action
        if self._is_a_switch or not self.move:
            return None
        history = np.hstack([sample.seen, sample.seen_before, sample.action_before])
        error = self.error_of(self.line(history, action.min(), action.max()))
        return error / min(self.move, action.std()), error

    def least_share_and_its_error(self) -> tuple[float, float]:
        best = np.inf, np.inf
        for result in self._shares_and_errors():
            if (best := min(best, result))[0] < _NOTHING:
                break
        return best

    def _shares_and_errors(self) -> Iterator[tuple[float, float]]:
        """Yields each model's share and error. The slowest model comes last."""
        sample, action = self._sample, self._action
        if not np.ptp(action):
            yield 0.0, 0.0
            return
        if found := self.with_the_step_before():
            yield found
        line = self.line(sample.seen, action.min(), action.max())
        # If the actuator's position is observed, the controller decides only the change from it.
        base = action - self._change if self._sees_the_last_action() else np.zeros(len(action))
        target = action - base
        # With the linear fit as a feature, the tree can also find a threshold on that fit.
        branched = base + tree(np.column_stack([sample.seen, line - base]), target, self._fitted)
        spread = np.abs(target - target.mean())[self._judged].mean()
        for predicted in (line, branched):
            error = float(np.abs(predicted - action)[self._judged].mean())
            yield error / max(spread, 1e-12), error

    def _sees_the_last_action(self) -> bool:
        last, rows = self._action - self._change, ~self._sample.is_first
        if self._is_a_switch or not self.move:
            return False
        misses = (typical_size((x - last)[rows]) for x in _each_fitted(self._sample.seen, last))
        return min(misses, default=np.inf) < LITTLE * self.move


def _each_fitted(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns `[feature, row]`: the target as each feature alone predicts it by least squares."""
    centred = (features - features.mean(0)).T
    slopes = centred @ target / np.maximum((centred**2).sum(1), 1e-300)
    return target.mean() + slopes[:, None] * centred
