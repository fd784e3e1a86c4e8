"""Noticing that a run's return has stopped rising.

Steps are divided into periods that each double the run's length, and a period's mean return is held
against those before it. So the judgement is the same for a slow task as for a quick one.
"""

import math
from typing import NamedTuple

from tenon.learners.learner import Metrics
from tenon.training.run import Run

_FIRST_PERIOD = 12
_STEPS_TO_LEARN_ANYTHING = 2**17
_STEPS_TO_TELL_A_PLATEAU = 2**20
_FEWEST_EPISODES = 20
_LEAST_GAIN = 0.02
"""As a share of all that has been gained."""

_ADVICE = "docs/not-learning.md lists what to try."


class Period(NamedTuple):
    """It ends at step 2 ** `number`. Its returns are measured from its first, to keep digits."""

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
    """Only a lone learner's return can tell. Beside another, it may rightly stay level."""
    seat, *others = run.trainer.seats
    if others or len(seat.place.agents) > 1 or "episode_return" not in metrics:
        return
    # Keeping a limit may well cost return.
    if seat.learner.limits is not None:
        return
    health, score = seat.learner.health, metrics["episode_return"]
    periods = [Period(*each) for each in health.returns]
    number = max((int(metrics["steps"]) - 1).bit_length(), _FIRST_PERIOD)
    if not periods or periods[-1].number != number:
        # Screens take long to show any gain, and a policy that was started from may leave none.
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
    # A return that has risen, and now never varies, is as a rule the best there is.
    is_solved = gained > 0 and last.spread <= _LEAST_GAIN * gained / 10
    is_level = last.mean - before.mean <= max(_LEAST_GAIN * gained, last.spread / 2)
    if steps >= _STEPS_TO_TELL_A_PLATEAU and is_level and not is_solved:
        return (
            f"The run has stalled: in the last {steps // 2:,} steps its return was "
            f"{last.mean:.4g}, after {before.mean:.4g} before them. Stop it if that is all the "
            f"task allows. {_ADVICE}"
        )
    return None
