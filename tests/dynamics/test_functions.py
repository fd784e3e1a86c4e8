"""A user's functions give JAX the values that they give NumPy, and have gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import tenon
from tenon.dynamics.functions import Function, Transitions
from tenon.dynamics.rows import Rows
from tenon.dynamics.spaces import columns_of
from tests.dynamics.plants import READINGS, log_of, table

WIDTH = 0.05


def made(function):
    frame = table(300).assign(mode=["Heat", "Cool", "Heat"] * 100)
    log = log_of(frame, [*READINGS, "mode"])
    columns = columns_of(log)
    sample = Transitions.sample(Rows.of(log, columns), columns)
    own = Function("reward", function, columns, sample, np.float32([WIDTH, 0, 0, 0, WIDTH]))
    own.prepare()
    return own, sample


def slope(function, level):
    row = jnp.array([5.0, 5, 1, 0, 8])
    return jax.grad(lambda x: function(Transitions(row, row.at[0].set(x))))(level).item()


def in_place(row, after):
    total = 0
    for name in ("level", "inflow"):
        total += np.clip(after[name], 1, 5) ** 2
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda row, after: -abs(after["level"] - row["Target"]),
        lambda row, after: np.where((after["level"] > 5) & ~(row["pump"] < 8), -10, row["pump"]),
        lambda row, after: np.maximum(after["level"] - 5, 0).astype(float) + np.exp(-row["inflow"]),
        lambda row, after: np.stack([row["level"], after["level"]]).sum(axis=0),
        lambda row, after: np.interp(after["level"], np.array([4.0, 6.0]), np.array([0.0, 1.0])),
        lambda row, after: (row["mode"] == "heat") * row["pump"],
        lambda row, after: jnp.square(after["level"]),
        lambda row, after: 1.0,
        in_place,
    ],
)
def test_numpy_code_is_traced(function):
    own, sample = made(function)
    np.testing.assert_allclose(jax.vmap(own)(sample), own.on_the_host(sample), 1e-5, 1e-5)


def test_other_code_is_called_back_and_has_a_gradient():
    with pytest.warns(tenon.TenonWarning, match="called in Python at every step"):
        own, sample = made(lambda row, after: expit(np.asarray(after["level"]) - 5))
    np.testing.assert_allclose(jax.jit(jax.vmap(own))(sample), expit(sample.after[:, 0] - 5), 1e-5)
    assert slope(own, 5.0) == pytest.approx(0.25, rel=1e-3)


def test_a_smooth_function_has_its_own_gradient():
    assert slope(made(lambda row, after: after["level"] ** 2)[0], 3.0) == pytest.approx(6, rel=1e-4)


def test_a_comparison_has_a_gradient_that_fades_with_distance():
    own, _ = made(lambda row, after: after["level"] > 7)
    slopes = [slope(own, 7 - x * WIDTH) for x in (0.5, 2, 8, 32)]
    far, middle, near = 1 / 64 / 32, 1 / 8 / 8, 1 / 2
    assert np.multiply(slopes, WIDTH) == pytest.approx([far + middle + near, far + middle, far, 0])


def test_a_move_of_the_action_is_counted_one_step_later():
    own, sample = made(lambda row, after: after["pump"] - row["pump"])
    np.testing.assert_allclose(own.on_the_host(sample)[1:], np.diff(sample.row[:, -1]), atol=1e-5)
