"""How much a log's actions vary, once the observation is known.

What another action would have earned can be learnt only if the controller sometimes took one.
"""

import numpy as np

from tenon.data.held_out import evenly, held_out_rows
from tenon.data.log import Log

LITTLE = 0.05
"""A share below which a controller counts as never having varied."""

_MOST_ROWS, _FEWEST_ROWS, _MOST_FEATURES = 20_000, 200, 256
_DEPTH, _SMALLEST_LEAF = 12, 2


def unexplained_shares(log: Log) -> np.ndarray | None:
    """For each column of the action, from 0, if the observation decides it, to 1.

    It is a simple model's mean error on rows that it wasn't fitted to, over a constant's. None if
    there are too few rows, or too many features for such a model.
    """
    rows = evenly(np.flatnonzero(log.acted), _MOST_ROWS)
    if len(rows) < _FEWEST_ROWS or sum(x[0].size for x in log.view.observation) > _MOST_FEATURES:
        return None

    def seen(rows: np.ndarray) -> np.ndarray:
        return np.hstack([x[rows].reshape(len(rows), -1) for x in log.view.observation], dtype="d")

    # The step before stands for a controller's own state, such as an integral term.
    before = rows - (has_one := log.acted[rows - 1])
    earlier = np.hstack([seen(before), log.action[before]])
    shares = [_shares(seen(rows), log.action[rows])]
    if has_one.sum() >= _FEWEST_ROWS:
        features = np.hstack([seen(rows), earlier])[has_one]
        # Only by a line, and squared: an action that is held for long is still one that varied.
        shares.append(_linear_shares(features, log.action[rows][has_one]))
    return np.min(shares, axis=0)


def never_varied(share: float) -> str:
    return (
        f"The logged actions hardly vary once the observation is known: {share:.1%} of their "
        "spread is left. Such a log can't show what another action would have earned, so expect "
        "no better than its controller. Log a while with some variation in the actions."
    )


def _linear(features: np.ndarray, target: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    scaled = (features - features.mean(0)) / np.maximum(features.std(0), 1e-12)
    inputs = np.hstack([scaled, np.ones((len(scaled), 1))])
    return inputs @ np.linalg.lstsq(inputs[fitted], target[fitted], rcond=1e-9)[0]


def _linear_shares(features: np.ndarray, actions: np.ndarray) -> np.ndarray:
    judged = held_out_rows(len(actions), 0.3)
    error = (_linear(features, actions, ~judged) - actions)[judged]
    return np.sqrt((error**2).mean(0)) / np.maximum(actions.std(0), 1e-9)


def _shares(features: np.ndarray, actions: np.ndarray) -> np.ndarray:
    judged, shares = held_out_rows(len(actions), 0.3), []
    for target, line in zip(actions.T, _linear(features, actions, ~judged).T, strict=True):
        # With the line as a feature, the tree also finds a line's threshold or saturation.
        guesses = [line, _tree(np.column_stack([features, line]), target, ~judged)]
        error = min(np.abs(guess - target)[judged].mean() for guess in guesses)
        shares.append(error / max(np.abs(target - target.mean()).mean(), 1e-9))
    return np.minimum(shares, 1) * (np.ptp(actions, axis=0) > 0)


def _tree(features: np.ndarray, target: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """A regression tree's prediction for every row."""
    predicted, nodes = np.zeros(len(target)), [(np.arange(len(target)), 0)]
    while nodes:
        rows, depth = nodes.pop()
        own = rows[fitted[rows]]
        predicted[rows] = target[own].mean()
        if depth < _DEPTH and len(own) >= 2 * _SMALLEST_LEAF and np.ptp(target[own]):
            order = features[own].argsort(0)
            values = np.take_along_axis(features[own], order, 0)
            sums = (target[own] - target[own].mean())[order].cumsum(0)[:-1]
            left = np.arange(1, len(own))[:, None]
            gains = sums**2 / (left * (len(own) - left)) * (values[1:] > values[:-1])
            place, feature = np.unravel_index(gains.argmax(), gains.shape)
            if gains[place, feature] > 0:
                low, high = values[place : place + 2, feature]
                below = features[rows, feature] < max((low + high) / 2, np.nextafter(low, high))
                nodes += [(rows[below], depth + 1), (rows[~below], depth + 1)]
    return predicted
