"""An encoder for each kind of leaf whose size varies.

Padding affects no feature, and the weights don't depend on the amount of padding.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn.encoders import Encoder, LeafEncoder
from tenon.nn.layers import Dense
from tenon.spaces.varying import Padded

_ABSENT = -1e30
"""The attention score of padding. Unlike -inf, it leaves an empty set's weights finite."""

_WIDTH = 32
_POOLED = 2 * _WIDTH + 1
_HEADS = 4
_PERIODS = 2.0 ** np.arange(1, 7)
_BUCKET_BITS = 8
_USUAL_ROWS = 32


def _features(encoder: Encoder, table: Padded) -> tuple[Array, Array]:
    """Returns features `[set, row, feature]` and flags `[set, row]` for the rows that are present.

    Each frame of a stack is a separate set.
    """
    axes, rows = table.present.ndim, table.present.shape[-1]
    flat = jax.tree.map(lambda x: x.reshape(table.present.size, *x.shape[axes:]), table.values)
    return encoder(flat).reshape(-1, rows, encoder.size), table.present.reshape(-1, rows)


def for_each(layer: Callable[[Array], Array], x: Array) -> Array:
    """Applies a layer to every row of every set."""
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def _pooled(x: Array, present: Array, batch: int) -> Array:
    """Returns the mean and maximum of non-negative features over the rows, and log(1 + rows)."""
    x, count = jnp.where(present[..., None], x, 0), present.sum(1, keepdims=True)
    pools = x.sum(1) / jnp.maximum(count, 1), x.max(1), jnp.log1p(count)
    return jnp.concatenate(pools, axis=-1).reshape(batch, -1)


class _Pooling(LeafEncoder):
    @property
    def products(self) -> int:
        return _USUAL_ROWS * sum(weights.size for weights in jax.tree.leaves(self))


class SetEncoder(_Pooling):
    """An encoder that applies one network to every element, then pools (Zaheer et al., 2017)."""

    element: Encoder
    first: Dense
    attention: Dense | None
    second: Dense
    ordered: bool = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self, element: Encoder, frames: int, attends: bool, ordered: bool, rng: np.random.Generator
    ) -> None:
        self.element, self.ordered, self.size = element, ordered, frames * _POOLED
        inputs = element.size + 4 * len(_PERIODS) * ordered
        self.first = Dense(inputs, _WIDTH, rng, math.sqrt(max(2, _WIDTH / inputs)), bias=0.01)
        self.attention = Dense(_WIDTH, 3 * _WIDTH, rng) if attends else None
        self.second = Dense(_WIDTH * (1 + attends), _WIDTH, rng, bias=0.01)

    def __call__(self, tables: tuple[Padded]) -> Array:
        x, present = _features(self.element, tables[0])
        if self.ordered:
            x = jnp.concatenate([x, _places(present)], axis=-1)
        x = jax.nn.relu(for_each(self.first, x))
        if self.attention is not None:
            x = jnp.concatenate([x, attended(for_each(self.attention, x), present)], axis=-1)
        return _pooled(jax.nn.relu(for_each(self.second, x)), present, len(tables[0].present))

    def __str__(self) -> str:
        manner = "pooled" if self.attention is None else "attended and pooled"
        return f"{manner} {'with their places' if self.ordered else 'in no order'}"


def _places(present: Array) -> Array:
    """Returns sinusoidal encodings of each element's distance from the first and the last."""
    from_first = jnp.broadcast_to(jnp.arange(present.shape[1])[None], present.shape)
    distances = jnp.stack([from_first, present.sum(1, keepdims=True) - 1 - from_first], axis=-1)
    angles = distances[..., None] * (math.pi / _PERIODS)[None, None, None]
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*present.shape, -1)


