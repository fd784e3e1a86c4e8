"""Networks in which no weight depends on the number or the order of an observation's items.

An `ItemEncoder` gives each item features, in the light of the others. They travel as the first
columns of a trunk's features, and an `ItemTorso` turns them into each item's own outputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn.layers import MLP, Dense
from tenon.nn.pooling import attended, for_each
from tenon.spaces.items import NO_ITEM

WIDTH = 64
_FEW = 4


class ItemRows(eqx.Module):
    """Reads a leaf that has a row for each item. A stack's frames become further features."""

    frames: int = eqx.field(static=True)
    options: int = eqx.field(static=True)
    """The number of options if the leaf holds categories, and otherwise 0."""
    size: int = eqx.field(static=True)

    def rows(self, batch: Array) -> tuple[Array, None]:
        batch = jax.nn.one_hot(batch, self.options) if self.options else batch
        batch = batch.swapaxes(1, 2) if self.frames > 1 else batch
        return batch.reshape(*batch.shape[:2], self.size).astype(jnp.float32), None


def _normalized(x: Array) -> Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 0.01)


def _pooled(x: Array, present: Array) -> Array:
    """Returns the mean and the maximum over the items that are present, or zeros if none is."""
    count = present.sum(1, keepdims=True)
    mean = (x * present[..., None]).sum(1) / jnp.maximum(count, 1)
    highest = jnp.where(present[..., None] > 0, x, -1e30).max(1)
    return jnp.hstack([mean, jnp.where(count > 0, highest, 0)])


class _Block(eqx.Module):
    """A transformer layer (Vaswani et al., 2017), which begins close to the identity."""

    attention: Dense
    inner: Dense
    outer: Dense

    def __init__(self, rng: np.random.Generator) -> None:
        self.attention = Dense(WIDTH, 3 * WIDTH, rng, gain=1.0)
        self.inner, self.outer = Dense(WIDTH, WIDTH, rng), Dense(WIDTH, WIDTH, rng, gain=0.5)

    def __call__(self, x: Array, present: Array) -> Array:
        x += attended(for_each(self.attention, _normalized(x)), present)
        return x + for_each(self.outer, jax.nn.relu(for_each(self.inner, _normalized(x))))


class ItemEncoder(eqx.Module):
    leaves: tuple[Any, ...]
    """For each leaf of items, a module whose `rows` gives their inputs, and any presence flags."""
    own: Dense
    context: Dense | None
    second: Dense
    blocks: tuple[_Block, ...]
    count: int = eqx.field(static=True)
    varies: bool = eqx.field(static=True)

    def __init__(
        self,
        leaves: Sequence[Any],
        count: int,
        context_size: int,
        layers: int,
        rng: np.random.Generator,
    ) -> None:
        self.leaves, self.count = tuple(leaves), count
        self.varies = not all(isinstance(leaf, ItemRows) for leaf in leaves)
        inputs = sum(leaf.size for leaf in leaves)

        def first(size: int, bias: Any) -> Dense:
            # Each unit's input should have a spread near 1, however few numbers there are.
            return Dense(size, WIDTH, rng, np.sqrt(max(WIDTH / size, 1)), bias)

        self.own = first(inputs, rng.standard_normal(WIDTH) / 2)
        self.context = first(context_size, 0.0) if context_size else None
        self.second = Dense(WIDTH, WIDTH, rng)
        self.blocks = tuple(_Block(rng) for _ in range(layers))

    @property
    def size(self) -> int:
        """The number of features for all items, each of which has a presence flag."""
        return self.count * (1 + WIDTH)

    @property
    def summary_size(self) -> int:
        return 2 * WIDTH + self.varies

    @property
    def products(self) -> int:
        return self.count * sum(x.size for x in jax.tree.leaves(self))

    def __call__(self, batches: Sequence[Any], context: Any) -> tuple[Array, Array]:
        """Returns the items' features, and a summary of all. `context` is the rest that is seen."""
        inputs, flags = zip(
            *(x.rows(y) for x, y in zip(self.leaves, batches, strict=True)), strict=True
        )
        x = for_each(self.own, jnp.concatenate(inputs, axis=-1))
        x += self.context(context)[:, None] if self.context else 0
        x = for_each(self.second, jax.nn.relu(x))
        present = next((each for each in flags if each is not None), jnp.ones(x.shape[:2], bool))
        for block in self.blocks:
            x = block(x, present)
        x, present = _normalized(x), present.astype(jnp.float32)
        features = jnp.concatenate([present[..., None], x * present[..., None]], axis=-1)
        # Unlike the count itself, this stays near what training saw when there are more items.
        count = [_FEW / (_FEW + present.sum(1, keepdims=True))] * self.varies
        return features.reshape(len(x), -1), jnp.hstack([_pooled(x, present), *count])


