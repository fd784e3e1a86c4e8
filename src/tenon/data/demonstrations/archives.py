"""Demonstrations in `.npz` files: Tenon's own layout, and three of other libraries'."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tenon.data.demonstrations import columns, loose
from tenon.data.demonstrations.episode import Episode, split
from tenon.data.demonstrations.limits import require_room
from tenon.errors import TenonError, brief
from tenon.spaces import description
from tenon.spaces.interface import Spaces
from tenon.storage.files import replacing
from tenon.storage.packing import pack, unpack

FORMAT = 2

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, tokenize.TokenError, SyntaxError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, MemoryError, OverflowError),
)


class _Arrays:
    """An archive's arrays, each read only when it is asked for."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = {name.removesuffix(".npy") for name in archive.namelist()}

    def __getitem__(self, name: str) -> np.ndarray:
        with self._archive.open(f"{name}.npy") as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
        actions = next((each for each in ("acts", "actions") if each in self.names), "acs")
        raise TenonError(
            f"Its {name} is pickled, as episodes of unequal lengths are, and Tenon never "
            "unpickles. If you trust the file, convert it: data = numpy.load(path, allow_pickle="
            "True); tenon.Demonstrations([{'observations': o, 'actions': a} for o, a in "
            f"zip(data['obs'], data['{actions}'])]).save('expert.npz')"
        )

    def get(self, name: str) -> np.ndarray | None:
        return self[name] if name in self.names else None


def read(path: Path) -> tuple[list[Episode], Spaces | None]:
    if not zipfile.is_zipfile(path):
        raise TenonError(
            "It is no .npz archive, or one that is cut off. Pass a whole .npz file, or the folder "
            "of a Minari dataset."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            require_room(sum(member.file_size for member in archive.infolist()))
            arrays = _Arrays(archive)
            if "tenon_format" in arrays.names:
                return _own(arrays)
            for needed, reader in _FOREIGN.items():
                if arrays.names.issuperset(needed):
                    return reader(arrays), None
    except _DAMAGE as error:
        raise TenonError(f"It is damaged ({error}). Use another copy of it.") from error
    raise TenonError(
        f"Its arrays, {brief(sorted(arrays.names))}, are in no layout that Tenon knows. It needs "
        f"{'; or '.join(map(', '.join, _FOREIGN))}. Or build tenon.Demonstrations from the arrays."
    )


def write(path: Path, episodes: Sequence[Episode], spaces: Spaces | None) -> None:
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


def _own(arrays: _Arrays) -> tuple[list[Episode], Spaces | None]:
    if (version := int(arrays["tenon_format"])) > FORMAT:
        raise TenonError(
            f"It is in format {version}, from a newer Tenon. This one reads up to format {FORMAT}: "
            "upgrade it."
        )
    contents = unpack(json.loads(arrays["structure"].item()), arrays)
    episodes = split(
        *(contents[name] for name in ("lengths", "observation_counts")),
        *(columns.apply(loose.restored, contents[name]) for name in ("observations", "actions")),
        *(contents.get(name) for name in ("rewards", "terminated", "masks")),
    )
    return episodes, contents["spaces"] and Spaces(*map(description.rebuild, contents["spaces"]))


def _stable_baselines(arrays: _Arrays) -> list[Episode]:
    observations, starts = arrays["obs"], arrays["episode_starts"].ravel()
    if observations.dtype.kind in "US":
        raise TenonError(
            "Its obs are the names of image files, and Tenon opens no file that another names. "
            "Read the images, and build tenon.Demonstrations from the arrays."
        )
    lengths = np.diff([0, *(np.flatnonzero(starts[1:]) + 1), len(starts)])
    return split(lengths, lengths, observations, arrays["actions"], arrays.get("rewards"))


def _imitation(arrays: _Arrays) -> list[Episode]:
    actions, terminal = arrays["acts"], arrays.get("terminal")
    lengths = np.diff([0, *arrays["indices"].astype(np.int64), len(actions)])
    # `terminal` is true at time limits too, so only a false one says anything.
    terminated = None if terminal is None else np.where(terminal, -1, 0)
    return split(lengths, lengths + 1, arrays["obs"], actions, arrays.get("rews"), terminated)


def _baselines(arrays: _Arrays) -> list[Episode]:
    observations, actions, rewards = arrays["obs"], arrays["acs"], arrays.get("rews")
    returns = arrays.get("ep_rets")
    if actions.ndim < 2 or (returns is not None and returns.size != len(actions)):
        raise TenonError(
            "Its obs and acs don't have episodes on their first axis. Cut them into episodes, and "
            "build tenon.Demonstrations from those."
        )

    def lengths(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array.shape[1], len(array))

    def flat(array: np.ndarray) -> np.ndarray:
        return array.reshape(-1, *array.shape[2:])

    rewards = None if rewards is None else flat(rewards)
    return split(
        lengths(actions), lengths(observations), flat(observations), flat(actions), rewards
    )


_FOREIGN: dict[tuple[str, ...], Callable[[_Arrays], list[Episode]]] = {
    ("obs", "actions", "episode_starts"): _stable_baselines,
    ("obs", "acts", "indices"): _imitation,
    ("obs", "acs"): _baselines,
}
