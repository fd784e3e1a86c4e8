"""Cutting steps into sequences, for networks with memory.

A sequence is drawn by its last step. Its rows reach back from there, across episodes' ends, so that
short episodes waste nothing on padding and every step is about as likely to be learnt from.
"""

from collections.abc import Callable

import numpy as np

from tenon.data.trajectory import SequenceLayout
from tenon.settings.algorithm import SequenceSpec


def merged(array: np.ndarray) -> np.ndarray:
    """`[..., time, sequence]` as `[..., row]`."""
    return array.reshape(*array.shape[:-2], -1)


def chained(rows: np.ndarray, length: int, step: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`[..., time, sequence]`: the rows, those that `step` leads to from them, and so on."""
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
    """Picks the rows after the burn-in. A sequence's last step stands in for any that isn't usable.

    The arrays are `[..., time, sequence]`, and may run on past the last step.
    """
    count = rows.shape[-1]
    times = np.arange(span.burn_in, span.burn_in + span.length)
    picked = np.where(usable[..., times, :], times[:, None], times[-1]) * count + np.arange(count)
    picked = merged(picked).astype(np.int32)
    return SequenceLayout(follows, picked), np.take_along_axis(merged(rows), picked, axis=-1)


def in_sequences(steps: int, slots: int, length: int) -> np.ndarray:
    """A rollout's row numbers as `[time, sequence]`, with -1 where the last ones fall short."""
    length = -(-steps // -(-steps // length))
    firsts = np.arange(steps * slots, dtype=np.int32).reshape(steps, slots)[::length].ravel()
    rows = chained(firsts, length, lambda rows: rows + slots)
    return np.where(rows < steps * slots, rows, -1)
