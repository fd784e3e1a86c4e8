"""Defers Ctrl-C and SIGTERM until the agent is in a state that can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Defers a signal to the end of the block, and yields a list that holds it meanwhile.

    A second signal takes effect at once.
    """
    pending: list[int] = []
    previous: dict[int, Any] = {}

    def put_back() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def defer(number: int, _frame: object) -> None:
        pending.append(number)
        put_back()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, defer)
    try:
        yield pending
    finally:
        put_back()
    if pending:
        signal.raise_signal(pending[0])
