"""Transfers a trained policy to another algorithm, whose head may be of a different kind.

All layers but the last are copied. The new head's inputs are an affine function of the old head's,
so the last layer can be rewritten to make the same choices in every state.
"""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from tenon.distributions.greedy import VALUE_PER_NAT, Element, GreedyHead
from tenon.distributions.heads import (
    ChoiceHead,
    ContinuousHead,
    Head,
    OrdinalHead,
    OwnHead,
    ProductHead,
    SwitchHead,
)
from tenon.nn.layers import on_device
from tenon.nn.own_networks import UserModule
from tenon.normalization.observations import ByTable
from tenon.policy.new_inputs import carried_inputs, refilled
from tenon.policy.new_outputs import Layer, carried_outputs
from tenon.policy.policy import Actor, Policy
from tenon.runtime.arrays import named
from tenon.spaces.interface import Interface
from tenon.spaces.matching import moved_columns

# A cloned policy can be almost deterministic, and without this floor it would not explore.
_LEAST_LOG_SPREAD = -2.0
_USUAL_LOG_SPREAD = -1.0


def transferred(source: Policy, target: Policy) -> Policy | None:
    """Returns `target` changed to act like `source`, or None if their networks differ too much."""
    old, new = source.actor, target.actor
    # Turning on `weight_norm` would rescale the weights, and so change what they compute.
    if _build(source) != _build(target) or new.torso.weight_norm > old.torso.weight_norm:
        return None
    layer = np.vstack([old.torso.output.weight, old.torso.output.bias])
    converted = _converted(old.head, layer, new.head)
    if converted is None:
        return None
    head, layer = converted
    actor = eqx.tree_at(
        lambda actor: (actor.torso.output.weight, actor.torso.output.bias, actor.head),
        Actor(
            refilled(new.encoder, old.encoder),
            refilled(new.torso, old.torso),
            old.head,
            rest=new.rest,
        ),
        (on_device(layer[:-1]), on_device(layer[-1]), head),
    )
    observations = refilled(target.observations, source.observations).frozen()
    return replace(target, observations=observations, actor=actor)


def respaced(source: Policy, old: Interface, blank: Policy, new: Interface, family: Any) -> Policy:
    """Returns `source` adapted to the spaces of `blank`, keeping its own kind of network."""
    moves = moved_columns(old, new)
    observations, trunk, torso = carried_inputs(source, old, blank, new, moves)
    actions = old.actions, new.actions, moves
    head, layer = carried_outputs(torso, source.actor.head, *actions, blank.actor.head, family)
    weights = on_device(layer[:-1]), on_device(layer[-1])
    torso = eqx.tree_at(lambda x: (x.output.weight, x.output.bias), torso, weights)
    return replace(blank, observations=observations, actor=Actor(trunk, torso, head))


def _build(policy: Policy) -> Any:
    torso = policy.actor.torso
    below = policy.observations, policy.actor.encoder, torso.hidden
    return _form(below), torso.activation, torso.layer_norm


def _form(tree: Any) -> Any:
    stages, structure = jax.tree.flatten(tree, lambda node: isinstance(node, UserModule | ByTable))
    names = [stage.name for stage in stages if isinstance(stage, UserModule)]
    return structure, names, {name: leaf.shape for name, leaf in named(tree).items()}


def _converted(old: Head, layer: Layer, new: Head) -> tuple[Head, Layer] | None:
    if isinstance(old, GreedyHead):
        return _greedy_again(old, layer, new) if isinstance(new, GreedyHead) else None
    assert isinstance(old, ProductHead)
    ends = np.cumsum([part.size for part in old.parts])
    parts = list(zip(old.parts, np.split(layer, ends[:-1], axis=1), strict=True))
    if isinstance(new, GreedyHead):
        is_linear = not any(
            isinstance(x, OwnHead) or getattr(x, "rescalings", 0) for x in old.parts
        )
        return (new, _as_values(parts, new)) if is_linear else None
    assert isinstance(new, ProductHead)
    if old.describe() != new.describe():
        return None
    pairs = [_part(*part, wanted) for part, wanted in zip(parts, new.parts, strict=True)]
    heads, layers = zip(*pairs, strict=True)
    return eqx.tree_at(lambda head: head.parts, new, heads), np.hstack(layers)


def _greedy_again(old: GreedyHead, layer: Layer, new: GreedyHead) -> tuple[Head, Layer] | None:
    """Converts between greedy heads. Old costs are subtracted from values, and new costs are 0."""
    forms = (
        (x.branches.elements, x.branches.is_joint, x.dueling, x.value_head) for x in (old, new)
    )
    if len(set(forms)) > 1:
        return None
    values, costs = np.split(layer.reshape(len(layer), -1, old.width), [old.value_head.size], -1)
    if old.multipliers is not None:
        if old.value_head.size > 1:
            return None
        values = values - costs @ np.asarray(old.multipliers)[:, None]
    return new, np.pad(values, [(0, 0), (0, 0), (0, new.limits)]).reshape(len(layer), -1)


def _part(old: Head, layer: Layer, new: Head) -> tuple[Head, Layer]:
    if not (isinstance(old, ContinuousHead) and isinstance(new, ContinuousHead)):
        return new, layer
    if old.log_spread is None and new.log_spread is None:
        return new, layer
    location = layer[:, : old.count * (1 + len(old.rescalings))]
    spread = np.full(old.count, _USUAL_LOG_SPREAD) if old.log_spread is None else old.log_spread
    spread = np.maximum(spread, _LEAST_LOG_SPREAD)
    if new.log_spread is not None:
        return eqx.tree_at(lambda head: head.log_spread, new, on_device(spread)), location
    constant = np.zeros((len(layer), old.count))
    constant[-1] = ContinuousHead.output_for(spread)
    return new, np.hstack([location, constant])


def _as_values(parts: list[tuple[Head, Layer]], head: GreedyHead) -> Layer:
    """Returns a layer of Q-values that rank each element's options as the old head does."""
    scores: list[Layer] = []
    for old, layer in parts:
        if isinstance(old, SwitchHead):
            scores += [np.stack([np.zeros_like(logit), logit], axis=1) for logit in layer.T]
        elif isinstance(old, ChoiceHead):
            scores += np.split(layer, len(old.mask_starts), axis=1)
        else:
            assert isinstance(old, ContinuousHead)
            for location in layer.T[: old.count]:
                element = head.branches.elements[len(scores)]
                if isinstance(old, OrdinalHead):
                    element = Element(element.options, -1, 2 / (element.options - 1))
                scores.append(_bin_scores(location, element, old.family))
    if head.branches.is_joint:
        pairs = zip(scores, head.branches.digits, strict=True)
        scores = [np.sum([score[:, digits] for score, digits in pairs], axis=0)]
    values = VALUE_PER_NAT * np.hstack([*scores, np.zeros((len(scores[0]), int(head.dueling)))])
    return np.kron(values, np.pad(head.value_head.upward, (0, head.limits)))


def _bin_scores(location: np.ndarray, element: Element, family: str) -> Layer:
    """Returns a layer of bin scores whose maximum is the bin that contains the location.

    Each bin outscores the one below it by how far the location is past the edge between them.
    """
    edges = element.first + element.step * (np.arange(1, element.options) - 0.5)
    gains = np.tile(location[:, None], len(edges))
    gains[-1] -= edges if family == "gaussian" else np.arctanh(edges)
    return np.hstack([np.zeros((len(location), 1)), gains.cumsum(axis=1)])
