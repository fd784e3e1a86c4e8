"""Trains an ensemble by gradient descent, until its held-out error stops falling."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.dynamics.ensemble import MEMBERS, Ensemble
from tenon.dynamics.linear import Regression
from tenon.dynamics.rows import FOLDS
from tenon.nn.optimizer import Adam
from tenon.runtime.programs import program

WIDTH = 48
_UPDATES_IN_A_ROUND = 50
_PATIENCE = 6
"""The rounds without a gain after which the rate is halved."""
_HALVINGS, _LEAST_GAIN = 3, 0.003
_LINEAR_PACE, _LONGEST_GRADIENT = 0.1, 2.0
_ROBUST_FROM = 4.0
"""The size of an error, in standard deviations, beyond which it counts linearly."""

Misses = Callable[[Ensemble, Any], tuple[Array, Array]]
"""Returns an ensemble's errors on a batch, as `[step, member, row, output]`, and which count."""


class Units(NamedTuple):
    """The coordinates in which the weights are trained.

    Lagged readings are nearly collinear, so that a step in raw coordinates would undo the least
    squares fit. The linear part is trained on whitened features, in units of its own error.
    """

    mean: np.ndarray
    """A typical input."""
    whitened: np.ndarray
    standardized: np.ndarray
    error: np.ndarray
    """The size of the linear model's error in each output."""

    @classmethod
    def of(cls, regression: Regression, features: np.ndarray) -> Self:
        """`features` is the matrix that turns an input into the regression's features."""
        mean, covariance = regression.moments()
        spread = np.sqrt(np.maximum(np.diag(covariance), 1e-4))
        sizes, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
        scaled = features / spread
        whitened = scaled @ axes / np.sqrt(np.maximum(sizes, 0) + 1e-4)
        # Whitening fully would show the network the sensors' noise as loudly as their signal.
        gentle = (np.maximum(sizes, 0) + 0.1) ** -0.25
        standardized = scaled @ (axes * gentle) @ axes.T
        error = np.maximum(regression.errors(np.ones(regression.features, bool)), 1e-4)
        typical = np.linalg.lstsq(features.T, mean, rcond=None)[0]
        return cls(*(x.astype(np.float32) for x in (typical, whitened, standardized, error)))

    def moved(self, start: Ensemble, steps: Ensemble) -> Ensemble:
        error = self.error[None, None]
        linear = self.whitened[None] @ steps.linear * error * _LINEAR_PACE
        first = self.standardized[None] @ steps.first
        mean = self.mean[None, None]
        changes = steps._replace(
            linear=linear,
            linear_bias=steps.linear_bias * error * _LINEAR_PACE - mean @ linear,
            first=first,
            first_bias=steps.first_bias - mean @ first,
            last=steps.last * error,
        )
        return jax.tree.map(lambda x, change: x + change, start, changes)

    def steps(self, rng: np.random.Generator | None = None) -> Ensemble:
        """Returns no change or, given a generator, the random weights of new networks."""
        size, outputs = self.whitened.shape[1], len(self.error)
        shapes = (
            (size, outputs),
            (1, outputs),
            (size, WIDTH),
            (1, WIDTH),
            (WIDTH, WIDTH),
            (1, WIDTH),
        )
        steps = Ensemble(
            *(np.zeros((MEMBERS, *x), np.float32) for x in (*shapes, (WIDTH, outputs)))
        )
        if rng is not None:
            for weights in (steps.first, steps.second):
                weights += rng.normal(0, 0.5 * weights.shape[1] ** -0.5, weights.shape)
        return steps


def linear_ensemble(
    regression: Regression, features: np.ndarray, units: Units, rng: np.random.Generator
) -> Ensemble:
    """Returns members that are least squares fits, each without its own fold, with new networks."""
    everything = np.ones(regression.features, bool)
    fits = np.array([regression.weights(everything, n % FOLDS) for n in range(MEMBERS)])
    linear, bias = np.float32(features @ fits[:, :-1]), np.float32(fits[:, -1:])
    blank = units.steps()._replace(
        linear=linear, linear_bias=bias, first=np.zeros((*linear.shape[:2], WIDTH), np.float32)
    )
    return units.moved(blank, units.steps(rng))


