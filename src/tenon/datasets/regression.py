"""Two small regression models, used to find out what a logged controller's actions depend on."""

import numpy as np

_ROUNDS = 15
# The share of errors to ignore, since interlocks and limits make exceptions to any rule.
_EXCEPTIONS = 0.005
_DEPTH, _SMALLEST_LEAF = 12, 2


def typical_size(errors: np.ndarray) -> float:
    """Returns the root mean square of the errors, without the few largest."""
    kept = np.sort(errors**2)[: len(errors) - int(_EXCEPTIONS * len(errors))]
    return float(np.sqrt(kept.mean()))


def median_line(features: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the weights and the bias of the line with the least absolute error.

    Unlike least squares, it finds a linear rule exactly although a few rows break it.
    """
    middle, spread = features.mean(0), features.std(0)
    spread[spread <= 1e-7 * np.abs(middle)] = np.inf
    inputs = np.column_stack([(features - middle) / spread, np.ones(len(features))])
    trust, floor = np.ones(len(target)), max(1e-5 * target.std(), 1e-12)
    for _ in range(_ROUNDS):
        weighted = inputs.T * trust
        solution = np.linalg.lstsq(weighted @ inputs, weighted @ target, rcond=1e-10)[0]
        trust = 1 / np.maximum(np.abs(inputs @ solution - target), floor)
    weights = solution[:-1] / spread
    return weights, float(solution[-1] - middle @ weights)


def tree(features: np.ndarray, target: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Returns a regression tree's prediction for every row. It learns from the `fitted` ones."""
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
