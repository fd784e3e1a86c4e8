"""The public `Demonstrations` class, a collection of episodes."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from tenon.datasets.demonstrations import archives, columns, datasets, hdf5, mappings
from tenon.datasets.demonstrations.episode import Episode, in_episode
from tenon.errors import TenonError, brief, escaping_output, nearest, needing
from tenon.settings.sources import InMemory
from tenon.settings.table import SUFFIXES, TABLE_OPTIONS, TableOptions
from tenon.settings.values import PATH, one_of
from tenon.spaces.declared import Spaces
from tenon.spaces.interface import SpacePair
from tenon.spaces.leaves import MisfitError
from tenon.spaces.table_record import TableRecord

_FORMATS = one_of("npz", "minari")


class Demonstrations(InMemory):
    """Episodes to learn from: an expert's, or the log of any controller.

    Each episode is a mapping of `observations` (T or T+1 raw values) and `actions` (T), and
    optionally `rewards`, `terminated`, `truncated`, `next_observations` and `masks`. A mapping that
    spans resets is split into its episodes. Indexing and iterating give one mapping per episode.
    """

    def __init__(self, episodes: Iterable[Mapping[str, Any]]) -> None:
        if isinstance(episodes, str | os.PathLike | Mapping) or not isinstance(episodes, Iterable):
            raise TenonError(
                f"Demonstrations takes a list of episodes, not {brief(episodes)}. To read a file, "
                "call Demonstrations.load(path)."
            )
        self._episodes: list[Episode] = []
        self._spaces: SpacePair | None = None
        self._table: TableRecord | None = None
        self._functions: dict[str, Any] = {}
        """The table's `reward` and `terminated`, if they were functions."""
        origins: list[int] = []
        for index, given in enumerate(episodes):
            with in_episode(index):
                found = [given] if isinstance(given, Episode) else mappings.episodes_of(given)
            self._episodes += found
            origins += [index] * len(found)
        if not self._episodes:
            raise TenonError("There are no episodes. Demonstrations need at least one.")
        self._episodes = _made_alike(self._episodes, origins)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Demonstrations":
        """Reads a `.npz`, an HDF5 file or a Minari dataset. The content determines the layout."""
        path = PATH.read("path", path)
        if path.suffix.lower() in SUFFIXES:
            raise TenonError(
                f"{path} is a table, so say what its columns are: with Demonstrations.from_table, "
                "or with --data, --observations and --actions."
            )
        try:
            path.stat()
            if (folder := datasets.data_folder(path)) is not None:
                return gathered(*datasets.read(folder))
            if hdf5.is_one(path):
                return gathered(hdf5.read(path), None)
            return gathered(*archives.read(path))
        except OSError as error:
            others = (x for kind in ("npz", "h5", "hdf5") for x in path.parent.glob(f"*.{kind}"))
            hint = nearest(path, (str(other) for other in others if other != path))
            raise TenonError(f"Can't read {path}: {error.strerror or error}.{hint}") from None
        except TenonError as error:
            raise TenonError(f"Can't use {path}. {error}") from error.__cause__

    @staticmethod
    def from_table(
        source: Any,
        *,
        observations: Any,
        actions: Any,
        reward: Any = None,
        time: str | Sequence[str] | None = None,
        episode: str | None = None,
        terminated: Any = None,
        truncated: Any = None,
        next_observations: Any = None,
        tags: Sequence[str] | None = None,
        time_unit: str | None = None,
        period: Any = None,
        hold: Any = None,
        bounds: Mapping[str, Sequence[float]] | None = None,
        choices: Mapping[str, Sequence[str]] | None = None,
        day_first: bool | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        quiet: bool = False,
    ) -> "Demonstrations":
        """Reads a log that has a row for each step, and prints what it kept, dropped and assumed.

        An episode is truncated at a gap in time, and at a row that can't be used.

        Args:
            source: A CSV, TSV, Parquet or Excel file, a DataFrame, or a list of those.
            observations: A column's name for a scalar, a list of names for a vector, or a mapping
                of those for a Dict.
            actions: Like `observations`. A row's action is the one taken on its observation.
            reward: A column, or a function `(row, after)`. Both arguments map column names to
                arrays: `row` holds the rows, and `after` holds the rows that follow them.
            time: The column of times, or a list of the date column and the time-of-day column.
            episode: A column that identifies the episode, or the unit of a plant.
            terminated: Like `reward`. It flags the steps at which an episode terminates.
            truncated: Like `reward`. It flags the last row before a reset at a time limit.
            next_observations: Like `observations`, if each row also holds its next observation.
            tags: The column of names and the column of values, if each row holds one reading.
                The other arguments then name tags, apart from `time` and `episode`.
            time_unit: The unit of numeric times: `"ns"`, `"us"`, `"ms"`, `"s"`, `"min"`, `"h"`,
                `"d"`, or `"excel"` for Excel's days.
            period: The duration of a step, in seconds or as text such as `"15min"`. The default is
                the usual time between rows. With a longer period, a step sums its rows' rewards and
                averages their actions.
            hold: The longest time for which a value is carried forward over blanks, or a mapping
                from columns to such times. Without `time`, it is a number of rows.
            bounds: The lowest and highest valid value, by column. For an action they define the
                space. A row with a value outside them is dropped.
            choices: For each text column, the words that stand for 0, 1 and so on.
            day_first: Whether 01/02/2025 is in February, if the dates are ambiguous.
            decimal: The decimal mark, `"."` or `","`, if the numbers are ambiguous.
            sheet: The workbook sheet to read, if several sheets have the columns.
            encoding: The encoding of a text file that isn't UTF-8.
            quiet: Whether to print nothing.
        """
        given = {name: value for name, value in locals().items() if name in TABLE_OPTIONS}
        demonstrations, summary = read_table(source, TableOptions(**given))
        if not quiet:
            with escaping_output():
                print("\n  ".join(summary), flush=True)
        return demonstrations

    def save(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Saves atomically: as Minari for a name like `expert-v0`, else `.npz`, or as `format`."""
        path = PATH.read("path", path)
        by_name = "minari" if datasets.is_named_as_one(path) else "npz"
        if _FORMATS.read("format", format or by_name) == "minari":
            datasets.write(path, self._episodes, self._spaces)
        else:
            archives.write(path, self._episodes, self._spaces, self._table)

    @property
    def spaces(self) -> Spaces:
        """The spaces that the episodes were recorded in, or that a table's columns suggest."""
        if self._spaces is None:
            raise TenonError(
                "These episodes don't say what their spaces are. Name an environment, or make "
                "tenon.Spaces(observation_space, action_space)."
            )
        return Spaces(*self._spaces, table=self._table)

    @property
    def choices(self) -> dict[str, list[str]]:
        """For each text column of a table, the words that 0, 1 and so on stand for."""
        return deepcopy(self._table.choices) if self._table else {}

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
        """Returns one episode as a mapping, or a `Demonstrations` for a slice."""
        if isinstance(index, slice):
            table = self._table and self._table._replace(options={})
            return gathered(self._episodes[index], self._spaces, table, self._functions)
        return self._episodes[operator.index(index)].as_mapping()

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes of {self.steps:,} steps in memory>"


def gathered(
    episodes: Iterable[Any],
    spaces: SpacePair | None,
    table: TableRecord | None = None,
    functions: Mapping[str, Any] | None = None,
) -> Demonstrations:
    """Builds `Demonstrations` from Tenon's own episodes, with their spaces if those are known."""
    demonstrations = Demonstrations(episodes)
    demonstrations._spaces, demonstrations._table = spaces, table
    demonstrations._functions = dict(functions or {})
    return demonstrations


def read_table(
    source: Any, options: TableOptions, flags: dict[str, Any] | None = None
) -> tuple[Demonstrations, list[str]]:
    """Returns a table's demonstrations and a summary. `flags` are its command-line options."""
    with needing("tables", "Reading a table"):
        from tenon.datasets.tables.episodes import read_episodes
    episodes, spaces, record, _, summary = read_episodes(source, options)
    functions = {x: y for x in ("reward", "terminated") if callable(y := getattr(options, x))}
    return gathered(episodes, spaces, record._replace(options=flags or {}), functions), summary


def table_of(demonstrations: Demonstrations) -> TableRecord | None:
    return demonstrations._table


def functions_of(demonstrations: Demonstrations) -> dict[str, Any]:
    return demonstrations._functions


def contents(demonstrations: Demonstrations) -> tuple[list[Episode], SpacePair | None]:
    return demonstrations._episodes, demonstrations._spaces


def _made_alike(episodes: list[Episode], origins: list[int]) -> list[Episode]:
    """Returns the episodes in one form. `origins` are their indices in the user's input."""
    observations = columns.alike([each.observations for each in episodes], "observation")
    actions = columns.alike([each.actions for each in episodes], "action")
    episodes = [
        each
        if seen is each.observations and done is each.actions
        else replace(each, observations=seen, actions=done)
        for each, seen, done in zip(episodes, observations, actions, strict=True)
    ]
    for index, episode in zip(origins, episodes, strict=True):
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


def from_setting(source: Demonstrations | str, name: str = "demonstrations") -> Demonstrations:
    if isinstance(source, Demonstrations):
        return source
    # A saved settings file holds only this description of in-memory demonstrations.
    if source.startswith("<") and source.endswith(" in memory>"):
        raise TenonError(
            f"The {name} were {source[1:-1]}, which weren't saved here. Pass them again, "
            f"with --{name} or with load's settings={{{name!r}: ...}}."
        )
    return Demonstrations.load(source)
