"""A log as one table of rows, cut into stretches that take turns at being held out."""

from typing import NamedTuple, Self

import numpy as np

from tenon.datasets.demonstrations import columns as nested
from tenon.datasets.demonstrations.demonstrations import Demonstrations, contents
from tenon.datasets.demonstrations.episode import in_episode
from tenon.dynamics.columns import Columns
from tenon.errors import TenonError

FOLDS = 5
JUDGING_FOLD = 0
"""The fold whose stretches only evaluations start in."""
LEAST_STEPS = 200
_LONGEST_EPISODE = 500
_SHORTEST_OVERLAP = 16


class Rows(NamedTuple):
    """Each row has an observation and the action taken on it. An episode's last has no action."""

    values: np.ndarray
    """`[row, column]`. A row without an action repeats the one before."""
    reward: np.ndarray
    """NaN where there is none."""
    first: np.ndarray
    """The first row of each row's episode."""
    last: np.ndarray
    terminates: np.ndarray
    is_followed: np.ndarray
    """Whether the next row was really observed. The observation of a terminal state may be lost."""
    fold: np.ndarray

    @classmethod
    def of(cls, log: Demonstrations, columns: Columns) -> Self:
        parts = []
        for index, episode in enumerate(contents(log)[0]):
            with in_episode(index):
                seen, done = (
                    columns.flat(side, nested.for_space(series, getattr(columns.spaces, side)))
                    for side, series in zip(
                        columns.spaces._fields, (episode.observations, episode.actions), strict=True
                    )
                )
                size = len(done) + 1 if episode.terminated else len(seen)
                places = np.arange(size)
                values = np.hstack(
                    [x[np.minimum(places, len(x) - 1)] for x in (seen, done)], dtype=columns.dtype
                )
                _require_finite(values, columns)
            reward = np.full(size, np.nan, np.float32)
            if episode.rewards is not None:
                reward[:-1] = episode.rewards[: size - 1]
            terminates = (places == size - 2) & bool(episode.terminated)
            parts.append((values, reward, terminates, places < len(seen) - 1))
        values, reward, terminates, is_followed = map(np.concatenate, zip(*parts, strict=True))
        first, last = _bounds(np.array([len(part[0]) for part in parts]))
        return cls(values, reward, first, last, terminates, is_followed, np.zeros(len(first), "i1"))

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self.first), dtype=np.int32)

    @property
    def steps(self) -> np.ndarray:
        """The rows that have an action and a row after them."""
        return np.flatnonzero(self.places < self.last)

    def window(self, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Returns `[row, offset]`. The plant is taken to rest before an episode, and after it."""
        return np.clip(rows[:, None] + offsets, self.first[rows, None], self.last[rows, None])

    def past(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Returns each row and those before it, newest first."""
        return self.window(rows, -np.arange(count))

    def with_a_past(self, count: int) -> np.ndarray:
        """Returns the followed rows that have `count` rows of history, if most rows have."""
        has_one = self.is_followed & (self.places - self.first >= count - 1)
        return np.flatnonzero(has_one if has_one.mean() > 0.8 else self.is_followed)

    def has_episodes_of(self, steps: float) -> bool:
        """Returns whether the logged episodes are whole ones, and not the pieces between gaps."""
        return bool(self.terminates.any() or (self.last - self.first == steps).mean() > 0.5)

    def usual_episode_steps(self) -> int:
        """Returns the logged episodes' length, or one that leaves many rows to start from."""
        lengths = self.last - self.first
        steps = lengths.max() if self.terminates.any() else np.median(lengths)
        steps = steps if self.has_episodes_of(steps) else steps / 2
        return int(max(min(steps, _LONGEST_EPISODE, len(self.first) // (2 * FOLDS)), 1))

    def folded(self, episode_steps: int, rng: np.random.Generator) -> Self:
        """Cuts long episodes into stretches, and deals the stretches out to the folds."""
        wanted = max(len(self.first) // (8 * FOLDS), 2 * episode_steps)
        wanted = min(wanted, max(len(self.first) // FOLDS, 1))
        lengths = self.last - self.first + 1
        piece = (
            (self.places - self.first).astype(np.int64)
            * np.maximum(lengths // wanted, 1)
            // lengths
        )
        stretch = np.cumsum((self.places == self.first) | (np.diff(piece, prepend=0) > 0)) - 1
        # Neighbours go to different folds, so that each fold has a share of every season.
        turns = rng.permuted(np.tile(np.arange(FOLDS), (stretch[-1] // FOLDS + 1, 1)), axis=1)
        fold = turns.ravel()[stretch]
        if np.bincount(fold, minlength=FOLDS).min() < len(fold) / FOLDS / 2:
            fold = self.places.astype(np.int64) * FOLDS // len(fold)
        return self._replace(fold=fold.astype(np.int8))

    def room(self) -> np.ndarray:
        """Returns how many steps follow each row, in its episode and on its side of the split."""
        is_judged = self.fold == JUDGING_FOLD
        ends = np.flatnonzero((self.places == self.last) | (is_judged != np.roll(is_judged, -1)))
        return ends[np.searchsorted(ends, self.places)] - self.places

    def most_episode_steps(self) -> int:
        """Returns the longest episode that both training and evaluation have room for."""
        room, is_judged = self.room(), self.fold == JUDGING_FOLD
        return int(min(room[side].max(initial=0) for side in (is_judged, ~is_judged)))

    def only(self, is_kept: np.ndarray) -> Self:
        """Returns these rows. Each run of them within an episode becomes an episode."""
        kept = np.flatnonzero(is_kept)
        begins = (np.diff(kept, prepend=-2) > 1) | (kept == self.first[kept])
        first, last = _bounds(np.diff(np.flatnonzero(begins), append=len(kept)))
        rows = type(self)(*(x[kept] for x in self))
        goes_on = np.arange(len(kept)) < last
        return rows._replace(first=first, last=last, is_followed=rows.is_followed & goes_on)

    def without_those_of(self, old: "Rows", observed: int) -> Self:
        """Drops the runs of rows that `old` has too, as when a log has grown."""
        weights = np.random.default_rng(0).random(observed)
        ours, theirs = ((x.values[:, :observed] * weights).sum(1) for x in (self, old))
        is_known = np.isin(ours, theirs)
        run = np.cumsum((is_known != np.roll(is_known, 1)) | (self.places == self.first))
        is_long = np.bincount(run)[run] >= np.minimum(_SHORTEST_OVERLAP, self.last - self.first + 1)
        return self.only(~(is_known & is_long))

    def followed_by(self, other: "Rows") -> Self:
        other = other._replace(
            first=other.first + len(self.first), last=other.last + len(self.first)
        )
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))


def _bounds(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ends = np.cumsum(sizes, dtype=np.int32)
    return np.repeat(ends - sizes.astype(np.int32), sizes), np.repeat(ends - 1, sizes)


def _require_finite(values: np.ndarray, columns: Columns) -> None:
    if values.shape[1] != len(columns):
        raise TenonError(
            f"It has {values.shape[1]} numbers in a step, and the spaces have {len(columns)}. Pass "
            "a log with the model's observations and actions."
        )
    for row, column in np.argwhere(~np.isfinite(values))[:1].tolist():
        raise TenonError(
            f"{columns.names[column]} is {values[row, column]} in row {row}. End the episode "
            "before it, as from_table does."
        )
