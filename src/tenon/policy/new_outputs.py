"""Transfers a policy's last layer to another action space.

Options are matched by value. A new option is never the best at first, but is likely enough to be
tried.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from tenon.distributions.deterministic import DeterministicHead
from tenon.distributions.greedy import VALUE_PER_NAT, GreedyHead
from tenon.distributions.heads import ChoiceHead, ContinuousHead, Head, ProductHead
from tenon.nn.layers import MLP, on_device
from tenon.spaces.actions import ActionSpace, Choice
from tenon.spaces.matching import Column, Match, Moves, matched, unmatched

Layer = np.ndarray
"""`[input, output]`: weights, with the bias as their last row."""

# In nats: how far a new option's logit starts below the mean of the old options' logits, and the
# most by which the best old option may exceed that mean.
_HANDICAP, _LARGEST_LEAD = 0.5, 2.0


class _Outputs(NamedTuple):
    """The part of the last layer that produces one column of the action."""

    layer: Layer
    log_spread: Any = None
    """The column's log standard deviation, if that is a parameter and not a network output."""


def carried_outputs(
    torso: MLP,
    head: Head,
    old: ActionSpace,
    new: ActionSpace,
    moves: Moves,
    like: Head,
    family: Any,
) -> tuple[Head, Layer]:
    """Returns a head of the same kind for the action space `new`, and the last layer for it.

    `like` is the new learner's own head.
    """
    layer, matches = np.vstack([torso.output.weight, torso.output.bias]), matched(old, new, moves)
    if isinstance(head, GreedyHead):
        greedy = _greedy_for(new, head, like)
        return greedy, _values(layer, head, greedy, matches)
    assert isinstance(head, ProductHead)
    is_by_state = any(isinstance(x, ContinuousHead) and x.log_spread is None for x in head.parts)
    is_deterministic = isinstance(head, DeterministicHead)
    product = (
        DeterministicHead(new, family)
        if is_deterministic
        else ProductHead(new, family, is_by_state)
    )

    before, hidden = list(_by_column(head, old, layer)), _typical_hidden(torso)
    slopes = np.sign(new.loads.slopes) if new.loads else np.zeros(new.width)
    remaining, parts, layers = zip(matches, slopes, strict=True), [], []
    for own, part in zip(product.parts, new.parts, strict=True):
        shape = len(layer), own.size // part.count
        columns = [
            _new(own, shape, slope)
            if x.place is None
            else _kept(own, shape, before[x.place], x, hidden)
            for x, slope in islice(remaining, part.count)
        ]
        # A continuous head puts all its locations first. Other heads group outputs by element.
        axis = 2 if isinstance(own, ContinuousHead) else 1
        layers.append(np.stack([x.layer for x in columns], axis).reshape(len(layer), -1))
        if getattr(own, "log_spread", None) is not None:
            spreads = on_device(np.array([x.log_spread for x in columns]))
            own = eqx.tree_at(lambda x: x.log_spread, own, spreads)
        parts.append(own)
    return eqx.tree_at(lambda x: x.parts, product, tuple(parts)), np.hstack(layers)


def _by_column(head: ProductHead, actions: ActionSpace, layer: Layer) -> Iterator[_Outputs]:
    layers = np.split(layer, np.cumsum([own.size for own in head.parts])[:-1], axis=1)
    for own, part, its_layer in zip(head.parts, actions.parts, layers, strict=True):
        if not isinstance(own, ContinuousHead):
            yield from map(_Outputs, np.split(its_layer, part.count, axis=1))
            continue
        spreads = [None] * part.count if own.log_spread is None else np.asarray(own.log_spread)
        yield from (_Outputs(its_layer[:, n :: part.count], x) for n, x in enumerate(spreads))


def _new(head: Head, shape: tuple[int, int], slope: float) -> _Outputs:
    """Returns the outputs of a new element, which starts mid-range or favours a low budget use."""
    layer = np.zeros(shape)
    if isinstance(head, ContinuousHead):
        layer[-1, 0] = -slope
        return _Outputs(layer, None if head.log_spread is None else np.asarray(head.log_spread)[0])
    if isinstance(head, ChoiceHead):
        layer[-1] = -slope * _LARGEST_LEAD * np.linspace(1, 0, shape[1])[::-1]
    return _Outputs(layer)


