"""Going on after a simulator fails, as long as that stays rare."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from tenon.errors import TenonError
from tenon.spaces.leaves import NotFiniteError

LOG = logging.getLogger("tenon.failures")

REMEDY = "To go on after such failures, set the algorithm's max_failure_rate, to 0.001 for example."

_LARGEST_BURST = 20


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


class FailureBudget:
    """Each step earns `rate` of a failure. Little can be saved up, so a breakdown shows at once."""

    def __init__(self, rate: float) -> None:
        self._rate, self._credit, self._steps = rate, float(_LARGEST_BURST), 0
        self.count = 0

    def earn(self, steps: int) -> None:
        self._steps += steps
        self._credit = min(self._credit + steps * self._rate, _LARGEST_BURST)

    def spend(self, message: str) -> None:
        self.count, self._credit = self.count + 1, self._credit - 1
        if self._credit < 0:
            raise TenonError(
                f"The environment has lately failed more often than max_failure_rate="
                f"{self._rate:g} allows: {self.count} times in all, in {self._steps:,} steps. "
                f"Mend it, or raise that rate. The last time: {message}"
            )
        LOG.warning("Going on with a new copy after a failure. %s", message)
