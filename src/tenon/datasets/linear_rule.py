"""A linear control rule with a rate limit, which is how most industrial controllers work."""

from typing import Any, NamedTuple, Self

import numpy as np

from tenon.datasets.regression import median_line, typical_size

# The previous action counts as observed if a linear fit finds it to within this share of a typical
# change of action.
_OBSERVED = 0.05


class LinearRule(NamedTuple):
    """A rate-limited linear rule that gives actions in [-1, 1].

    The last axis of each array runs over the action's elements.
    """

    weight: Any
    bias: Any
    last_weight: Any
    last_bias: Any
    """With `last_weight`, predicts the previous action. Both are 0 if that isn't observed."""
    largest_move: Any
    """The largest change from the previous action, or from zero if that isn't observed."""

    @classmethod
    def blank(cls, features: int, elements: int) -> Self:
        line = np.zeros((features, elements)), np.zeros(elements)
        return cls(*line, *line, np.ones(elements))

    @classmethod
    def fitted(cls, features: np.ndarray, actions: np.ndarray, last_actions: np.ndarray) -> Self:
        elements = [
            _fitted(features, *pair) for pair in zip(actions.T, last_actions.T, strict=True)
        ]
        return cls(*(np.stack(arrays, axis=-1) for arrays in zip(*elements, strict=True)))

    def __call__(self, features: Any) -> Any:
        """Returns the actions for a batch of features, given as a NumPy or a JAX array."""
        last, limit = features @ self.last_weight + self.last_bias[None], self.largest_move[None]
        move = features @ self.weight + self.bias[None] - last
        return (last + move.clip(-limit, limit)).clip(-1, 1)


def _fitted(features: np.ndarray, action: np.ndarray, last: np.ndarray) -> LinearRule:
    weight, bias = median_line(features, last)
    move, limit = action - (features @ weight + bias), 1.0
    if typical_size(features @ weight + bias - last) < _OBSERVED * typical_size(action - last):
        limit = np.abs(move).max()
    else:
        weight, bias, move = 0 * weight, 0.0, action
    # Fit on unclipped rows, since the rule may have asked for any amount beyond a limit.
    inside = (np.abs(action) < 1 - 1e-6) & (np.abs(move) < 0.99 * limit)
    rows = inside if inside.sum() > features.shape[1] else slice(None)
    return LinearRule(*median_line(features[rows], action[rows]), weight, bias, limit)
