"""Linear regression on a log's lagged inputs, cross-validated over its folds."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from tenon.dynamics.rows import FOLDS, Rows

EDGES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64)
"""The lags between two edges are averaged, so that a long history needs few weights."""
MOST_ROWS = 50_000
_AT_ONCE = 4096


class Lags(NamedTuple):
    """The features of a history: each input's present value, and its past ones less that."""

    matrix: np.ndarray
    """`[lag * input, feature]`. It turns a flat history, newest first, into the features."""
    input: np.ndarray
    """The input that each feature comes from."""
    reach: np.ndarray
    """The number of rows of history that each feature needs."""

    @classmethod
    def of(cls, history: int, has_a_past: np.ndarray) -> Self:
        width, features = len(has_a_past), []
        for begin, end in pairwise(x for x in EDGES if x <= history):
            for own in np.flatnonzero(has_a_past) if begin else range(width):
                weights = np.zeros((history, width))
                weights[begin:end, own] = 1 / (end - begin)
                weights[0, own] -= bool(begin)
                features.append((weights.ravel(), own, end))
        matrix, inputs, reach = map(np.array, zip(*features, strict=True))
        return cls(matrix.T, inputs, reach)

    @property
    def history(self) -> int:
        return int(self.reach.max())

    def __call__(self, inputs: np.ndarray, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        """Returns the features of the chosen rows."""
        return inputs[rows.past(chosen, self.history)].reshape(len(chosen), -1) @ self.matrix


class Regression(NamedTuple):
    """Each fold's sums of products, from which any subset of the features is fitted at once.

    The columns are the features, a constant, and then the targets.
    """

    products: np.ndarray
    features: int

    @classmethod
    def of(
        cls, lags: Lags, inputs: np.ndarray, rows: Rows, chosen: np.ndarray, targets: np.ndarray
    ) -> Self:
        size = len(lags.input)
        products = np.zeros((FOLDS, *[size + 1 + targets.shape[1]] * 2))
        for fold in range(FOLDS):
            own = np.flatnonzero(rows.fold[chosen] == fold)
            for part in (own[x : x + _AT_ONCE] for x in range(0, len(own), _AT_ONCE)):
                table = np.c_[lags(inputs, rows, chosen[part]), np.ones(len(part)), targets[part]]
                products[fold] += table.T @ table
        return cls(products, size)

    @property
    def rows(self) -> float:
        return float(self.products[:, self.features, self.features].sum())

    def weights(self, used: np.ndarray, without: int | None = None) -> np.ndarray:
        """Returns `[feature, target]` with the constant last, fitted without one fold."""
        own = np.flatnonzero(np.append(used, True))
        products = self.products.sum(0) - (0 if without is None else self.products[without])
        gram = products[np.ix_(own, own)]
        ridge = 1e-6 * np.diag(gram) + 1e-9 * self.rows
        weights = np.zeros((self.features + 1, len(products) - self.features - 1))
        weights[own] = np.linalg.solve(gram + np.diag(ridge), products[own, self.features + 1 :])
        return weights

    def errors(self, used: np.ndarray) -> np.ndarray:
        """Returns each target's root mean square error on held-out rows."""
        squares = 0
        for fold, products in enumerate(self.products):
            weights = self.weights(used, fold)
            misses = np.vstack([weights, -np.eye(weights.shape[1])])
            squares += (misses * (products @ misses)).sum(0)
        return np.sqrt(np.maximum(squares / self.rows, 1e-12))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the features' means and covariance."""
        means = self.products.sum(0)[: self.features] / self.rows
        mean = means[:, self.features]
        return mean, means[:, : self.features] - np.outer(mean, mean)
