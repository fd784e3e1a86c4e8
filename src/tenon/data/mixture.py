"""Several sources as one."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.data.batch import Batch, Source
from tenon.data.trajectory import SequenceLayout
from tenon.settings.algorithm import SequenceSpec


class Mixture(NamedTuple):
    """Each source fills its share of every batch. What one of them lacks, the batch lacks."""

    sources: Sequence[Source]
    shares: Sequence[float]

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        parts = zip(self.sources, self._split(np.empty(shape)), strict=True)
        return np.concatenate([source.draw(part.shape, rng) for source, part in parts], axis=-1)

    def steps(self, rows: np.ndarray, span: SequenceSpec, count: int = 0) -> Iterator[Batch]:
        parts = self._split(rows)
        steps = [x.steps(part, span, count) for x, part in zip(self.sources, parts, strict=True)]
        for batches in zip(*steps, strict=True):
            yield _joined(batches, [part.shape for part in parts])

    def _split(self, rows: np.ndarray) -> list[np.ndarray]:
        edges = np.cumsum(self.shares)[:-1] / sum(self.shares) * rows.shape[-1]
        return np.split(rows, np.rint(edges).astype(int), axis=-1)


def _joined(parts: Sequence[Any], shapes: list[tuple[int, ...]]) -> Any:
    """Rows are `[time, sequence]`, merged, so the parts' sequences go side by side."""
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
