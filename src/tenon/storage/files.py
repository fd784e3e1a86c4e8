"""Writes files atomically, so that a file is either complete or unchanged."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tenon.errors import TenonError, warn

PARTIAL = ".partial"
PENDING = ".pending"

_SECONDS_BETWEEN_TRIES = (0.01, 0.04, 0.15, 0.3, 0.5, 1.0)


class InUseError(TenonError):
    """Raised when a file can't be replaced or deleted, as on Windows while it is open elsewhere."""


@contextmanager
def replacing(path: Path, superseded: Sequence[Path] = ()) -> Iterator[Path]:
    """Yields a temporary path to write to, which replaces `path` once it is safely on disk.

    The files in `superseded` are deleted only after the new file is on disk.
    """
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder is used because safetensors writes a temporary file of its own, which only its
        # owner can read.
        with tempfile.TemporaryDirectory(PARTIAL, ".", path.parent) as folder:
            partial = Path(folder, "file")
            partial.touch()
            usual_mode = partial.stat().st_mode
            yield partial
            partial.chmod(usual_mode)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            for old in superseded:
                _delete(old)
            _put_in_place(partial, path)


@contextmanager
def despite_readers() -> Iterator[None]:
    """Turns an InUseError into a warning, for files that aren't worth ending a run for."""
    try:
        yield
    except InUseError as error:
        warn(str(error))


def _put_in_place(partial: Path, path: Path) -> None:
    pending = path.with_name(path.name + PENDING)
    try:
        _patiently(lambda: partial.replace(path))
    except PermissionError as error:
        kept = ""
        with suppress(OSError):
            kept = f" The new version is in {partial.replace(pending)}."
        raise _in_use("replace", path, error, kept) from error
    with suppress(OSError):
        pending.unlink()


def _delete(path: Path) -> None:
    try:
        _patiently(lambda: path.unlink(missing_ok=True))
    except PermissionError as error:
        raise _in_use("delete", path, error) from error


def _patiently(attempt: Callable[[], object]) -> None:
    """Retries on PermissionError. Readers like virus scanners or `tenon evaluate` soon finish."""
    for seconds in _SECONDS_BETWEEN_TRIES:
        with suppress(PermissionError):
            attempt()
            return
        time.sleep(seconds)
    attempt()


def _in_use(verb: str, path: Path, error: OSError, outcome: str = "") -> InUseError:
    return InUseError(
        f"Couldn't {verb} {path}: {error.strerror}.{outcome} Close any program that has it open."
    )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns an OSError in the block into a TenonError that names `path`."""
    try:
        yield
    except OSError as error:
        raise TenonError(
            f"Couldn't write {path}: {error.strerror or error}. What was saved before is intact. "
            "Free some space, or choose another place."
        ) from error
