"""Carrying a policy's last layer over to another action space.

Options are matched by value. A new one is never the best at first, yet likely enough to be tried.
"""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from tenon.networks.deterministic import DeterministicHead
from tenon.networks.greedy import VALUE_PER_NAT, GreedyHead
from tenon.networks.heads import ChoiceHead, ContinuousHead, Head, ProductHead, SwitchHead
from tenon.networks.layers import MLP, on_device
from tenon.spaces.actions import ActionSpace, Choice
from tenon.spaces.matching import Column, columns_of, old_columns, unmatched

Layer = np.ndarray
"""`[input, output]`: weights, with the bias as their last row."""

# In nats: how far a new option lies below the mean of the old, and the best at most above that.
_HANDICAP, _LARGEST_LEAD = 0.5, 2.0


def carried_outputs(
    torso: MLP, head: Head, old: ActionSpace, new: ActionSpace, settings: Any
) -> tuple[Head, Layer]:
    """A head of the same kind for `new`, and its layer. `settings` are the new learner's."""
    layer = np.vstack([torso.output.weight, torso.output.bias])
    before = columns_of(old)
    pairs = [
        (None if n is None else before[n], n, x)
        for n, x in zip(old_columns(old, new), columns_of(new), strict=True)
    ]
    if isinstance(head, GreedyHead):
        grid = (
            getattr(settings, "bins", None) or 11,
            getattr(settings, "unbounded_range", None) or 3.0,
        )
        greedy = GreedyHead(new, *grid, head.dueling, head.value_head, head.limits)
        greedy = eqx.tree_at(
            lambda x: x.multipliers, greedy, head.multipliers, is_leaf=lambda x: x is None
        )
        return greedy, _values(layer, head, greedy, pairs)

    assert isinstance(head, ProductHead)
    family = getattr(settings, "distribution", None)
    family = next(
        (
            x.family
            for x in head.parts
            if getattr(x, "bounded", 0) and hasattr(x, "family") and not hasattr(x, "options")
        ),
        family,
    )
    is_by_state = any(isinstance(x, ContinuousHead) and x.log_spread is None for x in head.parts)
    product = (
        DeterministicHead(new, family)
        if isinstance(head, DeterministicHead)
        else ProductHead(new, family, is_by_state)
    )
    blocks, parts, layers = list(_blocks(head, layer)), [], []
    slopes = iter(np.sign(new.loads.slopes) if new.loads else np.zeros(new.width))
    hidden, remaining = _typical_hidden(torso), iter(pairs)
    for own, part in zip(product.parts, new.parts, strict=True):
        mine = [next(remaining) for _ in range(part.count)]
        leanings = [next(slopes) for _ in mine]
        width = own.size // part.count
        columns = [
            _new_block(own, len(layer), width, slope)
            if n is None
            else _block(*blocks[n][:2], was, own, x, width, hidden)
            for (was, n, x), slope in zip(mine, leanings, strict=True)
        ]
        # A continuous head has its locations first, and any other an element's outputs together.
        layers.append(
            np.stack(columns, 2 if isinstance(own, ContinuousHead) else 1).reshape(len(layer), -1)
        )
        if isinstance(own, ContinuousHead) and own.log_spread is not None:
            spreads = [
                first if n is None else blocks[n][2]
                for first, (_, n, _) in zip(np.asarray(own.log_spread), mine, strict=True)
            ]
            own = eqx.tree_at(lambda x: x.log_spread, own, on_device(np.array(spreads)))
        parts.append(own)
    return eqx.tree_at(lambda x: x.parts, product, tuple(parts)), np.hstack(layers)


def _blocks(head: ProductHead, layer: Layer) -> Iterator[tuple[Head, Layer, Any]]:
    """For each column of the action: its head, its own outputs, and any spread of its own."""
    ends = np.cumsum([part.size for part in head.parts])
    for part, own in zip(head.parts, np.split(layer, ends[:-1], axis=1), strict=True):
        count = len(part.mask_starts) if isinstance(part, ChoiceHead) else part.count  # type: ignore[attr-defined]
        if isinstance(part, ContinuousHead):
            spreads = [None] * count if part.log_spread is None else np.asarray(part.log_spread)
            yield from ((part, own[:, n::count], spreads[n]) for n in range(count))
        else:
            yield from ((part, x, None) for x in np.split(own, count, axis=1))


def _new_block(head: Head, inputs: int, width: int, slope: float) -> Layer:
    """A new element begins in the middle, or where it takes least of a budget."""
    block = np.zeros((inputs, width))
    if isinstance(head, ContinuousHead):
        block[-1, 0] = -slope
    elif isinstance(head, ChoiceHead):
        block[-1] = -slope * _LARGEST_LEAD * np.linspace(1, 0, width)[::-1]
    return block


