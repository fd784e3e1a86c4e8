"""Reports CPU and memory limits, and starts child processes.

The children need no `__main__` guard, and never outlive their parent.
"""

import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from tenon.errors import TenonError

# Children are spawned, because a forked child hangs when it uses JAX.
SPAWN = multiprocessing.get_context("spawn")


def cores() -> int:
    """Returns the number of cores that this process may run on."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def memory_limit() -> int:
    """Returns the bytes of memory available: the machine's, or a container's or job's limit."""
    return min([psutil.virtual_memory().total, *_cgroup_limits(Path("/"))])


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Yields the memory limits of this process's Linux cgroup (v1 or v2) and its ancestors."""
    memberships = []
    with suppress(OSError):
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        # A container may see the host's path here, while its own group is mounted at the root.
        for each in (group, *group.parents):
            # A group without a limit has no file, or a file that says "max".
            with suppress(OSError, ValueError):
                yield int((root / "sys/fs/cgroup" / controllers / each / name).read_bytes())


class Child:
    """A child process that runs `serve(connection, *arguments)`, one of Tenon's own functions."""

    def __init__(self, serve: Callable[..., None], *arguments: Any) -> None:
        if multiprocessing.current_process().daemon:
            raise TenonError(
                "This is a daemonic process, as a multiprocessing.Pool's are, and it can't start "
                "others. Pass workers=0, or use a ProcessPoolExecutor."
            )
        self.connection, theirs = SPAWN.Pipe()
        self._process = SPAWN.Process(target=_begin, args=(serve, theirs, *arguments))
        # A spawned child reruns its parent's script, so hide the script while it starts.
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self._process.start()
        except OSError as error:
            raise TenonError(f"Can't start a process: {error}. Ask for fewer.") from error
        finally:
            sys.modules["__main__"] = script
        theirs.close()
        # Unlike an atexit handler, this runs before multiprocessing waits for its children.
        multiprocessing.util.Finalize(self, _stop, (self._process, self.connection, 5), None, 0)

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def how_it_ended(self) -> str:
        self._process.join(5)
        code = self._process.exitcode or 0
        return f"exit code {code}" + (f" ({signal.strsignal(-code)})" if code < 0 else "")

    def stop(self, patience: float) -> None:
        """Closes the pipe, then kills the child and its descendants after `patience` seconds."""
        _stop(self._process, self.connection, patience)


def _stop(process: Any, connection: Any, patience: float) -> None:
    connection.close()
    process.join(patience)
    if process.is_alive():
        with suppress(psutil.NoSuchProcess):
            for descendant in psutil.Process(process.pid).children(recursive=True):
                descendant.kill()
        process.kill()
        process.join()


def _begin(serve: Callable[..., None], connection: Any, *arguments: Any) -> None:
    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    # Ctrl-C reaches the whole group, and the parent decides when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        serve(connection, *arguments)
