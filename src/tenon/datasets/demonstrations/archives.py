"""Reads and writes demonstrations as `.npz`. It also reads four layouts of other libraries."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tenon.datasets.demonstrations import columns, flat, loose
from tenon.datasets.demonstrations.episode import Array, Episode, split
from tenon.datasets.demonstrations.limits import require_room
from tenon.errors import TenonError, brief, fault
from tenon.spaces import description
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord
from tenon.storage.files import replacing
from tenon.storage.packing import pack, unpack

FORMAT = 2

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, tokenize.TokenError, SyntaxError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, MemoryError, OverflowError),
)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise TenonError(
            f"Its array {brief(name)} is damaged ({fault(error)}). Use another copy of the file."
        ) from error


class _Arrays:
    """An archive's arrays, each read only when it is asked for."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = {name.removesuffix(".npy") for name in archive.namelist()}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise TenonError(f"It is damaged: it has no array {brief(name)}. Use another copy.")
        with _reading(name), self._archive.open(f"{name}.npy") as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
        if flat.fits(self.names):
            raise TenonError(
                f"Its {name} is pickled, and Tenon never unpickles. If you trust the file, load it "
                "with numpy.load(path, allow_pickle=True), and build tenon.Demonstrations from "
                "the arrays."
            )
        actions = next((each for each in ("acts", "actions") if each in self.names), "acs")
        raise TenonError(
            f"Its {name} is pickled, as episodes of unequal lengths are, and Tenon never "
            "unpickles. If you trust the file, convert it: data = numpy.load(path, allow_pickle="
            "True); tenon.Demonstrations([{'observations': o, 'actions': a} for o, a in "
            f"zip(data['obs'], data['{actions}'])]).save('expert.npz')"
        )

    def named(self, name: str) -> Array:
        """Returns an array with its name, after checking that it has rows."""
        array = Array(name, self[name])
        array.rows()
        return array

    def get(self, name: str) -> Array | None:
        return self.named(name) if name in self.names else None


