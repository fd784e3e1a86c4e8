"""A recurrent layer, which runs one step when acting and whole sequences in an update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn.layers import Dense, on_device
from tenon.replay.trajectory import View

_LONGEST_INPUT = 6.0

Cell = Callable[[Array, Array, Array], Array]
"""A function of (the projected input, the projected last output, the state) to the next state."""


def gru(given: Array, recalled: Array, state: Array) -> Array:
    """Runs one GRU step (Cho et al., 2014), applying the reset gate after the matrix product."""
    keep, reset, new = jnp.split(given, 3, axis=-1)
    keep_too, reset_too, old = jnp.split(recalled, 3, axis=-1)
    candidate = jnp.tanh(new + jax.nn.sigmoid(reset + reset_too) * old)
    return candidate + jax.nn.sigmoid(keep + keep_too) * (state - candidate)


def lstm(given: Array, recalled: Array, state: Array) -> Array:
    """Runs one LSTM step (Hochreiter and Schmidhuber, 1997). The state is `[output, cell]`."""
    keep, admit, show, new = jnp.split(given + recalled, 4, axis=-1)
    cell = jnp.split(state, 2, axis=-1)[1]
    cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(new)
    return jnp.concatenate([jax.nn.sigmoid(show) * jnp.tanh(cell), cell], axis=-1)


# The numbers give each gate's initial bias, as a multiple of the `keep` gate's bias.
_CELLS: dict[str, tuple[Cell, tuple[int, ...]]] = {
    "gru": (gru, (1, 0, 0)),
    "lstm": (lstm, (1, -1, 0, 0)),
}


def _scanned(
    cell: Cell, weight: Array, stored: Array, follows: Array, given: Array, nudges: Array
) -> tuple[Array, Array]:
    """Returns the state after each step, and the output that each step began with."""

    def step(state: Array, row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        stored, follows, given, nudge = row
        state = jnp.where(follows[:, None], state, stored)
        output = state[:, : len(weight)]
        state = cell(given, output @ weight + nudge, state)
        return state, (state, output)

    return jax.lax.scan(step, stored[0], (stored, follows, given, nudges))[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def unrolled(cell: Cell, weight: Array, given: Array, stored: Array, follows: Array) -> Array:
    """Returns the states `[time, sequence, ...]`, restarting from `stored` where not `follows`."""
    return _scanned(cell, weight, stored, follows, given, jnp.zeros_like(given))[0]


@unrolled.defjvp
def _unrolled_tangent(cell: Cell, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Differentiates `unrolled` so that the weight's gradient is one product over all steps.

    By default, JAX would add a product into a matrix of the weight's size at every step.
    """
    weight, given, stored, follows = primals
    scan = partial(_scanned, cell, weight, stored, follows)
    states, tangent_of, outputs = jax.linearize(scan, given, jnp.zeros_like(given), has_aux=True)
    return states, tangent_of(tangents[1], outputs @ tangents[0])


def shortened(features: Array) -> Array:
    """Softly limits the norm of each feature vector.

    Many growing features would saturate the gates, and drown out the memory's output beside them.
    """
    return features * jax.lax.rsqrt(1 + jnp.square(features / _LONGEST_INPUT).sum(-1)[:, None])


class Recurrent(eqx.Module):
    input: Dense
    weight: Array
    kind: str = eqx.field(static=True)
    width: int = eqx.field(static=True)
    """The length of the state."""

    def __init__(self, kind: str, inputs: int, size: int, width: int, rng: np.random.Generator):
        self.kind, self.width = kind, width
        multiples = _CELLS[kind][1]
        # Units start with time scales from one step to fifty (Tallec and Ollivier, 2018).
        bias = np.outer(multiples, np.linspace(-2, 4, size)).ravel()
        # An orthogonal layer with more outputs than inputs shrinks each value. The gain undoes
        # that.
        gain = max(np.sqrt(len(bias) / max(inputs, 1)), 1.0)
        layer = Dense(inputs, len(bias), rng, gain)
        self.input = eqx.tree_at(lambda layer: layer.bias, layer, on_device(bias))
        self.weight = on_device(np.hstack([Dense(size, size, rng, 1.0).weight for _ in multiples]))

    @property
    def size(self) -> int:
        return len(self.weight)

    def __call__(self, features: Array, view: View) -> Array:
        """Returns the state after each row. A view without a memory starts from zeros."""
        cell, given = _CELLS[self.kind][0], self.input(features)
        stored = jnp.zeros((len(given), self.width)) if view.memory is None else view.memory
        if view.layout is None:
            return cell(given, stored[:, : self.size] @ self.weight, stored)
        follows = view.layout.follows
        given, stored = (rows.reshape(*follows.shape, -1) for rows in (given, stored))
        return unrolled(cell, self.weight, given, stored, follows).reshape(-1, self.width)