def _block(
    old: Head, block: Layer, was: Any, new: Head, now: Column, width: int, hidden: np.ndarray
) -> Layer:
    if isinstance(new, ContinuousHead):
        # Another rescaling has another output, before that of the spread.
        assert isinstance(old, ContinuousHead)
        return np.insert(block, [1 + len(old.rescalings)] * (width - block.shape[1]), 0, axis=1)
    if isinstance(new, SwitchHead) or (was.low, was.high) == (now.low, now.high):
        return block
    if not isinstance(new, ChoiceHead):
        raise unmatched(
            now.leaf.name,
            was.leaf.space,
            now.leaf.space,
            "your own distribution is made for its bounds",
        )
    options = np.arange(now.low, now.high + 1).astype(int) - int(was.low)
    is_kept = (options >= 0) & (options < block.shape[1])
    if not is_kept.any():
        return np.zeros((len(block), width))
    logits = block[:, options[is_kept]] - block[:, options[is_kept]].mean(1, keepdims=True)
    if not is_kept.all():
        # A policy that is sure of itself would never try the new ones. Its choices stay the same.
        logits = logits * _LARGEST_LEAD / max(np.median((hidden @ logits).max(1)), _LARGEST_LEAD)
    carried = np.zeros((len(block), width))
    carried[-1], carried[:, is_kept] = -_HANDICAP, logits
    return carried


def _typical_hidden(torso: MLP) -> np.ndarray:
    """What the last layer is given for standardized inputs, with a 1 for its bias."""
    size = len((*torso.hidden, torso.output)[0].weight)
    inputs = np.random.default_rng(0).standard_normal((64, size), np.float32)
    return np.pad(jax.jit(MLP.features)(torso, inputs), [(0, 0), (0, 1)], constant_values=1)


def _values(layer: Layer, old: GreedyHead, new: GreedyHead, pairs: list[Any]) -> Layer:
    """Each new option's value is the mean of those of the old that agree with it."""
    outputs = layer.reshape(len(layer), -1, old.width)
    by_branch = np.split(outputs, np.cumsum(old.branches.sizes), axis=1)
    handicap = VALUE_PER_NAT * _HANDICAP * np.pad(old.value_head.upward, (0, old.limits))
    digits = [_old_digits(old, new, column, *pair) for column, pair in enumerate(pairs)]
    old_digits, new_digits, options = old.branches.digits, new.branches.digits, []
    for branch, size in enumerate(new.branches.sizes):
        columns = range(len(pairs)) if new.branches.is_joint else [branch]
        for option in range(size):
            agrees: dict[int, np.ndarray] = {}
            novelty = 0
            for column in columns:
                digit, is_new = (x[new_digits[column, option]] for x in digits[column])
                novelty += is_new
                if (place := pairs[column][1]) is not None:
                    theirs = 0 if old.branches.is_joint else place
                    same = (old_digits[place, : old.branches.sizes[theirs]] == digit) | (digit < 0)
                    agrees[theirs] = agrees.get(theirs, True) & same
            means = [by_branch[theirs][:, same].mean(1) for theirs, same in agrees.items()]
            options.append(np.mean(means, 0) if means else np.zeros_like(outputs[:, 0]))
            options[-1][-1] -= novelty * handicap
    return np.concatenate([np.stack(options, 1), by_branch[-1]], 1).reshape(len(layer), -1)


def _old_digits(
    old: GreedyHead, new: GreedyHead, column: int, was: Any, place: Any, now: Column
) -> tuple[np.ndarray, np.ndarray]:
    """For each of a column's options, the old one or -1, and whether it is new."""

    def values(head: GreedyHead, place: int, own: Column) -> np.ndarray:
        element = head.branches.elements[place]
        inner = element.first + element.step * np.arange(element.options)
        return own.part.values(np.tile(inner[:, None], own.part.count))[:, own.place]

    wanted = values(new, column, now)
    if was is None:
        return np.full(len(wanted), -1), np.arange(len(wanted)) != np.abs(wanted).argmin()
    distances = np.abs(wanted[:, None] - values(old, place, was))
    nearest = distances.argmin(1)
    if isinstance(now.part, Choice):
        return np.where(distances.min(1) == 0, nearest, -1), distances.min(1) > 0
    # Of several bins that stand for one old bin, the nearest is to be chosen.
    return nearest, distances.argmin(0)[nearest] != np.arange(len(wanted))
