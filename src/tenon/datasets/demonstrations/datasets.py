"""Reads Minari datasets in each of their formats, and writes them as HDF5."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from tenon.datasets.demonstrations import arrow, columns, hdf5, streams
from tenon.datasets.demonstrations.columns import Columns
from tenon.datasets.demonstrations.damage import reading
from tenon.datasets.demonstrations.episode import Array, Episode, in_episode
from tenon.datasets.demonstrations.folders import METADATA, metadata_in, step_bytes
from tenon.datasets.demonstrations.limits import require_room
from tenon.errors import TenonError, brief, needing, warn
from tenon.spaces import tree
from tenon.spaces.interface import SpacePair
from tenon.spaces.varying import loose
from tenon.storage.files import PARTIAL, writing

_DATA = "main_data.hdf5"
_VARYING = "Tenon writes no text or values of varying size to a Minari dataset. Save a .npz."


def is_named_as_one(path: Path) -> bool:
    """Returns whether the name ends with a version, as Minari ids like `door/human-v2` do."""
    return re.search(r"-v\d+$", path.name) is not None


def data_folder(path: Path) -> Path | None:
    """Returns the data folder of a Minari dataset, or None if `path` is an unrelated file.

    `path` may be the dataset, its data folder, its HDF5 file or its metadata file.
    """
    if path.name in (_DATA, METADATA):
        return path.parent
    if not path.is_dir():
        return None
    return path if (path / METADATA).exists() else path / "data"


def read(folder: Path) -> tuple[list[Episode], SpacePair]:
    """Returns the episodes and the spaces of the dataset whose files are in `folder`."""
    if not (folder / METADATA).is_file():
        raise TenonError(
            f"It has no data/{METADATA}. Pass a Minari dataset's folder, a .npz or an HDF5 file."
        )
    minari = _minari()
    with reading(METADATA):
        metadata = metadata_in(folder, folder / METADATA)
        spaces = _spaces(minari, metadata)
    if (form := metadata.get("data_format")) in arrow.FORMATS:
        stored = arrow.read(folder, metadata, spaces)
    elif form == "hdf5":
        stored = _read_hdf5(minari, folder, spaces)
    else:
        raise TenonError(
            f"Its {METADATA} gives the data_format {brief(form)}. Pass a dataset in the format "
            f"hdf5, {' or '.join(arrow.FORMATS)}."
        )
    episodes: list[Episode] = []
    for index, saved in enumerate(stored):
        with in_episode(index):
            steps = columns.length(saved["actions"], "actions")
            episodes += streams.episodes_of(
                saved["observations"],
                saved["actions"],
                saved["rewards"],
                terminated=Array("terminations", saved["terminations"]).flags(steps),
                truncated=Array("truncations", saved["truncations"]).flags(steps),
                ends_with_outcome=True,
            )
    return episodes, spaces


def _read_hdf5(minari: Any, folder: Path, spaces: SpacePair) -> Iterator[dict[str, Any]]:
    """Yields each episode's series, after checking the file's size and links."""
    if not (folder / _DATA).is_file():
        raise TenonError(f"It has no data/{_DATA}. Use a whole copy of the dataset.")
    with reading(_DATA):
        with hdf5.opened(folder / _DATA) as arrays:
            steps = sum(x.size for name, x in arrays.items() if name.partition("/")[2] == "rewards")
            require_room(max(sum(x.nbytes for x in arrays.values()), steps * step_bytes(spaces)))
            count = len({name.partition("/")[0] for name in arrays})
        storage = minari.dataset.minari_storage.MinariStorage.read(folder)
        in_order = iter(storage.get_episodes(range(count)))
    for index in range(count):
        with reading(f"episode_{index} in {_DATA}"):
            saved = next(in_order)
        # Minari gives text as a list.
        yield columns.apply(lambda x: loose(x) if isinstance(x, list) else x, saved)


def write(path: Path, episodes: Sequence[Episode], spaces: SpacePair | None) -> None:
    minari = require_writable(path)
    if columns.is_loose((episodes[0].observations, episodes[0].actions)):
        raise TenonError(_VARYING)
    episodes, assumed = _completed(episodes)
    if spaces is None:
        assumed.append("its spaces are the widest that fit the values")
        seen = columns.joined([each.observations for each in episodes])
        spaces = SpacePair(
            _space_of(seen), _space_of(columns.joined([x.actions for x in episodes]))
        )
    require_plain_keys(spaces)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, ".", path.parent) as temporary:
            (dataset := Path(temporary, "dataset").absolute()).mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                dataset / "data", *spaces, jpeg_encoding=False
            )
            storage.update_episodes(_buffer(minari, each) for each in episodes)
            storage.update_metadata({"dataset_id": path.name, "minari_version": minari.__version__})
            if path.exists():
                path.rmdir()
            dataset.rename(path)
    if assumed:
        warn(f"To make {path} a Minari dataset, {'; '.join(assumed)}.")


def require_writable(path: Path) -> Any:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise TenonError(f"{path} exists, and a dataset is never replaced. Raise its version.")
    return _minari()


def require_plain_keys(spaces: Iterable[tree.Space]) -> None:
    """Checks that the spaces have fixed sizes, and no key that HDF5 would read as a path."""
    for space in spaces:
        if tree.varies(space):
            raise TenonError(_VARYING)
        for key in space if isinstance(space, gym_spaces.Dict) else ():
            if not isinstance(key, str) or key in ("", ".") or "/" in key or "\0" in key:
                raise TenonError(f"A Minari dataset can't hold the key {brief(key)}. Save a .npz.")
        require_plain_keys((tree.children(space) or {}).values())


def _minari() -> Any:
    with needing("minari", "A Minari dataset"):
        import h5py  # noqa: F401
        import minari
        import PIL  # noqa: F401
    return minari


def _spaces(minari: Any, metadata: dict[str, Any]) -> SpacePair:
    """Returns the stated spaces. Without them, Minari would import and run an environment."""
    stated = [metadata.get(key) for key in ("observation_space", "action_space")]
    if not all(stated):
        raise TenonError(
            f"Its {METADATA} lacks the spaces, and Tenon imports no environment that a file "
            "names. Load it with Minari, and build tenon.Demonstrations from its episodes."
        )
    return SpacePair(*map(minari.serialization.deserialize_space, stated))


def _completed(episodes: Sequence[Episode]) -> tuple[list[Episode], list[str]]:
    """Fills in what Minari requires. Also returns a list of what was made up or left out."""
    completed, assumed = [], {}
    for episode in episodes:
        if columns.length(seen := episode.observations, "") == len(episode):
            assumed["the last observation is repeated as the final one"] = True
            seen = columns.joined([seen, columns.cut(seen, slice(-1, None))])
        assumed["the rewards are 0"] = episode.rewards is None
        assumed["the masks are left out"] = episode.masks is not None
        if episode.terminated is None:
            assumed["episodes with an unknown end count as truncated"] = True
        rewards = np.zeros(len(episode)) if episode.rewards is None else episode.rewards
        completed.append(replace(episode, observations=seen, rewards=rewards))
    return completed, [text for text, applies in assumed.items() if applies]


def _space_of(series: Columns) -> tree.Space:
    if isinstance(series, dict):
        return gym_spaces.Dict([(key, _space_of(each)) for key, each in series.items()])
    if isinstance(series, tuple):
        return gym_spaces.Tuple(map(_space_of, series))
    if series.dtype.kind == "f":
        return gym_spaces.Box(-np.inf, np.inf, series.shape[1:], series.dtype)
    if series.dtype.kind == "b":
        return gym_spaces.Box(0, 1, series.shape[1:], series.dtype)
    limits = np.iinfo(series.dtype)
    return gym_spaces.Box(limits.min, limits.max, series.shape[1:], series.dtype)


def _buffer(minari: Any, episode: Episode) -> Any:
    is_last = np.arange(len(episode)) == len(episode) - 1
    return minari.data_collector.EpisodeBuffer(
        observations=episode.observations,
        actions=episode.actions,
        rewards=episode.rewards,
        terminations=is_last & bool(episode.terminated),
        truncations=is_last & (not episode.terminated),
        infos={},
    )
