"""A pipe between two processes that exchange a message at every step."""

import time
from typing import Any

from tenon.processes import SPAWN

_SECONDS_TO_SPIN = 5e-4
# A wait that ends while spinning earns 1. Spinning stops where more than one in twenty doesn't,
# and is then tried once in every 200 waits.
_COST_OF_A_MISS, _EARNED_ASLEEP, _MOST_CREDIT = 20, 0.1, 100


def message_counts() -> Any:
    """Returns the shared memory in which each end of a channel counts what it has sent."""
    return SPAWN.RawArray("q", 2)


class Channel:
    """One end of a pipe, which watches shared memory for a moment before it sleeps.

    Waking a process takes longer than the step of many a simulator. Where watching doesn't pay,
    because the steps are slow or the cores are busy, the channel sleeps at once.
    """

    def __init__(self, connection: Any, counts: Any, is_parent: bool) -> None:
        self._connection, self._counts = connection, counts
        self._ours, self._theirs = int(is_parent), int(not is_parent)
        self._received, self._credit = 0, float(_MOST_CREDIT)

    def send(self, message: bytes) -> None:
        self._connection.send_bytes(message)
        self._counts[self._ours] += 1

    def receive(self, seconds: float | None = None) -> bytes | None:
        """Returns the next message, or None if `seconds` pass without one."""
        if not (self._comes_soon() or seconds is None or self._connection.poll(seconds)):
            return None
        self._received += 1
        return self._connection.recv_bytes()

    def _comes_soon(self) -> bool:
        if self._credit < 0:
            self._credit += _EARNED_ASLEEP
            return self._counts[self._theirs] > self._received
        until = time.perf_counter() + _SECONDS_TO_SPIN
        while self._counts[self._theirs] <= self._received:
            if time.perf_counter() > until:
                self._credit -= _COST_OF_A_MISS
                return False
        self._credit = min(self._credit + 1, _MOST_CREDIT)
        return True
