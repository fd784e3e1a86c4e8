"""Dense layers and MLPs over a batch.

NumPy draws the initial weights, because JAX would compile a program for each shape at every start.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.errors import TenonError
from tenon.runtime.devices import on_the_host

MAX_LAYER_WEIGHTS = 2**28

_LAYER_NORM_FLOOR = 1e-2

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "elu": jax.nn.elu,
    "leaky_relu": jax.nn.leaky_relu,
    "silu": jax.nn.silu,
}


def on_device(values: np.ndarray) -> Array:
    return on_the_host(np.ascontiguousarray(values, np.float32).reshape(values.shape))


class Dense(eqx.Module):
    weight: Array
    bias: Array

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rng: np.random.Generator,
        gain: float | None = math.sqrt(2),
        bias: float | np.ndarray = 0.0,
    ) -> None:
        """Draws orthogonal weights. If `gain` is None, each unit's weights have norm 1."""
        if inputs * outputs > MAX_LAYER_WEIGHTS:
            raise TenonError(
                f"A layer from {inputs:,} to {outputs:,} values has more than "
                f"{MAX_LAYER_WEIGHTS:,} weights. Make hidden or the space smaller."
            )
        weight = _orthogonal(inputs, outputs, rng)
        scale = 1 / np.linalg.norm(weight, axis=0) if gain is None else gain
        self.weight = on_device(scale * weight)
        self.bias = on_device(np.full(outputs, bias))

    def __call__(self, x: Array) -> Array:
        return x @ self.weight + self.bias[None]


def _orthogonal(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return q if rows >= columns else q.T


class MLP(eqx.Module):
    hidden: tuple[Dense, ...]
    output: Dense
    activation: str = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)
    weight_norm: bool = eqx.field(static=True)
    """Whether each hidden unit's weights are kept at norm 1. This requires `layer_norm`."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str,
        rng: np.random.Generator,
        output_gain: float,
        layer_norm: bool = False,
        weight_norm: bool = False,
    ) -> None:
        widths = (inputs, *hidden)
        # A constant observation is normalized to 0, where a ReLU without a bias has no gradient.
        biases: list[Any] = [0.01 if activation == "relu" else 0.0] * len(hidden)
        if weight_norm and hidden:
            # These biases act as one more input that is always 1. Without them, layer norm would
            # keep only the input's direction, which for a single input is its sign (Lee et al.,
            # 2025).
            biases[0] = rng.standard_normal(hidden[0]) / math.sqrt(max(inputs, 1))
        gain = None if weight_norm else math.sqrt(2)
        layers = zip(itertools.pairwise(widths), biases, strict=True)
        self.hidden = tuple(Dense(*pair, rng, gain, bias) for pair, bias in layers)
        self.output = Dense(widths[-1], outputs, rng, output_gain)
        self.activation = activation
        self.layer_norm, self.weight_norm = layer_norm, weight_norm

    @property
    def products(self) -> int:
        return sum(layer.weight.size for layer in (*self.hidden, self.output))

    def projected(self) -> "MLP":
        """Returns the MLP with each hidden unit's weights back at norm 1, after a gradient step.

        A normalized layer's weights would otherwise grow. That doesn't change the layer's output,
        but it lowers the effective learning rate (Lyle et al., 2024).
        """
        if not (self.weight_norm and self.hidden):
            return self
        weights = [
            x.weight * jax.lax.rsqrt((x.weight**2).sum(0, keepdims=True)) for x in self.hidden
        ]
        return eqx.tree_at(lambda mlp: [layer.weight for layer in mlp.hidden], self, weights)

    def __call__(self, x: Array) -> Array:
        return self.output(self.features(x))

    def features(self, x: Array) -> Array:
        for layer in self.hidden:
            x = layer(x)
            if self.layer_norm:
                # The root-mean-square form (Zhang and Sennrich, 2019), which is the cheapest.
                x *= jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + _LAYER_NORM_FLOOR)
            x = _ACTIVATIONS[self.activation](x)
        return x
