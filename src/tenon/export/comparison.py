"""Holding an exported policy against `act`, in onnxruntime."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

from tenon.errors import TenonError, brief
from tenon.export.controller import MASK, NEXT_STATE, STATE, Controller
from tenon.policy.normalization import Standardized
from tenon.spaces import tree
from tenon.spaces.actions import ActionSpace, Choice
from tenon.spaces.leaves import MASK_LEAF, Leaf
from tenon.spaces.masks import MASK_KEY

EPISODES, STEPS = 8, 32
TOLERANCE = 1e-3
"""For a continuous element, on the scale on which its bounds are -1 and 1. A choice has none."""


def largest_difference(
    controller: Controller,
    model: bytes,
    act: Callable[[Any, Any], Any],
    reset: Callable[[], None],
) -> float:
    """The file plays all episodes as one batch, and `act` plays them one after another."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    rng, interface = np.random.default_rng(0), controller.interface
    whole, actions = interface.observations, interface.actions
    state = {STATE: np.zeros((EPISODES, controller.state_size), np.float32)}
    steps = []
    for _ in range(STEPS):
        given = _inputs(controller, rng) | (state if controller.state_size else {})
        results = dict(
            zip([*controller.outputs, NEXT_STATE], session.run(None, given), strict=False)
        )
        state = {STATE: results.get(NEXT_STATE, state[STATE])}
        steps.append((given, results))

    largest = 0.0
    for row in range(EPISODES):
        reset()
        for given, results in steps:
            names = map(controller.inputs.get, whole.leaves)
            observation = tree.join(whole.declared, (x and given[x][row] for x in names))
            ours = act(observation, given[MASK][row] if controller.takes_a_mask else None)
            theirs = actions.joined(results[name][row] for name in controller.outputs)
            difference = _difference(controller, ours, theirs)
            if not difference <= TOLERANCE:
                raise TenonError(
                    f"Nothing was written, since onnxruntime chose {brief(theirs)} where act chose "
                    f"{brief(ours)}. Deploy this policy with tenon.load instead."
                )
            largest = max(largest, difference)
    return largest


def _difference(controller: Controller, ours: Any, theirs: Any) -> float:
    actions, largest = controller.interface.actions, 0.0
    for leaf, *pair in zip(actions.leaves, actions.split(ours), actions.split(theirs), strict=True):
        for part in leaf.parts:
            first, second = (np.ravel(x)[part.elements].astype(float) for x in pair)
            gap = np.abs(first - second)
            if not isinstance(part, Choice):
                # Two values that are nearly the same may round to neighbours.
                grain = np.spacing(np.ravel(pair[0])[part.elements]) if _is_real(leaf) else 1
                radius = (part.high - part.low) / 2
                unit = np.where(np.isfinite(radius), radius, np.maximum(np.abs(first), 1))
                gap = np.maximum(gap - np.abs(grain), 0) / unit
            largest = np.maximum(largest, gap.max())
    return float(largest)


def _is_real(leaf: Any) -> bool:
    return leaf.space.dtype.kind == "f"


def _inputs(controller: Controller, rng: np.random.Generator) -> dict[str, np.ndarray]:
    interface = controller.interface
    scalers = dict(
        zip(interface.observations.leaves, controller.policy.observations.leaves, strict=True)
    )
    inputs = {name: _likely(leaf, scalers[leaf], rng) for leaf, name in controller.inputs.items()}
    legal = _legal(interface.actions, rng)
    if controller.takes_a_mask:
        return inputs | {MASK: legal}
    if masks := [leaf for leaf in controller.inputs if leaf.name.startswith(MASK_LEAF)]:
        entries, bars = interface.masks.wiring(interface.observations.declared[MASK_KEY])  # type: ignore[index]
        ends = np.cumsum([leaf.size for leaf in masks])
        # Where both 0 and 1 bar an option, as in Gymnasium's form for a MultiBinary, 2 bars none.
        flat = np.tile(1 + np.isin(np.arange(ends[-1]), entries[bars == 1]), (EPISODES, 1))
        rows, options = np.nonzero(~legal & (bars >= 0))
        flat[rows, entries[options]] = bars[options]
        for leaf, part in zip(masks, np.split(flat, ends[:-1], axis=1), strict=True):
            inputs[controller.inputs[leaf]] = part.reshape(-1, *leaf.shape).astype(leaf.space.dtype)
    return inputs


def _likely(leaf: Leaf, scaler: Any, rng: np.random.Generator) -> np.ndarray:
    """A batch like those that the policy was trained on, as far as its statistics tell."""
    low, high = (bound.astype(float) for bound in tree.bounds(leaf.space))
    shape, is_bounded = (EPISODES, *leaf.shape), tree.is_limit(low) & tree.is_limit(high)
    if isinstance(scaler, Standardized) and scaler.moments.count[0]:
        newest = -1 if scaler.moments.mean.ndim > len(shape) else ...
        mean, variance = (
            np.asarray(x)[0][newest] for x in (scaler.moments.mean, scaler.moments.variance)
        )
        values = rng.normal(mean, 1.5 * np.sqrt(np.abs(variance)), shape)
    else:
        ends = (np.where(is_bounded, bound, sign * 3) for bound, sign in ((low, -1), (high, 1)))
        values = rng.uniform(*ends, shape)  # type: ignore[call-overload]
    return np.clip(values if _is_real(leaf) else values.round(), low, high).astype(leaf.space.dtype)


def _legal(actions: ActionSpace, rng: np.random.Generator) -> np.ndarray:
    """Flat masks, which leave each element an option."""
    legal = np.zeros((EPISODES, actions.mask_size), bool)
    for part in (part for part in actions.parts if isinstance(part, Choice)):
        draws = rng.random((EPISODES, *part.mask_columns.shape))
        legal[:, part.mask_columns] = (draws > 0.5) | (draws == draws.max(-1, keepdims=True))
    return legal
