"""The replay buffer: a ring of rows, each holding one raw observation.

If an action was taken on the observation, the row also holds that action, the reward and a link to
the next observation's row. Each observation is therefore stored once, including an episode's final
one, and a chain of links ends where its episode ended or was abandoned.

If observations are frame stacks, a row holds only the newest frame and a link back to the previous
one. An episode's first stack takes one row per frame.

For a recurrent policy, a row also holds the policy's memory at that step, and the distance back to
the same slot's previous row, even if that belongs to an earlier episode.
"""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from tenon.errors import TenonError
from tenon.replay.batch import Batch
from tenon.replay.sequences import chained, ending_at, laid_out, merged
from tenon.replay.trajectory import Trajectory, View
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation

_Show = Callable[[np.ndarray, Any], View]
"""A function that returns the view of rows a given number of steps after the sampled rows."""


def frames_in_a_stack(interface: Interface) -> int:
    depths = {leaf.shape[0] if leaf.shape else 0 for leaf in interface.leaves}
    if len(depths) > 1 or min(depths) < 2:
        raise TenonError(
            "stacked_frames needs each leaf of the observation to hold the same number of frames, "
            "two or more, along its first axis. Leave stacked_frames out."
        )
    return depths.pop()


def _columns(interface: Interface, frames: int) -> dict[str, tuple[tuple[int, ...], Any]]:
    leaves, is_stack = interface.leaves, frames > 1
    recurrent = {"memory": ((interface.memory_width,), np.float32), "before": ((), np.int32)}
    return {
        **(recurrent if interface.memory_width else {}),
        **{f"observation.{i}": (x.shape[is_stack:], x.dtype) for i, x in enumerate(leaves)},
        **({"back": ((), np.int32)} if is_stack else {}),
        "illegal": ((interface.actions.mask_size,), bool),
        "action": ((interface.actions.width,), np.float32),
        "reward": ((), np.float32),
        **{f"extras.{i}": ((), np.float32) for i in range(len(interface.info_keys))},
        "terminated": ((), bool),
        # The distance in rows to the next observation, or 0 if no action was taken in this row.
        "link": ((), np.int32),
    }


def bytes_per_row(interface: Interface, frames: int = 1) -> int:
    columns = _columns(interface, frames).values()
    return sum(np.dtype((dtype, shape)).itemsize for shape, dtype in columns)


def require_room(capacity: int, steps: int, slots: int, frames: int) -> None:
    # A step can use `frames + 1` rows, and must not overwrite any slot's latest stack.
    if capacity < (least := (frames + 1) * (steps + frames) * slots):
        raise TenonError(
            f"buffer_size={capacity} can't take a rollout of {steps} steps in each of {slots} "
            f"environments. Raise it to {least} or more."
        )


