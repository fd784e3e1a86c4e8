"""Lets a run continue after a simulator fails, as long as failures stay rare."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from tenon.errors import TenonError, printable
from tenon.redaction import scrubbed
from tenon.spaces.leaves import NotFiniteError

LOG = logging.getLogger("tenon.failures")

REMEDY = "To go on after such failures, set the algorithm's max_failure_rate, to 0.001 for example."

T = TypeVar("T")

_LARGEST_BURST = 20
# Seconds to wait before each retry of an environment that has had no good step since it failed.
_PAUSES = 0, 0, 0.1, 0.2, 0.4, 0.8, 1.5, 3, 6, 8, 10, 15, 15


class TooManyFailuresError(TenonError):
    """Raised when the simulator fails more often, or for longer, than Tenon tolerates."""


class Failure(NamedTuple):
    copies: Sequence[int]
    """The indices of the environments whose episodes the failure ended."""
    text: str
    """The message and any traceback. The batch prepends which environment failed."""


def is_failure(error: BaseException) -> bool:
    """Returns whether the error is a simulator's exception or a non-finite number.

    A violation of the interface doesn't count as a failure, because it would only recur.
    """
    if isinstance(error, NotFiniteError) or not isinstance(error, TenonError):
        return True
    return error.__context__ is not None and is_failure(error.__context__)


def patiently(make: Callable[[], T]) -> T:
    """Calls `make`, which has worked before, and retries while the simulator is down."""
    for pause in _PAUSES:
        try:
            return make()
        except TenonError as error:
            if not is_failure(error):
                raise
            last = error
            LOG.warning("Trying again after a failure. %s", error)
        time.sleep(pause)
    raise TooManyFailuresError(f"After {sum(_PAUSES):.0f} seconds of waiting: {last}") from last


class FailureBudget:
    """Counts failures against `max_failure_rate`, and waits for a simulator that is down.

    Each step adds `rate` to an allowance of failures. The allowance has a low cap, so a breakdown
    is noticed soon. If an environment fails again before a successful step, that counts as the same
    outage: it lengthens the wait and uses no allowance.
    """

    def __init__(self, rate: float, copies: int = 0) -> None:
        # The cap includes one failure per environment, because an outage hits them all.
        self._rate, self._steps, self._most = rate, 0, float(_LARGEST_BURST + copies)
        self._credit, self._pause = self._most, 0.0
        self._streaks: dict[int, int] = {}
        """How many times each environment has failed since its last successful step."""
        self.count = 0

    def earn(self, steps: int) -> None:
        self._steps += steps
        self._credit = min(self._credit + steps * self._rate, self._most)

    def spend(self, message: str, copies: Sequence[int] = ()) -> None:
        streak = min((self._streaks.get(copy, 0) for copy in copies), default=0)
        self._streaks |= dict.fromkeys(copies, streak + 1)
        self.count, self._credit = self.count + 1, self._credit - (not streak)
        if self._credit < 0:
            raise TooManyFailuresError(
                f"The environment has lately failed more often than max_failure_rate="
                f"{self._rate:g} allows: {self.count} times in all, in {self._steps:,} steps. "
                f"Mend it, or raise that rate. The last time: {message}"
            )
        if streak >= len(_PAUSES):
            self._streaks.clear()
            raise TooManyFailuresError(
                f"The environment has failed {streak + 1} times in a row, with {sum(_PAUSES):.0f} "
                "seconds of waiting between them, which max_failure_rate doesn't cover. Bring it "
                f"back, or mend what it fails at. The last time: {message}"
            )
        self._pause = max(self._pause, _PAUSES[streak])
        LOG.warning(
            "Going on with a new instance after a failure. %s", printable(scrubbed(message))
        )

    def note_good_steps(self, stepped: Iterable[int], failed: Iterable[int]) -> None:
        for copy in set(stepped).difference(failed) if self._streaks else ():
            self._streaks.pop(copy, None)

    def wait(self) -> None:
        """Sleeps before the next attempt. The pause grows with each failed attempt."""
        pause, self._pause = self._pause, 0.0
        if pause:
            time.sleep(pause)