def descended(
    start: Ensemble,
    units: Units,
    misses: Partial,
    batches: Callable[[int], Any],
    held_out: Any,
    most_updates: int,
    rate: float,
) -> Ensemble:
    """Returns each member as it was when its held-out error was least.

    `batches` draws that many batches. Each step and output is weighted by its own held-out error,
    so a near prediction counts as much as a far one, and a quiet reading as much as a lively one.
    """
    steps = best = units.steps()
    moments, rounds = Adam(None).init(steps), max(most_updates // _UPDATES_IN_A_ROUND, 1)
    squares = np.asarray(_squares(misses, units, start, steps, held_out))
    # An output that is exact at first, such as a replayed one, would only dilute the others.
    varies = np.ptp(squares, axis=(0, 1)) > 0
    if not varies.any():
        return start
    least = np.log(squares)[..., varies].mean((0, 2))
    scale, halvings, waited, mark = np.median(squares, axis=1), 0, 0, np.inf
    for done in range(rounds):
        now = np.float32(rate * min(0.5**halvings, 1.5 * (1 - done / rounds)))
        drawn = batches(_UPDATES_IN_A_ROUND)
        steps, moments = _round(misses, units, start, steps, moments, drawn, scale, now)
        squares = np.asarray(_squares(misses, units, start, steps, held_out))
        errors = np.nan_to_num(np.log(squares)[..., varies].mean((0, 2)), nan=np.inf)
        is_better = (errors < least)[:, None, None]
        best = jax.tree.map(partial(np.where, is_better), steps, best)
        least, scale = np.minimum(least, errors), np.fmin(np.median(squares, axis=1), 2 * scale)
        waited, mark = (
            (0, least.mean()) if least.mean() < mark - _LEAST_GAIN else (waited + 1, mark)
        )
        if waited == _PATIENCE:
            halvings, waited = halvings + 1, 0
        if halvings > _HALVINGS:
            break
    return units.moved(start, best)


@program
def _squares(misses: Misses, units: Units, start: Ensemble, steps: Ensemble, batch: Any) -> Array:
    """Returns the mean square errors, as `[step, member, output]`."""
    errors, counts = misses(units.moved(start, steps), batch)
    total = jnp.where(counts[..., None], errors**2, 0).sum(2)
    return total / jnp.maximum(counts.sum(2), 1)[..., None] + 1e-4 * units.error.min() ** 2


@program
def _round(
    misses: Misses,
    units: Units,
    start: Ensemble,
    steps: Ensemble,
    moments: Any,
    batches: Any,
    scale: Array,
    rate: Array,
) -> tuple[Ensemble, Any]:
    def loss(steps: Ensemble, batch: Any) -> Array:
        errors, counts = misses(units.moved(start, steps), batch)
        relative = errors**2 / scale[:, None, None] / _ROBUST_FROM**2
        return (counts[..., None] * _ROBUST_FROM**2 * (jnp.sqrt(1 + relative) - 1)).mean() * MEMBERS

    def update(carry: Any, batch: Any) -> tuple[Any, None]:
        steps, moments = carry
        gradient = jax.tree.map(jnp.nan_to_num, jax.grad(loss)(steps, batch))
        # One member's wild simulation must not set the length of the others' steps.
        length = jnp.sqrt(sum((x**2).sum((1, 2), keepdims=True) for x in gradient))
        gradient = jax.tree.map(lambda x: x / jnp.maximum(length / _LONGEST_GRADIENT, 1), gradient)
        return Adam(rate).descend(steps, gradient, moments), None

    return jax.lax.scan(update, (steps, moments), batches)[0]