class Wiring(NamedTuple):
    """Says which item each input and output of an `ItemTorso` belongs to."""

    items: int
    outputs: tuple[int, ...]
    last_inputs: tuple[int, ...] = ()
    """The items of the last inputs, such as the action that a critic takes."""
    first: int = 0
    """The column at which the items' features begin."""

    def places(self, owners: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the positions in `owners` of each item's entries, and of the others."""
        own = np.array(owners, int)
        each = [np.flatnonzero(own == item) for item in range(self.items)]
        return np.array(each), np.flatnonzero(own == NO_ITEM)


class ItemTorso(eqx.Module):
    """An MLP that is applied to each item, and another for the outputs that belong to none."""

    each: MLP | None
    context: Dense | None
    """Gives each item what isn't its own, at a fraction of the cost of repeating those inputs."""
    whole: MLP | None
    wiring: Wiring = eqx.field(static=True)

    def __init__(
        self, inputs: int, wiring: Wiring, mlp: Callable[..., MLP], rng: np.random.Generator
    ) -> None:
        self.wiring = wiring
        (own_inputs, _), (own, shared) = map(wiring.places, (wiring.last_inputs, wiring.outputs))
        inputs -= wiring.items * (1 + WIDTH) + own_inputs.size
        # The items' own inputs reach the other outputs through their pooled hidden units.
        pooled = WIDTH * bool(own_inputs.size and shared.size)
        is_needed = own.size or pooled
        self.each = mlp(WIDTH + own_inputs.shape[1], own.shape[1]) if is_needed else None
        self.context = Dense(inputs, WIDTH, rng, gain=0.5) if is_needed else None
        if self.each and pooled:
            inputs += 2 * len(self.each.output.weight)
        self.whole = mlp(inputs, shared.size) if shared.size else None

    @property
    def mlps(self) -> list[MLP]:
        return [x for x in (self.each, self.whole) if x is not None]

    @property
    def products(self) -> int:
        each, whole = (x.products if x else 0 for x in (self.each, self.whole))
        return self.wiring.items * each + whole

    def __call__(self, x: Array) -> Array:
        return self.output(self.features(x))

    def features(self, x: Array) -> tuple[Any, Any]:
        """Returns the last hidden layers of the two MLPs."""
        count, _, last_inputs, first = self.wiring
        ends = first, first + count * (1 + WIDTH), x.shape[1] - len(last_inputs)
        before, items, after, last = jnp.split(x, ends, axis=1)
        own, others = self.wiring.places(last_inputs)
        rest, hidden = jnp.hstack([before, after, last[:, others]]), None
        if self.each and self.context:
            items = items.reshape(len(x), count, -1)
            rows = jnp.concatenate([items[..., 1:] + self.context(rest)[:, None], last[:, own]], -1)
            present = items[..., 0]
            hidden = for_each(self.each.features, rows) * present[..., None]
            rest = jnp.hstack([rest, _pooled(hidden, present)]) if own.size else rest
        return hidden, self.whole and self.whole.features(rest)

    def output(self, features: tuple[Any, Any]) -> Array:
        own, shared = self.wiring.places(self.wiring.outputs)
        outputs = [self.whole.output(features[1])] if self.whole else []
        if self.each and own.size:
            outputs.append(for_each(self.each.output, features[0]).reshape(len(features[0]), -1))
        order = np.argsort(np.concatenate([shared, own.ravel()]))
        joined = jnp.hstack(outputs)
        return joined if (np.diff(order) == 1).all() else joined[:, order]


Torso = MLP | ItemTorso


def mlps_in(torso: Torso) -> list[MLP]:
    return torso.mlps if isinstance(torso, ItemTorso) else [torso]