def attended(projected: Array, present: Array) -> Array:
    """Applies self-attention (Vaswani et al., 2017), in which no element attends to padding."""
    query, key, value = (x.reshape(*present.shape, _HEADS, -1) for x in jnp.split(projected, 3, -1))
    scores = jnp.einsum("sqhf,skhf->shqk", query, key) / math.sqrt(query.shape[-1])
    weights = jax.nn.softmax(jnp.where(present[:, None, None], scores, _ABSENT))
    return jnp.einsum("shqk,skhf->sqhf", weights, value).reshape(*present.shape, -1)


class _Round(eqx.Module):
    """One round of message passing. Edges send both ways, with separate weights for each way."""

    sender: Dense
    edge: Dense | None
    update: Dense

    def __init__(self, edge_features: int, rng: np.random.Generator) -> None:
        self.sender = Dense(_WIDTH, _WIDTH, rng)
        self.edge = Dense(edge_features, _WIDTH, rng) if edge_features else None
        self.update = Dense(2 * _WIDTH, _WIDTH, rng, gain=1.0)

    def __call__(
        self, nodes: Array, edges: Any, ends: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Returns the nodes' new features, and the messages.

        Each direction uses half of a node's features. `ends`, `[edge, direction]`, holds the
        senders.
        """
        halves = self.sender(nodes).reshape(2 * len(nodes), -1)
        messages = halves[2 * ends + np.arange(2)[None]]
        if self.edge is not None:
            messages += self.edge(edges).reshape(messages.shape)
        messages = jax.nn.relu(messages) * weights[..., None]
        heard = jnp.zeros_like(halves).at[2 * ends[:, ::-1] + np.arange(2)[None]].add(messages)
        heard = heard.reshape(nodes.shape)
        # Messages are also added directly, or the update could drown out the signal of a few edges.
        nodes += heard + 0.25 * jax.nn.relu(self.update(jnp.hstack([nodes, heard])))
        # Without this limit on the features' size, growth in the weights would compound over
        # rounds.
        return nodes * jax.lax.rsqrt(1 + 4 * jnp.square(nodes).mean(-1, keepdims=True)), messages


class GraphEncoder(_Pooling):
    """An encoder that passes messages (Gilmer et al., 2017), then pools the nodes and the edges."""

    node: Encoder
    edge: Encoder | None
    first: Dense
    rounds: tuple[_Round, ...]
    size: int = eqx.field(static=True)

    def __init__(
        self,
        node: Encoder,
        edge: Encoder | None,
        frames: int,
        rounds: int,
        rng: np.random.Generator,
    ) -> None:
        self.node, self.edge, self.size = node, edge, frames * 2 * _POOLED
        self.first = Dense(node.size, _WIDTH, rng, math.sqrt(max(2, _WIDTH / node.size)), bias=0.01)
        self.rounds = tuple(_Round(edge.size if edge else 0, rng) for _ in range(rounds))

    def __call__(self, tables: tuple[Padded, ...]) -> Array:
        (nodes, present, messages), linked = self.passed(tables), tables[1].present
        of_edges = _pooled(messages, linked.reshape(len(nodes), -1), len(linked))
        return jnp.hstack([_pooled(nodes, present, len(linked)), of_edges])

    def passed(self, tables: tuple[Padded, ...]) -> tuple[Array, Array, Array]:
        """Returns each graph's nodes after the rounds, which are present, and the last messages."""
        x, present = _features(self.node, tables[0])
        graphs, rows = present.shape
        # The batch's graphs are treated as one graph, with no edges between them.
        (links,), linked = tables[1]
        ends = (links.reshape(graphs, -1, 2) + rows * np.arange(graphs)[:, None, None]).reshape(
            -1, 2
        )
        real = jnp.broadcast_to(linked.reshape(-1, 1), ends.shape).astype(jnp.float32)
        # Dividing by the root of a node's message count keeps the sum moderate, yet reveals the
        # count.
        receivers = 2 * ends[:, ::-1] + np.arange(2)[None]
        counts = jnp.zeros(2 * present.size).at[receivers].add(real)
        weights = real * jax.lax.rsqrt(jnp.maximum(counts[receivers], 1))
        edges = self.edge and _features(self.edge, tables[2])[0].reshape(len(ends), -1)
        nodes = jax.nn.relu(self.first(x.reshape(present.size, -1)))
        for one_round in self.rounds:
            nodes, messages = one_round(nodes, edges, ends, weights)
        return nodes.reshape(graphs, rows, -1), present, messages.reshape(graphs, -1, _WIDTH)

    def __str__(self) -> str:
        return f"{len(self.rounds)} rounds of messages, then pooled"


class Members(eqx.Module):
    """Reads a Sequence's elements, or a Graph's nodes, as items. They are a stack's newest."""

    encoder: Encoder | GraphEncoder
    frames: int = eqx.field(static=True)
    ordered: bool = eqx.field(static=True)

    @property
    def size(self) -> int:
        own = (
            self.encoder.node.size + _WIDTH
            if isinstance(self.encoder, GraphEncoder)
            else self.encoder.size
        )
        return self.frames * own + 4 * len(_PERIODS) * self.ordered

    def rows(self, tables: tuple[Padded, ...]) -> tuple[Array, Array]:
        if isinstance(self.encoder, GraphEncoder):
            own, present = _features(self.encoder.node, tables[0])
            x = jnp.concatenate([own, self.encoder.passed(tables)[0]], axis=-1)
        else:
            x, present = _features(self.encoder, tables[0])
        x = (x * present[..., None]).reshape(-1, self.frames, *x.shape[1:]).swapaxes(1, 2)
        x, present = x.reshape(*x.shape[:2], -1), present[self.frames - 1 :: self.frames]
        return jnp.concatenate([x, _places(present)], -1) if self.ordered else x, present


class AlternativesEncoder(LeafEncoder):
    """An encoder for a OneOf. Each alternative gets a flag and features, all zero unless chosen."""

    members: tuple[Encoder, ...]
    size: int = eqx.field(static=True)

    def __init__(self, members: list[Encoder], frames: int) -> None:
        self.members, self.size = tuple(members), frames * sum(1 + x.size for x in members)

    def __call__(self, tables: tuple[Padded, ...]) -> Array:
        columns = []
        for member, table in zip(self.members, tables, strict=True):
            x, present = _features(member, table)
            columns += [present, jnp.where(present, x[:, 0], 0)]
        return jnp.concatenate(columns, axis=-1).reshape(len(tables[0].present), -1)

    def __str__(self) -> str:
        return "each encoded as it would be alone"


class TextEncoder(LeafEncoder):
    """An encoder of text as hashed counts of byte trigrams (after Bojanowski et al., 2017).

    A second count is weighted by position, which tells "key before door" from "door before key".
    """

    layer: Dense
    size: int = eqx.field(static=True)

    def __init__(self, frames: int, rng: np.random.Generator) -> None:
        self.layer = Dense(2 * 2**_BUCKET_BITS, _WIDTH, rng, gain=4.0, bias=0.01)
        self.size = frames * _WIDTH

    @property
    def products(self) -> int:
        return self.layer.weight.size

    def __call__(self, batch: Array) -> Array:
        codes = jnp.pad(batch.reshape(-1, batch.shape[-1]).astype(jnp.uint32), [(0, 0), (2, 2)])
        trigrams = codes[:, :-2] << 16 | codes[:, 1:-1] << 8 | codes[:, 2:]
        mixed = trigrams * np.uint32(0x9E3779B1)
        buckets = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B) >> 32 - _BUCKET_BITS
        count = jnp.maximum((trigrams > 0).sum(1, keepdims=True), 1)
        share = (trigrams > 0) * jax.lax.rsqrt(count.astype(jnp.float32))
        place = 2 * jnp.arange(trigrams.shape[1])[None] / count - 1
        bags = jnp.zeros((len(codes), 2**_BUCKET_BITS, 2))
        bags = bags.at[np.arange(len(codes))[:, None], buckets].add(
            jnp.stack([share, share * place], -1)
        )
        return jax.nn.relu(self.layer(bags.reshape(len(codes), -1))).reshape(len(batch), -1)

    def __str__(self) -> str:
        return "as counts of three-byte pieces"