class ReplayBuffer:
    def __init__(self, interface: Interface, capacity: int, frames: int = 1) -> None:
        self.capacity, self._frames = capacity, frames
        self._layout = _columns(interface, frames)
        self._leaves = [name for name in self._layout if name.startswith("observation")]
        self._columns: dict[str, np.ndarray] = {}
        """The arrays, allocated on first use. An agent loaded only to act never needs them."""
        self.written = 0
        """The total number of rows written, including those since overwritten."""
        self._newest = np.zeros(0, np.int64)
        """The serial number of each slot's last row."""
        self._masked = False
        self._info_keys = interface.info_keys
        self._gives_row_numbers = False

    @classmethod
    def holding(cls, interface: Interface, view: View, **columns: np.ndarray) -> Self:
        """Builds a full buffer from consecutive rows. `link` must be 0 where an episode ends."""
        buffer = cls(interface, size := len(columns["link"]))
        columns |= dict(zip(buffer._leaves, view.observation, strict=True))
        if view.mask is not None:
            columns["illegal"] = ~view.mask
        if interface.memory_width:
            # The memory is unknown, so each sequence starts with an empty one.
            columns["before"] = np.minimum(np.arange(size, dtype=np.int32), 1)
        saved = {"written": size, "newest": buffer._newest, "masked": view.mask is not None}
        buffer.restore(saved | {"columns": columns})
        buffer._reserve()
        return buffer

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    @property
    def observations(self) -> Observation:
        """The stored observations of all rows."""
        self._reserve()
        return tuple(self._columns[name] for name in self._leaves)

    def by_row_number(self) -> Self:
        """Returns a shallow copy whose views hold one leaf: indices into `observations`.

        Sample from the copy at once, since it doesn't track later additions.
        """
        other = copy.copy(self)
        other._gives_row_numbers = True
        return other

    def rescale_actions(self, factors: np.ndarray) -> None:
        """Multiplies the stored actions, which are all continuous, and keeps them within ±1."""
        if (actions := self._columns.get("action")) is not None:
            self._columns["action"] = (actions * factors).clip(-1, 1)

    def clear(self) -> None:
        self._columns, self.written, self._newest = {}, 0, np.zeros(0, np.int64)

    def add(self, trajectory: Trajectory) -> tuple[np.ndarray, np.ndarray]:
        """Stores a trajectory. Returns the new rows, and the rows that became transitions."""
        self._reserve()
        valid, frames = trajectory.valid, self._frames
        require_room(self.capacity, len(valid), valid.shape[1], frames)
        if frames > 1:
            _require_stacks(trajectory)
        if len(self._newest) != valid.shape[1]:
            self._newest = np.full(valid.shape[1], -1)
        oldest_kept = max(self.written + (frames + 1) * valid.size - self.capacity, 0)
        is_first = valid & (valid.cumsum(axis=0) == 1)
        needs_row = valid & (trajectory.start | (is_first & (self._newest < oldest_kept)))

        counts = valid.astype(np.int64) + frames * needs_row
        following = self.written - 1 + counts.cumsum().reshape(counts.shape)
        newest = np.concatenate([self._newest[None], np.where(valid, following, -1)])
        newest = np.maximum.accumulate(newest)
        origin = np.where(needs_row, following - 1, newest[:-1])

        written = np.arange(self.written, self.written + counts.sum()) % self.capacity
        acted = origin[valid] % self.capacity
        for age in range(frames):
            self._write_views(origin[needs_row] - age, trajectory.view, needs_row, age)
        self._write_views(following[valid], trajectory.next_view, valid, 0)
        if frames > 1:
            self._columns["back"][written] = 1
            self._columns["back"][following[valid] % self.capacity] = (following - origin)[valid]
        if "before" in self._columns:
            earlier = np.where(newest[:-1] >= oldest_kept, origin - newest[:-1], 0)
            self._columns["before"][origin[needs_row] % self.capacity] = earlier[needs_row]
            self._columns["before"][following[valid] % self.capacity] = (following - origin)[valid]
        self._columns["link"][written] = 0
        self._columns["link"][acted] = (following - origin)[valid]
        for name in ("action", "reward", "terminated"):
            self._columns[name][acted] = getattr(trajectory, name)[valid]
        for index, key in enumerate(self._info_keys):
            self._columns[f"extras.{index}"][acted] = trajectory.extras[key][valid]
        self.written += len(written)
        self._newest = newest[-1]
        return written, acted

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.usable(shape, lambda count: rng.integers(len(self), size=count))

    def usable(self, shape: tuple[int, ...], propose: Callable[[int], np.ndarray]) -> np.ndarray:
        """Draws rows with `propose`, and redraws any that lack an action or have lost a frame."""
        self._reserve()
        rows = propose(math.prod(shape))
        while True:
            unusable = self._columns["link"][rows] == 0
            if self._frames > 1:
                unusable |= self._is_gone(rows, 0)
            if not unusable.any():
                return rows.reshape(shape)
            rows[unusable] = propose(int(unusable.sum()))

    def steps(self, rows: np.ndarray, span: SequenceSpec, count: int = 0) -> Iterator[Batch]:
        columns, (rows, show) = self._columns, self._laid_out(rows, span, count)
        taken, view = np.zeros(rows.shape, np.int32), show(rows, 0)
        if not count:
            yield Batch(view, columns["action"].take(rows, axis=0))
        for _ in range(count):
            exists, following = columns["link"][rows] > 0, self._later(rows)
            taken = taken + exists
            step = Batch(
                view,
                columns["action"].take(rows, axis=0),
                columns["reward"][rows],
                (~columns["terminated"][rows]).astype(np.float32),
                show(following, taken),
                exists.astype(np.float32),
                {key: columns[f"extras.{i}"][rows] for i, key in enumerate(self._info_keys)},
            )
            yield step
            rows, view = following, step.next_view

    def view(self, rows: np.ndarray) -> View:
        held_in = rows
        if self._frames > 1:
            held_in = (rows[..., None] - self._distances_back(rows)) % self.capacity
        observation: Observation = (held_in.astype(np.int32),)
        if not self._gives_row_numbers:
            observation = tuple(self._columns[name].take(held_in, axis=0) for name in self._leaves)
        memory = self._columns["memory"].take(rows, axis=0) if "memory" in self._columns else None
        return View(observation, self._mask(rows), (), memory)

    def in_the_future(self, rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
        """Returns, for each row, a uniform draw from its episode's next `most` observations."""
        path, going_on = [self._later(rows)], np.arange(len(rows))
        lengths = np.ones(len(rows), int)
        while len(path) < most:
            going_on = going_on[self._columns["link"][path[-1][going_on]] > 0]
            if not len(going_on):
                break
            lengths[going_on] += 1
            path.append(self._later(path[-1]))
        return np.array(path)[rng.integers(lengths), np.arange(len(rows))]

    def snapshot(self) -> dict[str, Any]:
        columns = {name: column[: len(self)] for name, column in self._columns.items()}
        if not self._masked:
            columns.pop("illegal", None)
        return {
            "written": self.written,
            "newest": self._newest,
            "masked": self._masked,
            "columns": columns,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.written, self._newest = int(snapshot["written"]), snapshot["newest"]
        self._masked = snapshot["masked"]
        self._columns = dict(snapshot["columns"])
        for name, column in self._columns.items():
            shape, dtype = self._layout[name]
            if (column.shape, column.dtype) != ((len(self), *shape), dtype):
                raise ValueError(f"replay's {name} has the wrong shape or dtype")

    def _reserve(self) -> None:
        """Grows the columns to full capacity. They use physical memory only as rows are written."""
        for name, (shape, dtype) in self._layout.items():
            saved = self._columns.get(name, ())
            if len(saved) < self.capacity:
                self._columns[name] = np.zeros((self.capacity, *shape), dtype)
                if len(saved):
                    self._columns[name][: len(saved)] = saved

    def _is_gone(self, rows: np.ndarray, distance: Any) -> np.ndarray:
        """Flags where the observation `distance` rows back is partly or fully overwritten."""
        if self._frames > 1:
            distance = distance + self._distances_back((rows - distance) % self.capacity)[..., 0]
        return (self.written - 1 - rows) % self.capacity + distance >= len(self)

    def _earlier(self, rows: np.ndarray) -> np.ndarray:
        distance = self._columns["before"][rows]
        return (rows - np.where(self._is_gone(rows, distance), 0, distance)) % self.capacity

    def _later(self, rows: np.ndarray) -> np.ndarray:
        return (rows + self._columns["link"][rows]) % self.capacity

    def _laid_out(
        self, ends: np.ndarray, span: SequenceSpec, ahead: int
    ) -> tuple[np.ndarray, _Show]:
        """Returns the rows of the sequences that end at `ends`, and a function for their views.

        A sequence that runs out of rows at either end repeats the nearest row that it has.
        """
        if span == SequenceSpec():
            return ends, lambda rows, _: self.view(rows)
        before = ending_at(ends, sum(span), self._earlier)[..., :-1, :]
        with_next = np.concatenate([before, chained(ends, ahead + 2, self._later)], axis=-2)
        window = with_next[..., :-1, :]
        leads_on = (self._columns["link"][window] > 0) & (window != with_next[..., 1:, :])
        layout, rows = laid_out(window, np.roll(leads_on, 1, axis=-2), leads_on, span)
        whole = self.view(merged(window))

        def show(rows: np.ndarray, later: Any) -> View:
            picked = (layout.picked + later * ends.shape[-1]).astype(np.int32)
            return whole._replace(mask=self._mask(rows), layout=layout._replace(picked=picked))

        return rows, show

    def _distances_back(self, rows: np.ndarray) -> np.ndarray:
        """Returns how many rows back each frame of a stack is, as `[..., frame]`, oldest first."""
        distances = [np.zeros_like(rows)]
        while len(distances) < self._frames:
            step = self._columns["back"][(rows - distances[0]) % self.capacity]
            distances.insert(0, distances[0] + step)
        return np.stack(distances, axis=-1)

    def _write_views(self, serials: np.ndarray, view: View, chosen: np.ndarray, age: int) -> None:
        rows = serials % self.capacity
        for name, leaf in zip(self._leaves, view.observation, strict=True):
            self._columns[name][rows] = (leaf[:, :, -1 - age] if self._frames > 1 else leaf)[chosen]
        if view.memory is not None:
            self._columns["memory"][rows] = view.memory[chosen]
        if view.mask is not None:
            self._masked = True
            self._columns["illegal"][rows] = ~view.mask[chosen]
        elif self._masked:
            self._columns["illegal"][rows] = False

    def _mask(self, rows: np.ndarray) -> np.ndarray | None:
        return ~self._columns["illegal"][rows] if self._masked else None


def _require_stacks(trajectory: Trajectory) -> None:
    for now, then in zip(
        trajectory.view.observation, trajectory.next_view.observation, strict=True
    ):
        differs = (now[:, :, 1:] != then[:, :, :-1]).reshape(*trajectory.valid.shape, -1).any(-1)
        if (differs & trajectory.valid & ~trajectory.terminated).any():
            raise TenonError(
                "stacked_frames is set, but an observation is not the one before it with its first "
                "frame dropped and a new one added last. Leave stacked_frames out."
            )
