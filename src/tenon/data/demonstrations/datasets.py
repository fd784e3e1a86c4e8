"""Demonstrations as Minari datasets, in its HDF5 format."""

import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from tenon.data.demonstrations import columns
from tenon.data.demonstrations.columns import Columns
from tenon.data.demonstrations.episode import Episode, in_episode
from tenon.data.demonstrations.limits import require_room
from tenon.errors import TenonError, brief, fault, needing, warn
from tenon.spaces import tree
from tenon.spaces.interface import SpacePair
from tenon.spaces.varying import loose
from tenon.storage.files import PARTIAL, writing

_DATA, _METADATA = "main_data.hdf5", "metadata.json"
_MAX_METADATA_BYTES = 2**26
_VARYING = "Tenon writes no text or values of varying size to a Minari dataset. Save a .npz."
_DAMAGE = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AssertionError,
    AttributeError,
    RuntimeError,
)


def is_named_as_one(path: Path) -> bool:
    """Minari's ids end with a version, as in `door/human-v2`."""
    return re.search(r"-v\d+$", path.name) is not None


def data_folder(path: Path) -> Path | None:
    """Where the files are, if `path` is a dataset, its data folder, or one of the two files."""
    if path.name in (_DATA, _METADATA):
        return path.parent
    if not path.is_dir():
        return None
    return path if (path / _METADATA).exists() else path / "data"


def read(folder: Path) -> tuple[list[Episode], SpacePair]:
    if not ((folder / _DATA).is_file() and (folder / _METADATA).is_file()):
        raise TenonError(
            f"It has no data/{_DATA} and data/{_METADATA}. Pass a Minari dataset in the HDF5 "
            "format, or a .npz file."
        )
    minari = _minari()
    with _reading(_METADATA):
        _require_spaces(folder / _METADATA)
        storage = minari.dataset.minari_storage.MinariStorage.read(folder)
        spaces = SpacePair(storage.observation_space, storage.action_space)
    with _reading(_DATA):
        count = _count_episodes(folder / _DATA, spaces)
        in_order = iter(storage.get_episodes(range(count)))
    episodes: list[Episode] = []
    for index in range(count):
        with _reading(f"episode_{index} in {_DATA}"), in_episode(index):
            saved = next(in_order)
            series = {key: saved[key] for key in ("observations", "actions", "rewards")}
            # Minari gives text as a list.
            series = columns.apply(lambda x: loose(x) if isinstance(x, list) else x, series)
            if not np.size(flags := saved["terminations"]):
                raise ValueError("its terminations are empty")
            episodes.append(Episode(**series, terminated=bool(flags[-1])))
    return episodes, spaces


@contextmanager
def _reading(part: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise TenonError(f"Its {part} is damaged ({fault(error)}). Use another copy.") from error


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
    """HDF5 takes a key as a path."""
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


def _require_spaces(file: Path) -> None:
    """Without them, Minari would import and run the environment that the file names."""
    if file.stat().st_size > _MAX_METADATA_BYTES:
        raise TenonError(f"Its {_METADATA} is larger than {_MAX_METADATA_BYTES:,} bytes. Trim it.")
    metadata = json.loads(file.read_bytes())
    if not (metadata.get("observation_space") and metadata.get("action_space")):
        raise TenonError(
            f"Its {_METADATA} lacks the spaces, and Tenon imports no environment that a file "
            "names. Load it with Minari, and build tenon.Demonstrations from its episodes."
        )


def _count_episodes(file: Path, spaces: SpacePair) -> int:
    """Also refuses a file that is too large, or that leads to other files."""
    import h5py

    # Images may be stored as JPEG, so a dataset's own size says too little.
    step_bytes = sum(
        math.prod(leaf.shape or ()) * np.dtype(leaf.dtype).itemsize
        for name, space in spaces._asdict().items()
        for _, leaf in tree.leaves(space, name)
    )
    with h5py.File(file, "r") as root:
        links: list[tuple[str, Any]] = []
        root.visititems_links(lambda name, link: links.append((name, link)))
        items = [root[name] if isinstance(link, h5py.HardLink) else None for name, link in links]
        arrays = [item for item in items if isinstance(item, h5py.Dataset)]
        if any(item is None for item in items) or any(x.external or x.is_virtual for x in arrays):
            raise TenonError("It holds links, which Tenon doesn't follow. Copy the data into it.")
        steps = sum(
            x.size for x in arrays if x.name.count("/") == 2 and x.name.endswith("/rewards")
        )
        require_room(max(sum(array.nbytes for array in arrays), steps * step_bytes))
        return len(root)


def _completed(episodes: Sequence[Episode]) -> tuple[list[Episode], list[str]]:
    """With all that Minari needs, and a list of what had to be made up or left out."""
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
