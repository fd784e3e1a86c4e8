"""Bringing environments back to where a checkpoint left them.

A simulator can't be saved: copying a MuJoCo environment silently loses its place. But one that
obeys its seed gets there again from the same seed and actions. The journal keeps those, and a
fingerprint of what each step showed, which tells at the first wrong step that it does not.
"""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from tenon.data.trajectory import Trajectory, View
from tenon.errors import TenonError

if TYPE_CHECKING:
    from tenon.envs.single_agent import SingleAgentBatch

MAX_STEPS = 20_000
"""How far back a slot's last seeded reset may lie. It bounds memory, and the time of a resume."""


class Journal:
    def __init__(self, source: "SingleAgentBatch") -> None:
        self._source, self._view, slots = source, source.view, source.size
        # For each slot, pieces of rows [action..., reward, fingerprint of the view acted on].
        self._pieces: list[list[np.ndarray]] = [[] for _ in range(slots)]
        self._lengths = [0] * slots

    def record(self, trajectory: Trajectory) -> None:
        self._view = self._source.view
        reseeded = (trajectory.terminated | trajectory.truncated) & self._source.seeds_each_episode
        extra = np.stack([trajectory.reward, fingerprint(trajectory.view, 2)], axis=-1)
        rows = np.concatenate([trajectory.action, extra.astype(np.float32)], axis=-1)
        kept = np.where(reseeded.any(0), reseeded[::-1].argmax(0), len(rows)).tolist()
        for slot, count in enumerate(kept):
            if count < len(rows):
                self._pieces[slot], self._lengths[slot] = [], 0
            self._lengths[slot] += count
            if self._lengths[slot] > MAX_STEPS:
                self._pieces[slot] = []
            elif count:
                self._pieces[slot].append(rows[-count:, slot].copy())

    def snapshot(self) -> dict[str, Any]:
        pieces = [piece for slot in self._pieces for piece in slot]
        is_whole = max(self._lengths) <= MAX_STEPS
        journal = {
            "lengths": np.array(self._lengths),
            "rows": np.concatenate(pieces) if pieces and is_whole else None,
            "view": fingerprint(self._view, 1),
        }
        return {"journal": journal}

    @classmethod
    def replay(
        cls, snapshot: dict[str, Any], source: "SingleAgentBatch", seeds: list[int]
    ) -> "Journal":
        """Repeats the recorded steps, or raises a TenonError that says why it can't be done."""
        lengths = snapshot["lengths"]
        require_recent(lengths.max())
        source.reset(seeds)
        journal = cls(source)
        journal._lengths = lengths.tolist()
        if lengths.any():
            pieces = np.split(snapshot["rows"], np.cumsum(lengths)[:-1])
            journal._pieces = [[piece] for piece in pieces]
            rows = np.zeros((lengths.max(), source.size, snapshot["rows"].shape[1]), np.float32)
            for slot, piece in enumerate(pieces):
                rows[: len(piece), slot] = piece
            for time, row in enumerate(rows):
                active = time < lengths
                require_match((fingerprint(source.view, 1) == row[:, -1])[active])
                outcome = source.step(row[:, :-2], active.tolist())
                require_match((np.array(outcome.reward, np.float32) == row[:, -2])[active])
                if source.seeds_each_episode:
                    require_match(~np.logical_or(outcome.terminated, outcome.truncated))
        require_match(fingerprint(source.view, 1) == snapshot["view"])
        journal._view = source.view
        return journal


def require_recent(steps: int) -> None:
    if steps > MAX_STEPS:
        raise TenonError(f"their last seeded reset is more than {MAX_STEPS:,} steps back")


def require_match(matches: Any) -> None:
    if not np.all(matches):
        raise TenonError("the same seed and actions led somewhere else")


def fingerprint(view: View, batch_axes: int) -> np.ndarray:
    """A hash of each view's bits, short enough for a float32 to hold it exactly."""
    total: Any = 0
    for array in (*view.observation, *([] if view.mask is None else [view.mask])):
        words = np.ascontiguousarray(array).reshape(*array.shape[:batch_axes], -1)
        words = words.view(np.uint8 if words.shape[-1] * words.itemsize % 4 else np.uint32)
        total = 31 * total + np.einsum("...i,i->...", words, _multipliers(words.shape[-1]))
    return ((total ^ (total >> 24)) & 0xFFFFFF).astype(np.float32)


@functools.cache
def _multipliers(count: int) -> np.ndarray:
    return np.cumprod(np.full(count, 0x9E3779B1, np.uint32), dtype=np.uint32)
