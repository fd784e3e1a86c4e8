"""This module holds the checks that a Minari dataset's folder gets in every format."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from tenon.errors import TenonError
from tenon.spaces import tree
from tenon.spaces.interface import SpacePair

METADATA = "metadata.json"
_MAX_METADATA_BYTES = 2**26


def inside(folder: Path, path: Path) -> Path:
    """Returns the path, and refuses a symbolic link that leads out of the folder."""
    if not path.resolve().is_relative_to(folder.resolve()):
        raise TenonError(
            f"Its {path.relative_to(folder)} is a link to a place outside it, which Tenon doesn't "
            "follow. Copy the data into it."
        )
    return path


def metadata_in(folder: Path, file: Path) -> dict[str, Any]:
    """Returns what the dataset's or an episode's file of metadata says."""
    if inside(folder, file).stat().st_size > _MAX_METADATA_BYTES:
        raise TenonError(
            f"Its {file.relative_to(folder)} is larger than {_MAX_METADATA_BYTES:,} bytes. Trim it."
        )
    return json.loads(file.read_bytes())


def step_bytes(spaces: SpacePair) -> int:
    """Returns a step's size in memory. Images may be stored as JPEG, so files say too little."""
    return sum(
        math.prod(leaf.shape or ()) * np.dtype(leaf.dtype).itemsize
        for name, space in spaces._asdict().items()
        for _, leaf in tree.leaves(space, name)
    )
