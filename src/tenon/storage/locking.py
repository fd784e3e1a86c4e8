"""Keeping a folder to one training at a time.

The operating system holds the lock, so it ends with its process, however that ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tenon.errors import TenonError
from tenon.storage.files import writing

LOCK = ".lock"

# Enough for a process that is only looking, or that has just been killed, to let go.
_SECONDS_TO_WAIT = 2.0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder and holds its lock. Any thread may leave the block."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            # The thread that closes an agent may not be the one that called explore.
            held = FileLock(folder / LOCK, thread_local=False).acquire(timeout=_SECONDS_TO_WAIT)
        except Timeout:
            raise TenonError(
                f"Another training is writing to {folder}. Stop it, wait for it to end, or choose "
                "another folder."
            ) from None
    with held:
        yield


def require_unlocked(folder: Path) -> None:
    """Raises if a training holds the folder's lock. It makes no folder or file."""
    if (folder / LOCK).is_file():
        with locked(folder):
            pass
