"""Size checks that apply to a Minari dataset's folder in every format."""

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


def metadata_in(folder: Path, file: Path) -> dict[str, Any]:
    """Reads the metadata file of a dataset or an episode, unless it is too large."""
    if file.stat().st_size > _MAX_METADATA_BYTES:
        raise TenonError(
            f"Its {file.relative_to(folder)} is larger than {_MAX_METADATA_BYTES:,} bytes. Trim it."
        )
    return json.loads(file.read_bytes())


def step_bytes(spaces: SpacePair) -> int:
    """Returns a step's size in memory. JPEG images make the size on disk an underestimate."""
    return sum(
        math.prod(leaf.shape or ()) * np.dtype(leaf.dtype).itemsize
        for name, space in spaces._asdict().items()
        for _, leaf in tree.leaves(space, name)
    )
