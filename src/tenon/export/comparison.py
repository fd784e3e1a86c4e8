"""Checks that an exported policy chooses the same actions as `act`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenon.errors import TenonError, brief
from tenon.export.controller import BASELINE, MASK, NEXT_STATE, NOISE, STATE, STATUS, Controller
from tenon.export.samples import sampled
from tenon.export.validity import INVALID
from tenon.spaces import tree
from tenon.spaces.actions import Choice

EPISODES, STEPS = 8, 32
TOLERANCE = 1e-3
"""The error allowed in a continuous element, with its bounds scaled to ±1. Choices must match."""


class Runtime(NamedTuple):
    name: str
    run: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]
    """A function from a batch of each input to a batch of each output, by name."""
    representable: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]] = lambda given: given
    """A function that rounds such inputs to ones that the runtime can be given."""


def largest_difference(
    controller: Controller,
    runtime: Runtime,
    act: Callable[[Any, Any, Any, Any], Any],
    reset: Callable[[], None],
) -> float:
    """Returns the largest gap between the export's actions and `act`'s. Raises if it is too large.

    The export runs all sampled episodes as one batch, and `act` runs them one after another.
    """
    rng, interface = np.random.default_rng(0), controller.interface
    whole, actions = interface.observations, interface.actions
    state = {STATE: np.zeros((EPISODES, controller.state_size), np.float32)}
    steps = []
    for _ in range(STEPS):
        given = runtime.representable(sampled(controller, EPISODES, rng))
        given |= state if controller.state_size else {}
        results = runtime.run(given)
        state = {STATE: results.get(NEXT_STATE, state[STATE])}
        steps.append((given, results))

    largest = 0.0
    for row in range(EPISODES):
        reset()
        for given, results in steps:
            names = map(controller.inputs.get, whole.leaves)
            observation = tree.join(whole.declared, (x and given[x][row] for x in names))
            ours = act(
                observation,
                *(given[x][row] if x in given else None for x in (MASK, BASELINE, NOISE)),
            )
            theirs = actions.joined(results[name][row] for name in controller.outputs)
            difference = _difference(controller, ours, theirs)
            is_refused = results[STATUS][row] == INVALID
            if is_refused or not difference <= TOLERANCE:
                deed = "refused an input" if is_refused else f"chose {brief(theirs)}"
                raise TenonError(
                    f"Nothing was written, since {runtime.name.lower()} {deed} "
                    f"where act chose {brief(ours)}. Deploy this policy with tenon.load instead."
                )
            largest = max(largest, difference)
    return largest


def _difference(controller: Controller, ours: Any, theirs: Any) -> float:
    actions, largest = controller.interface.actions, 0.0
    for leaf, *pair in zip(actions.leaves, actions.split(ours), actions.split(theirs), strict=True):
        is_real = np.dtype(leaf.space.dtype).kind == "f"
        for part in leaf.parts:
            first, second = (np.ravel(x)[part.elements].astype(float) for x in pair)
            gap = np.abs(first - second)
            if not isinstance(part, Choice):
                # Two nearly equal values may round to adjacent numbers, so one rounding step is
                # allowed.
                grain = np.spacing(np.ravel(pair[0])[part.elements]) if is_real else 1
                radius = (part.high - part.low) / 2
                unit = np.where(np.isfinite(radius), radius, np.maximum(np.abs(first), 1))
                gap = np.maximum(gap - np.abs(grain), 0) / unit
            largest = np.maximum(largest, gap.max())
    return float(largest)
