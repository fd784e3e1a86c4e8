"""Writing a file so that it is either whole or untouched."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenon.errors import TenonError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` once it is safely on disk."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder, because safetensors makes a temporary file of its own, which only we could read.
        with tempfile.TemporaryDirectory(PARTIAL, ".", path.parent) as folder:
            partial = Path(folder, "file")
            partial.touch()
            usual_mode = partial.stat().st_mode
            yield partial
            partial.chmod(usual_mode)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TenonError(
            f"Couldn't write {path}: {error.strerror or error}. What was saved before is intact. "
            "Free some space, or choose another place."
        ) from error
