"""Opens HDF5 files safely, and reads the layouts of D4RL and d3rlpy."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from tenon.datasets.demonstrations import flat
from tenon.datasets.demonstrations.damage import reading
from tenon.datasets.demonstrations.episode import MAX_EPISODES, Array, Episode, in_episode
from tenon.datasets.demonstrations.limits import require_room
from tenon.errors import TenonError, brief, needing

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_one(path: Path) -> bool:
    """Returns whether the file has HDF5's signature, which may come after a user block."""
    size = path.stat().st_size
    with path.open("rb") as file:
        for offset in (0, *(2**power for power in range(9, size.bit_length()))):
            file.seek(offset)
            if file.read(len(_SIGNATURE)) == _SIGNATURE:
                return True
    return False


@contextmanager
def opened(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the file's unread arrays by name. Refuses a file with links or external data."""
    with needing("minari", "An HDF5 file"):
        import h5py
    with h5py.File(path, "r") as root:
        links: list[tuple[str, Any]] = []
        root.visititems_links(lambda name, link: links.append((name, link)))
        items = {name: root[name] for name, link in links if isinstance(link, h5py.HardLink)}
        arrays = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        if len(items) < len(links) or any(x.external or x.is_virtual for x in arrays.values()):
            raise TenonError("It holds links, which Tenon doesn't follow. Copy the data into it.")
        yield arrays


def read(path: Path) -> list[Episode]:
    """Returns the episodes of a file in the flat layout, or in d3rlpy 2's."""
    with reading("HDF5 structure"), opened(path) as arrays:
        if flat.fits(arrays):
            require_room(sum(arrays[name].nbytes for name in flat.used(arrays)))
            return flat.read(arrays, lambda name: _numbers(arrays, name))
        if {"columns", "num_episodes"} <= arrays.keys():
            require_room(sum(array.nbytes for array in arrays.values()))
            return _by_episode(arrays)
    tops = sorted({name.partition("/")[0] for name in arrays})
    raise TenonError(
        f"Its contents, {brief(tops)}, are in no layout that Tenon knows. It needs {flat.NEEDED}; "
        "or d3rlpy's columns, num_episodes. Of a Minari dataset, pass the folder. Or build "
        "tenon.Demonstrations from the arrays."
    )


def _numbers(arrays: dict[str, Any], name: str) -> np.ndarray:
    if name not in arrays:
        raise TenonError(f"It is damaged: it has no array {brief(name)}. Use another copy.")
    with reading(f"array {brief(name)}"):
        # The size of a non-numeric array is unknown until it is read.
        if arrays[name].dtype.base.kind not in "biuf" or arrays[name].shape is None:
            raise TenonError(f"Its {name} holds no plain numbers. Write it as an array of them.")
        return np.asarray(arrays[name][()])


def _by_episode(arrays: dict[str, Any]) -> list[Episode]:
    """Reads d3rlpy 2's layout, in which episode 7 has `actions_7`, `observations_7_0` and so on."""

    def series(name: str) -> Any:
        parts = takewhile(arrays.__contains__, (f"{name}_{index}" for index in count()))
        return tuple(_numbers(arrays, part) for part in parts) or _numbers(arrays, name)

    def single(name: str, most: int) -> int:
        numbers = Array(name, _numbers(arrays, name).ravel()).whole_numbers(0, most)
        if numbers.size != 1:
            raise TenonError(f"Its {name} is {brief(numbers)}. Write it as one number.")
        return int(numbers[0])

    total = single("num_episodes", MAX_EPISODES)
    if f"actions_{total}" in arrays:
        raise TenonError(f"Its num_episodes is {total:,}, and it holds more. Write the file anew.")
    episodes = []
    for index in range(total):
        seen, done, paid = (series(f"{x}_{index}") for x in ("observations", "actions", "rewards"))
        terminated = bool(single(f"terminated_{index}", 1))
        with in_episode(index):
            episodes.append(Episode(seen, done, paid, terminated))
    return episodes
