"""Locks a folder, so that only one training run writes to it at a time.

The operating system holds the lock, and releases it when the process ends for any reason.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tenon.errors import TenonError
from tenon.storage.files import writing

LOCK = ".lock"

# Long enough for a process that is only checking the lock, or was just killed, to release it.
_SECONDS_TO_WAIT = 2.0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates the folder and holds its lock. Any thread may exit the block."""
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
    """Raises if a training run holds the folder's lock. It creates no folder or file."""
    if (folder / LOCK).is_file():
        with locked(folder):
            pass
