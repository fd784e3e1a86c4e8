"""Transfers a policy's normalizers and first layers to another observation space.

New inputs get zero weights, so they have no effect at first.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from tenon.errors import TenonError
from tenon.nn.encoders import Embedding, Flatten, OneHot
from tenon.nn.layers import MLP, Dense, on_device
from tenon.normalization.observations import ByBounds, ObservationNormalizer, Scaler, Standardized
from tenon.policy.policy import Policy
from tenon.policy.trunk import Trunk
from tenon.spaces import tree
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Image, Leaf
from tenon.spaces.matching import Moves, old_places, unmatched


def refilled(blank: Any, source: Any) -> Any:
    """Returns `blank` with the arrays of `source`. It keeps its own size limits and user code."""
    return jax.tree.unflatten(jax.tree.structure(blank), jax.tree.leaves(source))


def carried_inputs(
    source: Policy, old: Interface, blank: Policy, new: Interface, moves: Moves
) -> tuple[ObservationNormalizer, Trunk, MLP]:
    """Returns a normalizer, a trunk and a torso for the new observation space.

    The first two have `blank`'s structure. The torso is `source`'s, rewired to the new features.
    """
    known = {leaf.name: index for index, leaf in enumerate(old.leaves)}
    before, trunk = source.actor.encoder, blank.actor.encoder
    scalers, encoders = list(blank.observations.leaves), list(trunk.leaves)
    elements = {}
    for index, leaf in enumerate(new.leaves):
        if (place := known.get(leaf.name)) is not None:
            was, scaler = old.leaves[place], source.observations.leaves[place]
            own = elements[leaf.name] = old_places(was.shape, leaf.shape, moves.get(leaf.name))
            scalers[index] = _scaler(scaler, was, scalers[index], leaf, own)
            encoders[index] = _encoder(before.leaves[place], was, encoders[index], leaf, own)
    trunk = eqx.tree_at(lambda x: x.leaves, trunk, tuple(encoders), is_leaf=lambda x: x is None)

    places = {feature: n for n, feature in enumerate(_features(before, old, {}))}
    rows = np.array([places.get(feature, -1) for feature in _features(trunk, new, elements)], int)
    if before.own_encoder or before.own_torso:
        seen = (x.actor_inputs.space.leaves for x in (old, new))
        forms = [[(leaf.name, leaf.shape, getattr(leaf, "sizes", 0)) for leaf in x] for x in seen]
        has_moved = any(name in moves for name, *_ in forms[1])
        if has_moved or forms[0] != forms[1] or not np.array_equal(rows, np.arange(len(places))):
            raise TenonError(
                "start_from has a network of your own, whose inputs Tenon can't match with those "
                "of another observation. Keep what the policy sees, or train a new agent."
            )
        return ObservationNormalizer(tuple(scalers)), refilled(trunk, before), source.actor.torso
    if before.memory is not None:
        memory = eqx.tree_at(
            lambda x: x.input, before.memory, _with_rows(before.memory.input, rows)
        )
        trunk = eqx.tree_at(lambda x: x.memory, trunk, memory)
        rows = np.concatenate([rows, len(places) + np.arange(memory.size)])

    def first(mlp: MLP) -> Dense:
        return mlp.hidden[0] if source.actor.torso.hidden else mlp.output

    torso = eqx.tree_at(first, source.actor.torso, _with_rows(first(source.actor.torso), rows))
    return ObservationNormalizer(tuple(scalers)), trunk, torso


def _with_rows(layer: Dense, rows: np.ndarray) -> Dense:
    weight = np.where(rows[:, None] >= 0, np.asarray(layer.weight)[rows], 0)
    return eqx.tree_at(lambda x: x.weight, layer, on_device(weight))


def _features(
    trunk: Trunk, interface: Interface, old_elements: Mapping[str, Any]
) -> Iterator[Hashable]:
    """Yields a label for each encoder output. Elements are labelled by their old position."""
    for leaf, encoder in zip(interface.leaves, trunk.leaves, strict=True):
        elements = old_elements.get(leaf.name, range(leaf.size))
        if isinstance(encoder, OneHot):
            yield from ((leaf.name, *option) for option in _options(leaf, elements))
        elif isinstance(encoder, Flatten | Embedding):
            width = encoder.size // max(leaf.size, 1)
            yield from ((leaf.name, x, n) for x in elements for n in range(width))
        elif encoder is not None:
            yield from ((leaf.name, n) for n in range(encoder.size))


def _options(leaf: Any, elements: Sequence[int]) -> Iterator[tuple[int, int]]:
    lows = np.broadcast_to(tree.bounds(leaf.space)[0], leaf.shape).ravel().tolist()
    for element, low, size in zip(elements, lows, leaf.sizes, strict=True):
        yield from ((element, low + option) for option in range(size))


def _encoder(old: Any, was: Leaf, new: Any, leaf: Leaf, elements: Any) -> Any:
    if old is None or new is None or isinstance(new, Flatten):
        return new
    if isinstance(old, Embedding | OneHot):
        widths = (getattr(x, "table", np.zeros((0, 0))).shape[1] for x in (old, new))
        if len(set(widths)) > 1:
            raise unmatched(
                leaf.name, was.space, leaf.space, "its options are now encoded otherwise"
            )
        if isinstance(old, OneHot):
            return new
        places = {option: n for n, option in enumerate(_options(was, range(was.size)))}
        rows = np.array([places.get(option, -1) for option in _options(leaf, elements)])
        table = np.where(rows[:, None] >= 0, np.asarray(old.table)[rows], 0)
        return eqx.tree_at(lambda x: x.table, new, on_device(table))
    return refilled(new, old)


def _scaler(old: Scaler, was: Leaf, new: Scaler, leaf: Leaf, places: np.ndarray) -> Scaler:
    """Returns a scaler in which old elements keep their scaling, even if their bounds changed."""
    if not isinstance(new, Standardized | ByBounds):
        return refilled(new, old).frozen()

    def taken(values: Any, otherwise: Any) -> np.ndarray:
        if isinstance(leaf, Image):
            return np.asarray(values, float)
        flat = np.broadcast_to(values, was.shape).ravel()[places].reshape(leaf.shape)
        return np.where(places.reshape(leaf.shape) >= 0, flat, otherwise).astype(float)

    # A new dtype can add or remove the offset. A removed offset is added to the centre or mean.
    origin = 0.0 if (own := old.origin_in(np)) is None else own
    lost = origin if new.origin is None else 0.0
    if new.origin is not None:
        kept = taken(origin + np.zeros(1 if was.shape else ()), np.asarray(new.origin))
        kept = np.broadcast_to(kept, np.broadcast_shapes(kept.shape, new.origin.shape))
        new = replace(new, origin=on_device(kept[tuple(map(slice, new.origin.shape))]))
    if isinstance(new, ByBounds):
        assert isinstance(old, ByBounds)
        centre, radius = taken(old.centre + lost, new.centre), taken(old.radius, new.radius)
        return replace(new, centre=on_device(centre), radius=on_device(radius))
    assert isinstance(old, Standardized)
    mean, variance = (
        on_device(np.stack([x := taken(np.asarray(pair)[0] + shift, 0), 0 * x]))
        for pair, shift in ((old.moments.mean, lost), (old.moments.variance, 0))
    )
    moments = replace(new.moments, mean=mean, variance=variance)
    if new.settled is None:
        return replace(new, moments=replace(moments, count=old.moments.count)).frozen()
    has_seen = np.asarray(old.moments.count)[0] > 0
    was_settled = has_seen if has_seen or old.settled is None else old.settled
    settled = np.broadcast_to(taken(was_settled, 0), new.settled.shape)
    return replace(new, moments=moments, settled=on_device(settled))
