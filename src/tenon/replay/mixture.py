"""Merges batches from several sources into one batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.replay.batch import Batch
from tenon.replay.trajectory import SequenceLayout


def mixed(batches: Sequence[Batch], rows: Sequence[np.ndarray]) -> Batch:
    """Merges batches, given the rows drawn for each. A field that any batch lacks is dropped."""
    return batches[0] if len(batches) == 1 else _joined(batches, [each.shape for each in rows])


def _joined(parts: Sequence[Any], shapes: list[tuple[int, ...]]) -> Any:
    """Joins one field along the sequence axis, since rows are `[time, sequence]` flattened."""
    first, axis, counts = parts[0], len(shapes[0]) - 1, [shape[-1] for shape in shapes]
    if any(part is None for part in parts):
        return None
    if isinstance(first, SequenceLayout):
        firsts = np.cumsum([0, *counts], dtype=np.int32)
        picked = [
            x.picked // count * firsts[-1] + before + x.picked % count
            for x, count, before in zip(parts, counts, firsts, strict=False)
        ]
        follows = np.concatenate([part.follows for part in parts], axis=-1)
        return SequenceLayout(follows, _joined(picked, shapes))
    if isinstance(first, dict):
        keys = [key for key in first if all(key in part for part in parts)]
        return {key: _joined([part[key] for part in parts], shapes) for key in keys}
    if isinstance(first, tuple):
        joined = [_joined(column, shapes) for column in zip(*parts, strict=True)]
        return getattr(first, "_make", tuple)(joined)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    timed = [x.reshape(*before, -1, count, *after) for x, count in zip(parts, counts, strict=True)]
    return np.concatenate(timed, axis + 1).reshape(*before, -1, *after)
