"""Builds a learner's transitions, each of which runs from one of an agent's turns to its next."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import Turn
from tenon.replay.trajectory import Trajectory, View, stacked
from tenon.rollout.collector import RolloutSpec
from tenon.settings.players import Name
from tenon.spaces.interface import Interface

Entry = tuple[Any, ...]
"""A `Row` as a plain tuple, with plain tuples for its views too.

Python's garbage collector stops tracking plain tuples of arrays. A rollout of named tuples would
trigger a full collection.
"""


class Row(NamedTuple):
    view: View
    decision: np.ndarray
    start: bool
    next_view: View
    reward: float
    terminated: bool
    truncated: bool
    extras: Sequence[float]


class TransitionBuilder:
    def __init__(self, spec: RolloutSpec) -> None:
        self._length = spec.length
        self._places = {name: place for place, name in enumerate(spec.agents)}
        self._rows: dict[int, list[Entry]] = defaultdict(list)
        self._pending: dict[int, Entry] = {}
        """Moves whose outcome isn't known yet. They are kept unchanged across an update."""
        self.is_full = False
        """Whether some slot has a whole rollout."""

    def open(self, copy: int, turn: Turn, view: View, decision: np.ndarray) -> None:
        self._pending[self._slot(copy, turn.name)] = _opened(view, decision, turn.is_first)

    def close(self, copy: int, name: Name, view: Any, *outcome: Any) -> None:
        """Completes an agent's pending move. `outcome` holds the `Row` fields after `next_view`."""
        slot = self._slot(copy, name)
        if (row := self._pending.pop(slot, None)) is not None:
            rows = self._rows[slot]
            rows.append((*row[:3], tuple(view), *outcome))
            self.is_full |= len(rows) >= self._length

    def drop_open_moves(self, copy: int) -> None:
        for name in self._places:
            self._pending.pop(self._slot(copy, name), None)

    def drop_open_episodes(self, copies: int) -> None:
        self._pending.clear()
        for slot in [slot for slot in self._rows if slot >= copies * len(self._places)]:
            del self._rows[slot]
        self._note_if_full()

    def take(self, copies: int, interface: Interface) -> Trajectory:
        """Removes and returns one rollout, padding the slots that have too few rows."""
        columns = [self._rows[slot][: self._length] for slot in range(copies * len(self._places))]
        for rows in self._rows.values():
            del rows[: self._length]
        self._note_if_full()
        valid = np.arange(self._length)[:, None] < [len(column) for column in columns]
        # Pad with a real row, so that everything computed from the padding is finite.
        view, decision, *_ = max(columns, key=len)[0]
        padding = _opened(view, decision, False, len(interface.info_keys))
        width = interface.actions.width
        padded = [column + [padding] * (self._length - len(column)) for column in columns]
        rows = _joined([row for time in zip(*padded, strict=True) for row in time], *valid.shape)
        return Trajectory(
            view=rows.view,
            action=rows.decision[..., :width],
            draw=rows.decision[..., width:-1],
            log_prob=rows.decision[..., -1],
            reward=rows.reward,
            next_view=rows.next_view,
            start=rows.start,
            terminated=rows.terminated,
            truncated=rows.truncated,
            valid=valid,
        ).with_extras(interface.info_keys, rows.extras)

    def snapshot(self) -> dict[str, Any]:
        complete = [(slot, row) for slot in sorted(self._rows) for row in self._rows[slot]]
        return {"rows": _packed(complete), "pending": _packed(sorted(self._pending.items()))}

    def restore(self, snapshot: dict[str, Any]) -> None:
        for slot, row in _unpacked(snapshot["rows"]):
            self._rows[slot].append(row)
        self._pending = dict(_unpacked(snapshot["pending"]))
        self._note_if_full()

    def _slot(self, copy: int, name: Name) -> int:
        return copy * len(self._places) + self._places[name]

    def _note_if_full(self) -> None:
        self.is_full = any(len(rows) >= self._length for rows in self._rows.values())


def _opened(view: View, decision: np.ndarray, start: bool, extras: int = 0) -> Entry:
    plain = tuple(view)
    return plain, decision, start, plain, 0.0, False, False, [0.0] * extras


def _joined(rows: Sequence[Entry], *shape: int) -> Any:
    """Stacks entries into one `Row` of arrays, with the leading axes `shape`."""

    def join(column: Sequence[Any]) -> Any:
        if isinstance(column[0], tuple):
            return stacked(column, *shape)
        return np.array(column).reshape(*shape, *np.shape(column[0]))

    return Row(*map(join, zip(*rows, strict=True)))


def _packed(entries: Sequence[tuple[int, Entry]]) -> dict[str, Any] | None:
    if not entries:
        return None
    slots, rows = zip(*entries, strict=True)
    columns = _joined(rows, len(rows))._asdict()
    views = {name: tuple(columns[name][:4]) for name in ("view", "next_view")}
    return columns | views | {"slot": np.array(slots)}


def _unpacked(packed: dict[str, Any] | None) -> list[tuple[int, Entry]]:
    def entry(column: Any, index: int) -> Any:
        if not isinstance(column, tuple):
            return column[index]
        observation, mask, context, memory = column
        return (
            tuple(leaf[index, None] for leaf in observation),
            None if mask is None else mask[index, None],
            tuple(leaf[index, None] for leaf in context),
            None if memory is None else memory[index, None],
            None,
        )

    return (
        [
            (slot, tuple(entry(packed[name], index) for name in Row._fields))
            for index, slot in enumerate(packed["slot"].tolist())
        ]
        if packed
        else []
    )
