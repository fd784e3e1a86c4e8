"""Detects that a run's return has stopped rising.

Training is divided into periods that each double the number of steps, and each period's mean return
is compared with earlier ones. The test therefore suits slow and fast tasks alike.
"""

import math
from typing import NamedTuple

from tenon.learners.additions import Metrics
from tenon.training.run import Run

_FIRST_PERIOD = 12
_STEPS_TO_LEARN_ANYTHING = 2**17
_STEPS_TO_TELL_A_PLATEAU = 2**20
_FEWEST_EPISODES = 20
_LEAST_GAIN = 0.02
"""The least gain per period that counts as progress, as a share of the total gain."""

_ADVICE = "docs/not-learning.md lists what to try."


class Period(NamedTuple):
    """Statistics of the returns in the period that ends at step 2 ** `number`.

    The sums are relative to the period's first return, to preserve precision.
    """

    number: float
    episodes_before: float
    first: float
    reports: float = 0
    total: float = 0
    squares: float = 0

    @property
    def mean(self) -> float:
        return self.first + self.total / self.reports

    @property
    def spread(self) -> float:
        return math.sqrt(max(self.squares / self.reports - (self.total / self.reports) ** 2, 0))


def watch_for_a_stall(run: Run, metrics: Metrics) -> None:
    """Warns if the return has stalled. Games with several learning agents are skipped.

    Against another learner, the return may stay level while both improve.
    """
    seat, *others = run.trainer.seats
    if others or len(seat.place.agents) > 1 or "episode_return" not in metrics:
        return
    # Meeting a limit may legitimately lower the return.
    if seat.learner.limits is not None:
        return
    health, score = seat.learner.health, metrics["episode_return"]
    periods = [Period(*each) for each in health.returns]
    number = max((int(metrics["steps"]) - 1).bit_length(), _FIRST_PERIOD)
    if not periods or periods[-1].number != number:
        # Tasks with large images improve late, and a policy from `start_from` may have nothing left
        # to gain.
        should_rise_soon = not (seat.interface.has_screen or run.started_from)
        if len(periods) > 2 and (message := _verdict(periods, metrics, should_rise_soon)):
            health.warn_once("stall", message)
        periods.append(Period(number, metrics["episodes"], score))
    *_, first, reports, total, squares = last = periods[-1]
    gain = score - first
    periods[-1] = last._replace(reports=reports + 1, total=total + gain, squares=squares + gain**2)
    health.returns = list(map(list, periods))


def _verdict(periods: list[Period], metrics: Metrics, should_rise_soon: bool) -> str | None:
    first, *_, before, last = periods
    steps, gained = 2 ** int(last.number), last.mean - first.mean
    if metrics["episodes"] - last.episodes_before < _FEWEST_EPISODES:
        return None
    if steps >= _STEPS_TO_LEARN_ANYTHING and should_rise_soon and gained <= last.spread:
        return (
            f"The run has stalled: after {steps:,} steps its return is {last.mean:.4g}, no better "
            f"than the {first.mean:.4g} that it began with. {_ADVICE}"
        )
    # A return that has risen and no longer varies is usually the best possible.
    is_solved = gained > 0 and last.spread <= _LEAST_GAIN * gained / 10
    is_level = last.mean - before.mean <= max(_LEAST_GAIN * gained, last.spread / 2)
    if steps >= _STEPS_TO_TELL_A_PLATEAU and is_level and not is_solved:
        return (
            f"The run has stalled: in the last {steps // 2:,} steps its return was "
            f"{last.mean:.4g}, after {before.mean:.4g} before them. Stop it if that is all the "
            f"task allows. {_ADVICE}"
        )
    return None
