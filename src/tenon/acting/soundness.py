"""Checks that a policy's actions are finite and within their mask and budget.

Inputs are checked before the network, but a huge one can still overflow inside it. `is_allowed`
takes NumPy or JAX arrays, so that `act` and exported policies apply the same check.
"""

from typing import Any

import numpy as np

from tenon.errors import TenonError
from tenon.replay.trajectory import Array, View
from tenon.spaces.actions import ActionSpace, Choice
from tenon.spaces.budget import Loads
from tenon.spaces.interface import Interface

_EPSILON = 2.0**-24


def is_allowed(actions: ActionSpace, rows: Array, mask: Array | None, capacity: Array) -> Array:
    """Returns whether each action row is finite, and within any mask and budget."""
    xp = rows.__array_namespace__()
    allowed, start = xp.isfinite(rows).all(-1), 0
    for part in actions.parts:
        if mask is not None and isinstance(part, Choice):
            chosen = rows[:, start : start + part.count, None]
            is_chosen = chosen == np.arange(part.options, dtype=np.float32)[None, None]
            allowed &= (is_chosen & mask[:, part.mask_columns]).any(-1).all(-1)
        start += part.count
    if (loads := actions.loads) is not None:
        over = loads.base + (rows * np.array([loads.slopes], np.float32)).sum(-1) - capacity
        allowed &= (abs(over) if loads.exact else over) <= _rounding(loads)
    return allowed


def _rounding(loads: Loads) -> float:
    """Returns how far float32 rounding can put an allowed action's load over the capacity."""
    if not loads.tolerance and loads.size * _EPSILON < 1:
        return 0.0
    return 2 * loads.tolerance + (len(loads.slopes) + 8) * _EPSILON * loads.size


def require_sound(interface: Interface, view: View, rows: np.ndarray, memory: Any) -> None:
    """Raises unless a player's action rows are allowed and its new memory is finite."""
    actions = interface.actions
    capacity = interface.capacity and interface.capacity.read(view.observation)
    sound = is_allowed(actions, rows[:, : actions.width], view.mask, capacity)
    if not actions.has_continuous:
        # A discrete action chosen from NaN logits looks normal, but its log-probability (the last
        # column) is NaN. A valid continuous action without noise may also have NaN there.
        sound &= ~np.isnan(rows[:, -1])
    if memory is not None:
        sound &= np.isfinite(memory).all(-1)
    if not sound.all():
        row = f"In row {sound.argmin()} of the batch: " * (len(sound) > 1)
        raise TenonError(
            f"{row}The policy has no valid action for this observation, since its network's "
            "numbers overflowed. Check the observation for values far outside those of training."
            + " If one is in the stack of frames, begin a new episode."
            * (interface.frames > 1)
        )
