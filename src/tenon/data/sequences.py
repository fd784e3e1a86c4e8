"""Batches of sequences, for networks with memory.

A sequence is drawn by its last step. Its rows reach back from there, across episodes' ends, so that
short episodes waste nothing on padding and every step is about as likely to be learnt from.
"""

import numpy as np

from tenon.data.trajectory import SequenceLayout
from tenon.settings.algorithm import SequenceSpec


def merged(array: np.ndarray) -> np.ndarray:
    """`[..., time, sequence]` as `[..., row]`."""
    return array.reshape(*array.shape[:-2], -1)


def course_over(follows: np.ndarray, usable: np.ndarray, span: SequenceSpec) -> SequenceLayout:
    """Picks the rows after the burn-in. A sequence's last step stands in for any that isn't usable.

    Both arrays are `[..., time, sequence]`, and may run on past the last step.
    """
    count = follows.shape[-1]
    times = np.arange(span.burn_in, span.burn_in + span.length)
    picked = np.where(usable[..., times, :], times[:, None], times[-1]) * count + np.arange(count)
    return SequenceLayout(follows, merged(picked).astype(np.int32))


def picked_from(rows: np.ndarray, course: SequenceLayout) -> np.ndarray:
    return np.take_along_axis(merged(rows), course.picked, axis=-1)


def in_sequences(steps: int, slots: int, length: int) -> np.ndarray:
    """A rollout's row numbers as `[time, sequence]`, with -1 where the last ones fall short."""
    count = -(-steps // length)
    length = -(-steps // count)
    rows = np.full(count * length * slots, -1, np.int32)
    rows[: steps * slots] = np.arange(steps * slots)
    return merged(rows.reshape(count, length, slots).swapaxes(0, 1))
