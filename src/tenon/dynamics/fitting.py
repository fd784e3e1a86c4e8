"""Fits the ensemble that predicts the readings: by least squares, then on its simulation error."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.datasets.held_out import evenly
from tenon.dynamics.columns import Columns
from tenon.dynamics.descent import WIDTH, Units, descended, linear_ensemble
from tenon.dynamics.ensemble import MEMBERS, Ensemble, Predictor, pushed
from tenon.dynamics.feedback import Feedback
from tenon.dynamics.rows import FOLDS, Rows
from tenon.dynamics.structure import Structure

_HORIZON, _MOST_UPDATES = 48, 3000
_WORK = 2e11
"""The most multiplications in the forward passes of a stage, which bounds its time."""
_SATURATED = 0.005
"""A reading that is at its extreme in this share of the rows is taken to saturate there."""
_FAR = 2.0


class Fit(NamedTuple):
    predictor: Predictor
    linear: Predictor
    """The least squares model that it began as, to judge it by."""
    feedback: Feedback


def fit_to(
    rows: Rows,
    columns: Columns,
    structure: Structure,
    rng: np.random.Generator,
    start: Ensemble | None = None,
) -> Fit:
    inputs, features = structure.coding(rows.values), structure.lags.matrix
    regression = structure.regression(rows, inputs)
    units, bounds = Units.of(regression, features), _bounds(inputs, columns, structure)
    linear = Predictor(linear_ensemble(regression, features, units, rng), *bounds)
    starts, logged = np.flatnonzero(rows.is_followed), jnp.asarray(inputs)
    horizon = int(min(_HORIZON, np.median(rows.last - rows.first)))
    far = windows(rows, structure.history, horizon, held_out(rows, starts, 512))
    feedback = Feedback.of(rows, columns, structure)
    # A poor fit of the controller may make the simulated loop worse than an open one.
    feedback = min(
        (feedback, feedback.without_response()), key=lambda x: _distance(linear, x, logged, far)
    )

    def trained(ensemble: Ensemble, steps: int, size: int, most: int, rate: float) -> Ensemble:
        batch = partial(windows, rows, structure.history, steps)
        cost = MEMBERS * size * steps * WIDTH * (len(features) + WIDTH)
        return descended(
            ensemble,
            units,
            Partial(_misses, bounds, feedback, logged),
            lambda count: batch(drawn(rows, starts, count, size, rng)),
            far if steps > 1 else batch(held_out(rows, starts, 8192)),
            min(most, int(_WORK / cost)),
            rate,
        )

    # One step ahead is cheap to train on, and gives a good start. On a short log it soon overfits.
    first = min(_MOST_UPDATES, len(starts) // 5)
    ensemble = start or trained(linear.ensemble, steps=1, size=256, most=first, rate=3e-3)
    ensemble = trained(ensemble, steps=horizon, size=16, most=_MOST_UPDATES, rate=1e-3)
    return Fit(linear._replace(ensemble=ensemble), linear, feedback)


def drawn(
    rows: Rows, among: np.ndarray, count: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws rows as `[batch, member, row]`, for each member from outside its own fold."""
    pools = [among[rows.fold[among] != fold] for fold in range(FOLDS)]
    return np.stack([rng.choice(pools[n % FOLDS], (count, size)) for n in range(MEMBERS)], 1)


def held_out(rows: Rows, among: np.ndarray, most: int) -> np.ndarray:
    """Returns `[member, row]`: rows that are spread evenly over each member's own fold."""
    pools = [among[rows.fold[among] == fold] for fold in range(FOLDS)]
    pools = [own if len(own) else among for own in pools]
    size = min(most, max(map(len, pools)))
    return np.stack([np.resize(evenly(pools[n % FOLDS], size), size) for n in range(MEMBERS)])


def windows(rows: Rows, history: int, steps: int, starts: np.ndarray) -> tuple[Any, Any, Any]:
    """Returns the rows before and after each start, and which of the later ones count.

    Those are the ones that were observed, and that are held out just if the start is.
    """
    flat = starts.ravel()
    later = rows.window(flat, np.arange(1, steps + 1))
    own = np.broadcast_to(np.arange(starts.shape[-2])[:, None] % FOLDS, starts.shape).reshape(-1, 1)
    is_alike = (rows.fold[later] == own) == (rows.fold[flat, None] == own)
    counts = np.logical_and.accumulate(rows.is_followed[rows.window(flat, np.arange(steps))], 1)
    parts = rows.past(flat, history).astype(np.int32), later.astype(np.int32), counts & is_alike
    return tuple(x.reshape(*starts.shape, -1) for x in parts)  # type: ignore[return-value]


def _misses(bounds: Any, feedback: Feedback, inputs: Array, ensemble: Ensemble, batch: Any) -> Any:
    """Simulates the closed loop, and returns each input's errors.

    The actions' errors count too, since a controller hides a wrong gain from the readings.
    """
    (past, later, counts), predictor = batch, Predictor(ensemble, *bounds)

    def step(carry: tuple[Array, Array], logged: Array) -> tuple[Any, Array]:
        history, gaps = carry
        newest, gaps = feedback(logged, predictor.predicted(history), gaps)
        return (pushed(history, newest), gaps), newest - logged

    shape = past.shape[:2]
    first = inputs[past].reshape(*shape, -1), feedback.no_gaps(len(predictor.low), *shape)
    errors = jax.lax.scan(step, first, inputs[jnp.moveaxis(later, -1, 0)])[1]
    return errors, jnp.moveaxis(counts, -1, 0)


@jax.jit
def _distance(predictor: Predictor, feedback: Feedback, inputs: Array, batch: Any) -> Array:
    errors, counts = _misses(predictor[1:], feedback, inputs, predictor.ensemble, batch)
    return jnp.log(
        (counts[..., None] * abs(errors[..., : len(predictor.low)])).mean((0, 1, 2))
    ).sum()


def _bounds(inputs: np.ndarray, columns: Columns, structure: Structure) -> list[np.ndarray]:
    """Bounds each output where the log shows that it saturates, and else far outside the log."""
    coding = structure.outputs
    values = inputs[:, : coding.size]
    ends, bounds = (values.min(0), values.max(0)), []
    for end, declared, side in zip(ends, (columns.low, columns.high), (-1, 1), strict=True):
        is_a_stop = (values == end).mean(0) > _SATURATED
        own = np.where(is_a_stop, end, end + side * _FAR * (ends[1] - ends[0]))
        limit = np.where(
            coding.is_option, own, (declared[coding.column] - coding.centre) / coding.spread
        )
        nearer = side * np.minimum(side * own, np.maximum(side * limit, side * end))
        bounds.append(nearer.astype(np.float32))
    return bounds
