"""The public collection of episodes."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tenon.data.demonstrations import archives, columns, datasets
from tenon.data.demonstrations.episode import Episode, in_episode
from tenon.errors import TenonError, brief, nearest
from tenon.settings.imitation import InMemory
from tenon.settings.values import PATH, one_of
from tenon.spaces.interface import Spaces
from tenon.spaces.leaves import MisfitError

_FORMATS = one_of("npz", "minari")


class Demonstrations(InMemory):
    """An expert's episodes.

    Each is a mapping of `observations` (T or T+1 raw values) and `actions` (T), and optionally of
    `rewards`, `terminated` and `masks`. Indexing and iterating give such mappings back.
    """

    def __init__(self, episodes: Iterable[Mapping[str, Any]]) -> None:
        if isinstance(episodes, str | os.PathLike | Mapping) or not isinstance(episodes, Iterable):
            raise TenonError(
                f"Demonstrations takes a list of episodes, not {brief(episodes)}. To read a file, "
                "call Demonstrations.load(path)."
            )
        self._episodes: list[Episode] = []
        self._spaces: Spaces | None = None
        for index, given in enumerate(episodes):
            with in_episode(index):
                self._episodes.append(given if isinstance(given, Episode) else Episode.of(given))
        if not self._episodes:
            raise TenonError("There are no episodes. Demonstrations need at least one.")
        self._episodes = _made_alike(self._episodes)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Demonstrations":
        """Reads a `.npz` file or a Minari dataset, in a layout that is told from the content."""
        path = PATH.read("path", path)
        try:
            path.stat()
            folder = datasets.data_folder(path)
            episodes, spaces = archives.read(path) if folder is None else datasets.read(folder)
            return gathered(episodes, spaces)
        except OSError as error:
            hint = nearest(path, map(str, path.parent.glob("*.npz")))
            raise TenonError(f"Can't read {path}: {error.strerror or error}.{hint}") from None
        except TenonError as error:
            raise TenonError(f"Can't use {path}. {error}") from error.__cause__

    def save(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Writes atomically. By default a name such as `expert-v0` gets a Minari dataset."""
        path = PATH.read("path", path)
        by_name = "minari" if datasets.is_named_as_one(path) else "npz"
        writer = datasets if _FORMATS.read("format", format or by_name) == "minari" else archives
        writer.write(path, self._episodes, self._spaces)

    @property
    def steps(self) -> int:
        return sum(map(len, self._episodes))

    @property
    def returns(self) -> list[float] | None:
        """Each episode's sum of rewards, or None if there are no rewards."""
        return [float(x.rewards.sum()) for x in self._episodes if x.rewards is not None] or None

    def __len__(self) -> int:
        return len(self._episodes)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (episode.as_mapping() for episode in self._episodes)

    def __getitem__(self, index: int | slice) -> Any:
        """An episode, or for a slice, Demonstrations."""
        if isinstance(index, slice):
            return gathered(self._episodes[index], self._spaces)
        return self._episodes[operator.index(index)].as_mapping()

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes of {self.steps:,} steps in memory>"


def gathered(episodes: Iterable[Any], spaces: Spaces | None) -> Demonstrations:
    """From Tenon's own episodes, with the spaces that they were played in, where known."""
    demonstrations = Demonstrations(episodes)
    demonstrations._spaces = spaces
    return demonstrations


def contents(demonstrations: Demonstrations) -> tuple[list[Episode], Spaces | None]:
    return demonstrations._episodes, demonstrations._spaces


def _made_alike(episodes: list[Episode]) -> list[Episode]:
    observations = columns.alike([each.observations for each in episodes], "observation")
    actions = columns.alike([each.actions for each in episodes], "action")
    episodes = [
        each
        if seen is each.observations and done is each.actions
        else replace(each, observations=seen, actions=done)
        for each, seen, done in zip(episodes, observations, actions, strict=True)
    ]
    for index, episode in enumerate(episodes):
        with in_episode(index):
            _require_alike(episodes[0], episode)
    return episodes


def _require_alike(first: Episode, episode: Episode) -> None:
    ours, theirs = first.shapes(), episode.shapes()
    for leaf in (leaf for leaf in ours | theirs if ours.get(leaf) != theirs.get(leaf)):
        here, there = (f"of shape {x[leaf]}" if leaf in x else "absent" for x in (theirs, ours))
        raise MisfitError(
            0, f"{leaf} is {here}, and in episode 0 it is {there}. Make all episodes alike."
        )


def from_setting(source: Demonstrations | str) -> Demonstrations:
    if isinstance(source, Demonstrations):
        return source
    # A file of settings has only this description of those that were in memory.
    if source.startswith("<") and source.endswith(" in memory>"):
        raise TenonError(
            f"The demonstrations were {source[1:-1]}, which weren't saved here. Pass them again, "
            "with --demonstrations or with load's settings={'demonstrations': ...}."
        )
    return Demonstrations.load(source)
