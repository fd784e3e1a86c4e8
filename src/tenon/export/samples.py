"""Generates sample inputs for an exported policy, without its environment."""

from typing import Any

import numpy as np

from tenon.export.controller import BASELINE, MASK, NOISE, Controller
from tenon.normalization.observations import Standardized
from tenon.spaces import tree
from tenon.spaces.actions import ActionSpace, Choice
from tenon.spaces.leaves import Leaf


def sampled(controller: Controller, rows: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns a random batch of every input except the state."""
    interface, names = controller.interface, controller.inputs
    scalers = zip(
        interface.observations.leaves, controller.policy.observations.leaves, strict=False
    )
    inputs = {names[x]: _likely(x, scaler, rows, rng) for x, scaler in scalers if x in names}
    if (record := interface.experience.record) is not None:
        # Readings that are drawn apart are seldom familiar, so half the rows lie near the centre.
        first = 0
        for leaf in interface.readings.leaves.values():
            centre = record.centre[first : (first := first + leaf.size)].reshape(leaf.shape)
            if leaf.space.dtype.kind == "f":  # type: ignore[union-attr]
                inputs[names[leaf]][::2] = centre + 0.01 * (inputs[names[leaf]][::2] - centre)
    legal = _legal(interface.actions, rows, rng)
    if interface.capacity is not None:
        _make_room(controller, inputs, legal)
    if controller.baseline_size and interface.signals:
        own = interface.signals.actuators
        inputs[BASELINE] = rng.uniform(own.low, own.high, (rows, own.size)).astype(np.float32)
    if controller.noise_size:
        inputs[NOISE] = rng.random((rows, controller.noise_size), np.float32)
    if controller.takes_a_mask:
        inputs[MASK] = legal
    if leaves := controller.mask_leaves:
        (entries, bars), ends = controller.wiring, np.cumsum([leaf.size for leaf in leaves])
        flat = np.tile(controller.largest_entries, (rows, 1))
        row, option = np.nonzero(~legal & (bars >= 0))
        flat[row, entries[option]] = bars[option]
        for leaf, part in zip(leaves, np.split(flat, ends[:-1], axis=1), strict=True):
            inputs[names[leaf]] = part.reshape(rows, *leaf.shape).astype(leaf.space.dtype)
    return inputs


def _make_room(controller: Controller, inputs: dict[str, np.ndarray], legal: np.ndarray) -> None:
    """Changes capacities and masks in place, so that the budget allows an action in every row."""
    interface: Any = controller.interface
    loads = interface.actions.loads
    for column in loads.choices:
        lightest = (loads.options[column] - 1) * (loads.slopes[column] < 0)
        legal[:, loads.mask_starts[column] + lightest] = True
    if interface.capacity.leaf is not None:
        name = controller.inputs[interface.observations.leaves[interface.capacity.leaf]]
        most = loads.base + loads.reaches.sum() if loads.exact else np.inf
        least = loads.least(None) if inputs[name].dtype.kind == "f" else np.ceil(loads.least(None))
        inputs[name] = np.clip(inputs[name], least, most).astype(inputs[name].dtype)


def _likely(leaf: Leaf, scaler: Any, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Returns random values like those seen in training, as far as the policy's statistics tell."""
    low, high = (bound.astype(float) for bound in tree.bounds(leaf.space))
    shape, dtype = (rows, *leaf.shape), np.dtype(leaf.space.dtype)
    if isinstance(scaler, Standardized) and (moments := scaler.moments).count[0]:
        # A stack has statistics for each frame.
        newest = (0, -1) if moments.mean.ndim > len(shape) else 0
        mean, variance = np.asarray(moments.mean)[newest], np.asarray(moments.variance)[newest]
        values = rng.normal(mean, 1.5 * np.sqrt(np.abs(variance)), shape)
        if (origin := scaler.origin_in(np)) is not None:
            values += origin
    else:
        is_bounded = tree.is_limit(low) & tree.is_limit(high)
        values = rng.uniform(np.where(is_bounded, low, -3), np.where(is_bounded, high, 3), shape)
    return np.clip(values if dtype.kind == "f" else values.round(), low, high).astype(dtype)


def _legal(actions: ActionSpace, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Returns random flat masks that leave each element at least one legal option."""
    legal = np.zeros((rows, actions.mask_size), bool)
    for part in (part for part in actions.parts if isinstance(part, Choice)):
        draws = rng.random((rows, *part.mask_columns.shape))
        legal[:, part.mask_columns] = (draws > 0.5) | (draws == draws.max(-1, keepdims=True))
    return legal