def _kept(head: Head, shape: tuple[int, int], old: _Outputs, match: Match, hidden: Any) -> _Outputs:
    _, was, now = match
    if isinstance(head, ContinuousHead):
        # Each added rescaling needs one more output, which goes after the earlier ones.
        more = [len(head.rescalings)] * (shape[1] - old.layer.shape[1])
        return old._replace(layer=np.insert(old.layer, more, 0, axis=1))
    if (was.low, was.high) == (now.low, now.high):
        return old
    if not isinstance(head, ChoiceHead):
        why = "your own distribution is made for its bounds"
        raise unmatched(now.leaf.name, was.leaf.space, now.leaf.space, why)
    options = np.arange(now.low - was.low, now.high - was.low + 1).astype(int)
    is_kept, layer = (options >= 0) & (options < old.layer.shape[1]), np.zeros(shape)
    if is_kept.any():
        logits = old.layer[:, options[is_kept]]
        logits = logits - logits.mean(1, keepdims=True)
        if not is_kept.all():
            # A confident policy would never try new options. Shrinking its logits keeps their
            # order.
            logits *= _LARGEST_LEAD / max(np.median((hidden @ logits).max(1)), _LARGEST_LEAD)
        layer[-1], layer[:, is_kept] = -_HANDICAP, logits
    return _Outputs(layer)


def _greedy_for(actions: ActionSpace, old: GreedyHead, like: Head) -> GreedyHead:
    """Returns a greedy head for `actions`, with the bins of `like` if that has any."""
    bins, reach = getattr(like, "grid", (11, 3.0))
    head = GreedyHead(actions, bins, reach, old.dueling, old.value_head, old.limits)
    return eqx.tree_at(lambda x: x.multipliers, head, old.multipliers, is_leaf=lambda x: x is None)


def _typical_hidden(torso: MLP) -> np.ndarray:
    """Returns the last layer's inputs for random standardized features, plus a 1 for the bias."""
    size = len((*torso.hidden, torso.output)[0].weight)
    inputs = np.random.default_rng(0).standard_normal((64, size), np.float32)
    return np.pad(jax.jit(MLP.features)(torso, inputs), [(0, 0), (0, 1)], constant_values=1)


def _values(layer: Layer, old: GreedyHead, new: GreedyHead, matches: list[Match]) -> Layer:
    """Returns a layer that gives each new option the mean Q-value of the matching old options."""
    outputs = layer.reshape(len(layer), -1, old.width)
    by_branch = np.split(outputs, np.cumsum(old.branches.sizes), axis=1)
    handicap = VALUE_PER_NAT * _HANDICAP * np.pad(old.value_head.upward, (0, old.limits))
    digits = [_old_digits(old, new, column, match) for column, match in enumerate(matches)]
    old_digits, new_digits, options = old.branches.digits, new.branches.digits, []
    for branch, size in enumerate(new.branches.sizes):
        columns = range(len(matches)) if new.branches.is_joint else [branch]
        for option in range(size):
            agrees: dict[int, np.ndarray] = {}
            novelty = 0
            for column in columns:
                digit, is_new = (x[new_digits[column, option]] for x in digits[column])
                novelty += is_new
                if (place := matches[column].place) is not None:
                    theirs = 0 if old.branches.is_joint else place
                    same = (old_digits[place, : old.branches.sizes[theirs]] == digit) | (digit < 0)
                    agrees[theirs] = agrees.get(theirs, True) & same
            means = [by_branch[theirs][:, same].mean(1) for theirs, same in agrees.items()]
            options.append(np.mean(means, 0) if means else np.zeros_like(outputs[:, 0]))
            options[-1][-1] -= novelty * handicap
    return np.concatenate([np.stack(options, 1), by_branch[-1]], 1).reshape(len(layer), -1)


def _old_digits(
    old: GreedyHead, new: GreedyHead, column: int, match: Match
) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each option of a column, its old option (or -1) and whether it is new."""

    def values(head: GreedyHead, place: int, own: Column) -> np.ndarray:
        element = head.branches.elements[place]
        inner = element.first + element.step * np.arange(element.options)
        return own.part.values(np.tile(inner[:, None], own.part.count))[:, own.place]

    place, was, now = match
    wanted = values(new, column, now)
    if place is None:
        return np.full(len(wanted), -1), np.arange(len(wanted)) != np.abs(wanted).argmin()
    distances = np.abs(wanted[:, None] - values(old, place, was))
    nearest = distances.argmin(1)
    if isinstance(now.part, Choice):
        return np.where(distances.min(1) == 0, nearest, -1), distances.min(1) > 0
    # If several new bins map to one old bin, all but the nearest count as new, and so rank lower.
    return nearest, distances.argmin(0)[nearest] != np.arange(len(wanted))
