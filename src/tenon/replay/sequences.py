"""Cuts steps into sequences for recurrent networks.

A sequence is sampled by its last step and extends backwards from there, across episode boundaries.
Short episodes therefore need no padding, and every step is about equally likely to be trained on.
"""

from collections.abc import Callable

import numpy as np

from tenon.replay.trajectory import SequenceLayout
from tenon.settings.algorithm import SequenceSpec


def merged(array: np.ndarray) -> np.ndarray:
    """Reshapes `[..., time, sequence]` to `[..., row]`."""
    return array.reshape(*array.shape[:-2], -1)


def chained(rows: np.ndarray, length: int, step: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Returns `rows`, `step(rows)` and so on, `length` in all, as `[..., time, sequence]`."""
    times = [rows]
    while len(times) < length:
        times.append(step(times[-1]))
    return np.stack(times, axis=-2)


def ending_at(
    ends: np.ndarray, length: int, earlier: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    return chained(ends, length, earlier)[..., ::-1, :]


def laid_out(
    rows: np.ndarray, follows: np.ndarray, usable: np.ndarray, span: SequenceSpec
) -> tuple[SequenceLayout, np.ndarray]:
    """Returns the layout and the rows after the burn-in. The last step replaces unusable ones.

    The arrays are `[..., time, sequence]`, and may extend past the last step.
    """
    count = rows.shape[-1]
    times = np.arange(span.burn_in, span.burn_in + span.length)
    picked = np.where(usable[..., times, :], times[:, None], times[-1]) * count + np.arange(count)
    picked = merged(picked).astype(np.int32)
    return SequenceLayout(follows, picked), np.take_along_axis(merged(rows), picked, axis=-1)


def in_sequences(steps: int, slots: int, length: int) -> np.ndarray:
    """Returns a rollout's row numbers as `[time, sequence]`, padding short sequences with -1."""
    length = -(-steps // -(-steps // length))
    firsts = np.arange(steps * slots, dtype=np.int32).reshape(steps, slots)[::length].ravel()
    rows = chained(firsts, length, lambda rows: rows + slots)
    return np.where(rows < steps * slots, rows, -1)
