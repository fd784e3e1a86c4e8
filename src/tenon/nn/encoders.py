"""An encoder for each kind of leaf whose size is fixed. Each turns a batch into features."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn.convolution import Convolution
from tenon.nn.layers import Dense, on_device
from tenon.spaces.leaves import Choices, Image, Observation


class LeafEncoder(eqx.Module):
    size: eqx.AbstractVar[int]

    @property
    def products(self) -> int:
        """The number of multiplications per observation."""
        return 0

    @abstractmethod
    def __call__(self, batch: Any) -> Array: ...


class Flatten(LeafEncoder):
    size: int = eqx.field(static=True)

    def __call__(self, batch: Array) -> Array:
        return batch.reshape(len(batch), self.size).astype(jnp.float32)

    def __str__(self) -> str:
        return "flattened"


class OneHot(LeafEncoder):
    sizes: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, leaf: Choices) -> None:
        self.sizes = leaf.sizes
        self.size = sum(leaf.sizes)

    def __call__(self, batch: Array) -> Array:
        elements = np.repeat(np.arange(len(self.sizes)), self.sizes)
        options = np.concatenate([np.arange(size) for size in self.sizes])
        return (batch.reshape(len(batch), -1)[:, elements] == options[None]).astype(jnp.float32)

    def __str__(self) -> str:
        return "one-hot"


class Embedding(LeafEncoder):
    table: Array
    sizes: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, leaf: Choices, rng: np.random.Generator) -> None:
        rows = sum(leaf.sizes)
        # Every gradient step touches the whole table, so a table with many rows is kept narrow.
        width = int(np.clip(2**22 // rows, 4, 32))
        self.table = on_device(rng.standard_normal((rows, width), np.float32) / math.sqrt(width))
        self.sizes = leaf.sizes
        self.size = width * len(leaf.sizes)

    def __call__(self, batch: Array) -> Array:
        first_rows = np.cumsum(self.sizes) - self.sizes
        return self.table[batch.reshape(len(batch), -1) + first_rows[None]].reshape(len(batch), -1)

    def __str__(self) -> str:
        return f"embedded in {self.size} values"


class ConvolutionalEncoder(LeafEncoder):
    """A CNN that downsamples an image until it is small. At 84 by 84 it is that of Mnih et al."""

    layers: tuple[Convolution, ...]
    output: Dense
    grid_axes: tuple[int, int] = eqx.field(static=True)
    places: tuple[int, ...] = eqx.field(static=True)
    """For each layer, the number of positions at which its kernel is applied."""
    size: int = eqx.field(static=True)

    def __init__(self, leaf: Image, rng: np.random.Generator) -> None:
        height, width, channels = leaf.height, leaf.width, leaf.channels
        large = leaf.is_screen
        filters = 32 if large else 16
        layers: list[Convolution] = []
        places = []
        while len(layers) < 2 or layers[-1].stride > 1:
            if large and not layers:
                reach, stride = 2, 4
            elif max(height, width) > 12:
                reach, stride = 2, 2
            else:
                reach, stride = min(3, height, width), 1
            layers.append(Convolution(channels, filters, reach, stride, rng))
            height, width, channels = layers[-1].side(height), layers[-1].side(width), filters
            filters = 64 if large else 32
            places.append(height * width)
        self.layers, self.places = tuple(layers), tuple(places)
        self.size = 512 if large else 128
        self.output = Dense(height * width * channels, self.size, rng)
        self.grid_axes = leaf.grid_axes

    @property
    def products(self) -> int:
        kernels = [layer.dense.weight.size for layer in self.layers]
        return int(np.dot(self.places, kernels)) + self.output.weight.size

    def __call__(self, batch: Array) -> Array:
        x = _with_channels_last(batch, self.grid_axes)
        for layer in self.layers:
            x = jax.nn.relu(layer(x))
        return jax.nn.relu(self.output(x.reshape(len(x), -1)))

    def __str__(self) -> str:
        return f"{len(self.layers)} convolutions to {self.size} values"


class BoardEncoder(LeafEncoder):
    """A CNN that keeps a few features for every cell, each of which sees three cells around."""

    layers: tuple[Convolution, ...]
    grid_axes: tuple[int, int] = eqx.field(static=True)
    cells: int = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, leaf: Image, rng: np.random.Generator) -> None:
        shapes = (leaf.channels + 1, 32, 5), (32, 16, 3)
        self.layers = tuple(Convolution(*shape, 1, rng) for shape in shapes)
        self.grid_axes, self.cells = leaf.grid_axes, leaf.height * leaf.width
        self.size = (self.cells + leaf.height + leaf.width) * shapes[-1][1]

    @property
    def products(self) -> int:
        return self.cells * sum(layer.dense.weight.size for layer in self.layers)

    def __call__(self, batch: Array) -> Array:
        x = _with_channels_last(batch, self.grid_axes).astype(jnp.float32)
        # A plane of ones tells an empty cell from the padding beyond the edge.
        x = jnp.concatenate([x, jnp.ones_like(x[..., :1])], axis=-1)
        for layer in self.layers:
            margin = (layer.reach // 2,) * 2
            x = jax.nn.relu(layer(jnp.pad(x, [(0, 0), margin, margin, (0, 0)])))
        # A move often names a row or a column, and something anywhere in it then matters alike.
        return jnp.hstack([each.reshape(len(x), -1) for each in (x, x.max(1), x.max(2))])

    def __str__(self) -> str:
        return f"as a board, by {len(self.layers)} convolutions that keep every cell"


def _with_channels_last(batch: Array, grid_axes: tuple[int, int]) -> Array:
    x = jnp.moveaxis(batch, [axis + 1 for axis in grid_axes], (1, 2))
    return x.reshape(*x.shape[:3], -1)


class Encoder(eqx.Module):
    """An encoder that concatenates the features of an observation's leaves."""

    leaves: tuple[LeafEncoder | None, ...]
    """Each leaf's encoder, or None for a leaf that is left out."""

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in self.leaves if leaf is not None)

    def __call__(self, observation: Observation, *further_features: Array) -> Array:
        return jnp.concatenate([*encoded(self.leaves, observation), *further_features], -1)


def encoded(encoders: Sequence[LeafEncoder | None], observation: Observation) -> list[Array]:
    pairs = zip(encoders, observation, strict=True)
    return [encode(batch) for encode, batch in pairs if encode is not None]
