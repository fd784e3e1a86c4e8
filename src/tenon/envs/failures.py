"""Going on after a simulator fails, as long as that stays rare."""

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
# The seconds before each new try at a copy that has not made a good step since it first failed.
_PAUSES = 0, 0, 0.1, 0.2, 0.4, 0.8, 1.5, 3, 6, 8, 10, 15, 15


class TooManyFailuresError(TenonError):
    """The simulator fails more often, or for longer, than Tenon puts up with."""


class Failure(NamedTuple):
    copies: Sequence[int]
    """Those whose episodes it has ended."""
    text: str
    """It goes on from a subject, which only the batch can supply, and has any traceback."""


def is_failure(error: BaseException) -> bool:
    """An exception or a lost number. Breaking the interface is no failure: it would only recur."""
    if isinstance(error, NotFiniteError) or not isinstance(error, TenonError):
        return True
    return error.__context__ is not None and is_failure(error.__context__)


def patiently(make: Callable[[], T]) -> T:
    """Makes something that could be made before, and waits for it if the simulator is down."""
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

    Each step earns `rate` of a failure, and little can be saved up, so a breakdown soon shows.
    A copy that fails again before it has made a good step is in the same outage, which costs
    time instead.
    """

    def __init__(self, rate: float, copies: int = 0) -> None:
        # One outage strikes every copy.
        self._rate, self._steps, self._most = rate, 0, float(_LARGEST_BURST + copies)
        self._credit, self._pause = self._most, 0.0
        self._streaks: dict[int, int] = {}
        """How often each copy has failed since its last good step."""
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
        LOG.warning("Going on with a new copy after a failure. %s", printable(scrubbed(message)))

    def note_good_steps(self, stepped: Iterable[int], failed: Iterable[int]) -> None:
        for copy in set(stepped).difference(failed) if self._streaks else ():
            self._streaks.pop(copy, None)

    def wait(self) -> None:
        """Pauses before the next try, for longer the more tries have failed."""
        pause, self._pause = self._pause, 0.0
        if pause:
            time.sleep(pause)
