"""One episode of demonstrations, and the splitting of a file's flat arrays into episodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tenon.datasets.demonstrations import columns
from tenon.datasets.demonstrations.columns import Columns
from tenon.errors import TenonError, brief
from tenon.spaces.leaves import MisfitError

MAX_EPISODES = 1_000_000
_MAX_STEPS = 10**12

SERIES = {"observations": "observation", "actions": "action", "masks": "mask"}


@dataclass(frozen=True, eq=False)
class Episode:
    observations: Columns
    """One observation per action, optionally followed by the final observation."""
    actions: Columns
    rewards: np.ndarray | None = None
    terminated: bool | None = None
    """Whether the episode terminated, or None if that is unknown."""
    masks: Columns | None = None

    def __post_init__(self) -> None:
        if not (steps := len(self)):
            raise TenonError("It has no actions. Leave it out.")
        for key, most in (("observations", steps + 1), ("masks", steps + 1), ("rewards", steps)):
            series = getattr(self, key)
            if series is not None and not steps <= (found := columns.length(series, key)) <= most:
                raise TenonError(
                    f"It has {steps} actions and {found} {key}. Give it "
                    f"{' or '.join(map(str, range(steps, most + 1)))} {key}. A tuple is read as "
                    "steps; write a Tuple space's columns as {0: first, 1: second}."
                )
        if self.rewards is not None:
            if np.size(self.rewards) != steps or not isinstance(self.rewards, np.ndarray):
                raise TenonError(f"Its rewards are {brief(self.rewards)}. Give one number a step.")
            object.__setattr__(self, "rewards", self.rewards.reshape(steps).astype(float))
        if self.masks is not None:
            object.__setattr__(self, "masks", columns.cut(self.masks, slice(steps)))

    def __len__(self) -> int:
        return columns.length(self.actions, "actions")

    def as_mapping(self) -> dict[str, Any]:
        present = {key: value for key, value in vars(self).items() if value is not None}
        return {key: columns.steps(x) if key in SERIES else x for key, x in present.items()}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns each leaf's shape, which must be the same in all episodes of a set."""
        return {
            leaf: shape
            for key, name in {**SERIES, "rewards": "reward"}.items()
            if getattr(self, key) is not None
            for leaf, shape in columns.shapes(getattr(self, key), name).items()
        }


@contextmanager
def in_episode(index: int) -> Iterator[None]:
    """Adds the episode number, and the row if known, to an error. Both count from 0."""
    try:
        yield
    except TenonError as error:
        row = f", row {error.row}" if isinstance(error, MisfitError) else ""
        raise TenonError(f"Demonstrations, episode {index}{row}: {error}") from None


class Array(NamedTuple):
    """An array from a file, with its name in that file."""

    name: str
    values: Any

    def rows(self) -> int:
        return columns.length(self.values, self.name)

    def whole_numbers(self, least: int, most: int) -> np.ndarray:
        values = self.values
        if not isinstance(values, np.ndarray) or values.ndim != 1 or values.dtype.kind in "OSU":
            raise TenonError(f"Its {self.name} is {brief(values)}. It needs one row of numbers.")
        real = values.astype(float)
        for row in np.flatnonzero(real != np.rint(real).clip(least, most)):
            raise TenonError(
                f"Its {self.name}[{row}] is {values[row]}, and must be a whole number from {least} "
                f"to {most:,}. Write the file anew."
            )
        return values.astype(np.int64)

    def flags(self, steps: int) -> np.ndarray:
        """Returns a boolean for each step, from a row or a column of zeros and ones."""
        if self.rows() != steps or np.size(self.values) != steps:
            raise TenonError(
                f"Its {self.name} has the shape {np.shape(self.values)}, and there are {steps:,} "
                "actions. Write it anew, with one flag for each."
            )
        return Array(self.name, np.ravel(self.values)).whole_numbers(0, 1).astype(bool)


def split(
    lengths: Array,
    observed: Array,
    observations: Array,
    actions: Array,
    rewards: Array | None,
    terminated: Array | None = None,
    masks: Array | None = None,
) -> list[Episode]:
    """Splits concatenated arrays into episodes. In `terminated`, -1 means unknown."""
    if (count := lengths.rows()) > MAX_EPISODES:
        raise TenonError(f"It has more than {MAX_EPISODES:,} episodes. Keep fewer.")
    for each in (observed, terminated):
        if each is not None and each.rows() != count:
            raise TenonError(
                f"Its {each.name} has {each.rows():,} rows, and by its {lengths.name} there are "
                f"{count:,} episodes. Write the file anew."
            )

    def pieces(series: Array | None, sizes: Array) -> list[Any]:
        if series is None:
            return [None] * count
        counts = sizes.whole_numbers(0, _MAX_STEPS)
        if series.rows() != counts.sum():
            raise TenonError(
                f"Its {series.name} has {series.rows():,} rows, and by its {sizes.name} the "
                f"episodes need {counts.sum():,}. Write the file anew."
            )
        ends = np.cumsum(counts).tolist()
        return [columns.cut(series.values, slice(*x)) for x in pairwise([0, *ends])]

    flags = np.full(count, -1) if terminated is None else terminated.whole_numbers(-1, 1)
    episodes: list[Episode] = []
    for parts in zip(
        pieces(observations, observed),
        pieces(actions, lengths),
        pieces(rewards, lengths),
        [None if flag < 0 else bool(flag) for flag in flags.tolist()],
        pieces(masks, lengths),
        strict=True,
    ):
        with in_episode(len(episodes)):
            episodes.append(Episode(*parts))
    return episodes