def read(path: Path) -> tuple[list[Episode], SpacePair | None, TableRecord | None]:
    if not zipfile.is_zipfile(path):
        raise TenonError(
            "It is no .npz archive or HDF5 file, or one that is cut off. Pass a whole file of "
            "either kind, or the folder of a Minari dataset."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            require_room(sum(member.file_size for member in archive.infolist()))
            arrays = _Arrays(archive)
            if "tenon_format" in arrays.names:
                return _own(arrays)
            for needed, reader in _FOREIGN.items():
                if arrays.names.issuperset(needed):
                    return reader(arrays), None, None
            if flat.fits(arrays.names):
                return flat.read(arrays.names, arrays.__getitem__), None, None
    except _DAMAGE as error:
        raise TenonError(f"It is damaged ({fault(error)}). Use another copy of it.") from error
    raise TenonError(
        f"Its arrays, {brief(sorted(arrays.names))}, are in no layout that Tenon knows. It needs "
        f"{'; or '.join([flat.NEEDED, *map(', '.join, _FOREIGN)])}. Or build tenon.Demonstrations "
        "from the arrays."
    )


def write(
    path: Path, episodes: Sequence[Episode], spaces: SpacePair | None, table: TableRecord | None
) -> None:
    series = {
        name: columns.joined([getattr(each, name) for each in episodes])
        for name in ("observations", "actions", "rewards", "masks")
        if getattr(episodes[0], name) is not None
    }
    flags = [-1 if each.terminated is None else each.terminated for each in episodes]
    contents = {
        "lengths": np.array([len(each) for each in episodes]),
        "observation_counts": np.array([columns.length(x.observations, "") for x in episodes]),
        "terminated": np.array(flags, np.int8),
        "spaces": spaces and [description.describe(space) for space in spaces],
        "table": table and {x: y for x, y in table._asdict().items() if x != "options"},
    }
    arrays: dict[str, Any] = {"tenon_format": np.array(FORMAT)}
    try:
        contents |= {name: columns.apply(loose.stored, each) for name, each in series.items()}
        arrays["structure"] = np.array(json.dumps(pack(contents, "", arrays)))
    except TypeError as error:
        raise TenonError(f"Couldn't write {path}: {error}. Use text or integers as keys.") from None
    require_room(sum(array.nbytes for array in arrays.values()))
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def _own(arrays: _Arrays) -> tuple[list[Episode], SpacePair | None, TableRecord | None]:
    with _reading("tenon_format"):
        version = int(arrays["tenon_format"].item())
    if version > FORMAT:
        raise TenonError(
            f"It is in format {version}, from a newer Tenon. This one reads up to format {FORMAT}: "
            "upgrade it."
        )
    with _reading("structure"):
        contents = unpack(json.loads(arrays["structure"].item()), arrays)
        spaces = contents["spaces"] and SpacePair(*map(description.rebuild, contents["spaces"]))
        table = contents.get("table") and TableRecord(**contents["table"], options={})

    def needed(name: str) -> Array:
        with _reading(name):
            return Array(name, columns.apply(loose.restored, contents[name]))

    def optional(name: str) -> Array | None:
        return None if contents.get(name) is None else needed(name)

    episodes = split(
        *map(needed, ("lengths", "observation_counts", "observations", "actions")),
        *map(optional, ("rewards", "terminated", "masks")),
    )
    return episodes, spaces, table


def _stable_baselines(arrays: _Arrays) -> list[Episode]:
    observations = Array("obs", arrays["obs"])
    if observations.values.dtype.kind in "US":
        raise TenonError(
            "Its obs are the names of image files, and Tenon opens no file that another names. "
            "Read the images, and build tenon.Demonstrations from the arrays."
        )
    starts = Array("episode_starts", arrays["episode_starts"].ravel()).whole_numbers(0, 1)
    lengths = Array("episode_starts", np.diff([0, *(np.flatnonzero(starts[1:]) + 1), len(starts)]))
    return split(lengths, lengths, observations, arrays.named("actions"), arrays.get("rewards"))


def _imitation(arrays: _Arrays) -> list[Episode]:
    actions, terminal = arrays.named("acts"), arrays.get("terminal")
    cuts = arrays.named("indices").whole_numbers(0, actions.rows())
    for row in np.flatnonzero(np.diff(cuts) < 0) + 1:
        raise TenonError(
            f"Its indices[{row}] is {cuts[row]}, after {cuts[row - 1]}, and they must rise. Write "
            "the file anew."
        )
    lengths = np.diff([0, *cuts, actions.rows()])
    return split(
        Array("indices", lengths),
        Array("indices", lengths + 1),
        arrays.named("obs"),
        actions,
        arrays.get("rews"),
        # `terminal` is also true at time limits, so only a false value is informative.
        terminal and Array("terminal", np.where(terminal.values.ravel(), -1, 0)),
    )


def _baselines(arrays: _Arrays) -> list[Episode]:
    observations, actions, rewards = arrays.named("obs"), arrays.named("acs"), arrays.get("rews")
    count = arrays["ep_rets"].size if "ep_rets" in arrays.names else actions.rows()
    for each in filter(None, (actions, observations, rewards)):
        if each.values.ndim < 2 or each.rows() != count:
            raise TenonError(
                f"Its {each.name}, of shape {each.values.shape}, doesn't have {count:,} episodes "
                "on its first axis and their steps on the second. Cut the arrays into episodes, "
                "and build tenon.Demonstrations from those."
            )

    def lengths(array: Array) -> Array:
        return Array(array.name, np.broadcast_to(array.values.shape[1], count))

    def in_a_row(array: Array) -> Array:
        return Array(array.name, array.values.reshape(-1, *array.values.shape[2:]))

    return split(
        lengths(actions),
        lengths(observations),
        in_a_row(observations),
        in_a_row(actions),
        rewards and in_a_row(rewards),
    )


_FOREIGN: dict[tuple[str, ...], Callable[[_Arrays], list[Episode]]] = {
    ("obs", "actions", "episode_starts"): _stable_baselines,
    ("obs", "acts", "indices"): _imitation,
    ("obs", "acs"): _baselines,
}
