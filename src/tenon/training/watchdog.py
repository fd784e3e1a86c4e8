"""Warns when an environment seems to hang. Only `step_timeout` can interrupt the step."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tenon.errors import warn

SECONDS = 120.0


@dataclass
class Watchdog:
    waiting_since: float | None = None
    """The time when the environments last responded. None while Tenon itself is computing."""


@contextmanager
def watching() -> Iterator[Watchdog]:
    watchdog, is_over = Watchdog(), threading.Event()

    def watch() -> None:
        while not is_over.wait(SECONDS / 10):
            if (since := watchdog.waiting_since) and time.monotonic() - since > SECONDS:
                warn(
                    f"The environment has not answered for {SECONDS:g} seconds, and Tenon goes on "
                    "waiting. If it hangs, set step_timeout to make that an error, and "
                    "max_failure_rate to go on with a new instance."
                )
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield watchdog
    finally:
        is_over.set()
