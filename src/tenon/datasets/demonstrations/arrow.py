"""Reads the episodes of a Minari dataset in the Arrow or the Parquet format.

Minari's own reader treats each batch of rows as an episode, so it misreads long episodes.
"""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from tenon.datasets.demonstrations import columns
from tenon.datasets.demonstrations.damage import reading
from tenon.datasets.demonstrations.folders import METADATA, metadata_in, step_bytes
from tenon.datasets.demonstrations.limits import require_room
from tenon.errors import TenonError, needing
from tenon.spaces import tree
from tenon.spaces.interface import SpacePair
from tenon.spaces.varying import loose

FORMATS = ("arrow", "parquet")

_SCALARS = ("rewards", "terminations", "truncations")
_COLUMNS = ["observations", "actions", *_SCALARS]
_BATCH_ROWS = 4096
# Minari has Arrow write each block of this many rows in its own thread, so their order can vary.
_MAX_ORDERED_ROWS = 2**17


def read(folder: Path, metadata: dict[str, Any], spaces: SpacePair) -> Iterator[dict[str, Any]]:
    """Yields each episode's arrays under Minari's names, after checking the total size."""
    form = metadata["data_format"]
    with needing("tables", f"A Minari dataset in the {form.title()} format"):
        import pyarrow as pa
        import pyarrow.dataset
    with reading(METADATA):
        present = sum(each.name.isdecimal() for each in folder.iterdir())
        count = max(int(metadata.get("total_episodes", 0)), present)
    sources, size, least = [], 0, step_bytes(spaces)
    for index in range(count):
        with reading(f"episode {index}", pa.ArrowException):
            source = pyarrow.dataset.dataset(_files(folder, index, form), format=form)
            width = sum(_width(source.schema.field(name).type) for name in _COLUMNS)
            rows = source.count_rows()
        require_room(size := size + rows * max(width, least))
        if rows > _MAX_ORDERED_ROWS:
            raise TenonError(
                f"Its episode {index} has {rows:,} rows, and in this format Minari may write more "
                f"than {_MAX_ORDERED_ROWS:,} out of order. Write the dataset as HDF5, or with "
                "shorter episodes."
            )
        sources.append(source)
    taken = 0
    for index, source in enumerate(sources):
        with reading(f"episode {index}", pa.ArrowException):
            batches = []
            for batch in source.to_batches(columns=_COLUMNS, batch_size=_BATCH_ROWS):
                batch.validate(full=True)
                # The size of text is unknown until it is read.
                require_room(taken := taken + batch.nbytes)
                batches.append(batch)
            table = pa.Table.from_batches(batches)
            series = _series(table, _steps(folder, index, len(table)), spaces)
        yield series


def _files(folder: Path, index: int, form: str) -> list[str]:
    found = (folder / str(index)).glob(f"part-*.{form}")
    # Sorting by length first puts the parts in numerical order.
    if not (files := sorted(found, key=lambda file: (len(file.name), file.name))):
        raise TenonError(f"It has no {index}/part-0.{form}. Use a whole copy of the dataset.")
    # Arrow might mistake a relative path with a colon for a URI.
    return [str(file.absolute()) for file in files]


def _steps(folder: Path, index: int, rows: int) -> int:
    """Returns an episode's number of actions. Minari pads them to its number of observations."""
    steps = rows - 1
    if (file := folder / str(index) / METADATA).exists():
        steps = metadata_in(folder, file).get("total_steps", steps)
    if steps not in (rows - 1, rows):
        raise ValueError(f"it has {rows:,} rows, and its {METADATA} says {steps} steps")
    return steps


def _width(kind: Any) -> int:
    """Returns the bytes that a value of an Arrow type takes, apart from text and JPEG."""
    from pyarrow import types

    if types.is_struct(kind):
        return sum(_width(field.type) for field in kind)
    if types.is_fixed_size_list(kind):
        return kind.list_size * _width(kind.value_type)
    if types.is_string(kind) or types.is_binary(kind):
        return 0
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return math.ceil(kind.bit_width / 8)
    raise TypeError(f"it has a column of {kind}, which Minari doesn't write")


def _series(table: Any, steps: int, spaces: SpacePair) -> dict[str, Any]:
    def column(name: str, rows: int = steps) -> Any:
        return table[name].combine_chunks()[:rows]

    return {
        "observations": _values(column("observations", len(table)), spaces.observation),
        "actions": _values(column("actions"), spaces.action),
        **{name: _numbers(column(name)) for name in _SCALARS},
    }


def _values(column: Any, space: tree.Space) -> columns.Columns:
    from pyarrow import types

    if column.null_count:
        raise ValueError("some of its values are missing")
    if isinstance(space, gym_spaces.Dict):
        return {key: _values(column.field(key), each) for key, each in space.items()}
    if isinstance(space, gym_spaces.Tuple):
        return tuple(_values(column.field(str(key)), each) for key, each in enumerate(space))
    if isinstance(space, gym_spaces.Text):
        return loose(column.to_pylist())
    shape = space.shape or ()
    if types.is_binary(column.type):
        return np.stack([_image(each.as_py(), shape) for each in column])
    flat = column.flatten() if types.is_fixed_size_list(column.type) else column
    return _numbers(flat).reshape(len(column), *shape)


def _numbers(column: Any) -> np.ndarray:
    values = column.to_numpy(zero_copy_only=False, writable=True)
    if column.null_count or values.dtype.kind not in "biuf":
        raise ValueError("some of its numbers are missing")
    return values


def _image(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from error
    # The size limit was checked only for images of the declared size.
    if (found := (image.height, image.width)) != shape[:2]:
        raise ValueError(f"it has an image of {found} pixels, where its space has {shape[:2]}")
    return np.asarray(image).reshape(shape)
