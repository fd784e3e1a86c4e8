"""Connects items to a head's outputs, and carries a policy to another number of items."""

from dataclasses import replace

import numpy as np

from tenon.distributions.greedy import GreedyHead
from tenon.distributions.heads import ChoiceHead, Head, OwnHead, ProductHead
from tenon.nn.items import mlps_in
from tenon.normalization.observations import ByBounds, ObservationNormalizer
from tenon.policy.new_inputs import refilled
from tenon.policy.policy import Policy
from tenon.runtime.arrays import named
from tenon.spaces.interface import Interface
from tenon.spaces.items import NO_ITEM, Items, picks


def items_of_outputs(head: Head, items: Items) -> tuple[int, ...]:
    """Returns the item that each of the network's outputs belongs to."""
    parts = list(map(np.array, items.of_parts))
    if isinstance(head, GreedyHead):
        rows = zip((row for part in parts for row in part), head.branches.elements, strict=True)
        options = [np.resize(row, element.options) for row, element in rows]
        every = np.concatenate([*options, np.full(int(head.dueling), NO_ITEM)])
        return tuple(np.repeat(every, head.width).tolist())
    assert isinstance(head, ProductHead)

    def of_a_part(own: Head, part: np.ndarray) -> np.ndarray:
        if picks(part):
            return part[0]
        spread = np.repeat if isinstance(own, ChoiceHead | OwnHead) else np.tile
        return spread(part[:, 0], own.size // len(part))

    return tuple(np.concatenate(list(map(of_a_part, head.parts, parts))).tolist())


def carried_over(source: Policy, old: Interface, blank: Policy, new: Interface) -> Policy | None:
    """Returns `blank` with the weights of `source`, or None unless only their items differ."""
    if _form(source, old) != _form(blank, new):
        return None
    pairs = zip(blank.observations.leaves, source.observations.leaves, strict=True)
    scalers = tuple(x if isinstance(x, ByBounds) else refilled(x, y) for x, y in pairs)
    observations = ObservationNormalizer(scalers).frozen()
    return replace(blank, observations=observations, actor=refilled(blank.actor, source.actor))


def _form(policy: Policy, interface: Interface) -> object:
    """Returns all that must be the same for weights to keep their meaning."""
    actor, actions = policy.actor, interface.actions
    scalers = [x for x in policy.observations.leaves if not isinstance(x, ByBounds)]
    bounds = [
        () if interface.items and picks(interface.items.of_parts[n]) else (set(x.low), set(x.high))
        for n, x in enumerate(actions.parts)
    ]
    return (
        {name: x.shape for name, x in named((scalers, actor)).items()},
        [(x.activation, x.layer_norm, x.weight_norm) for x in mlps_in(actor.torso)],
        [leaf.name for leaf in (*interface.leaves, *actions.leaves)],
        (type(actor.head), actor.head.describe(), bounds),
    )
