"""Gives schedules their lengths, as calls of `learn` say how long the training will be."""

import math
from dataclasses import replace

from tenon.settings.declaring import A, Settings, choices_in, schedulable, with_choices
from tenon.settings.schedules import Linear

_STEP_SIZES = ("learning_rate", "discriminator_learning_rate", "max_kl")
"""The schedules that stretch. Others, such as exploration, must not begin again."""
_SHARES_OF_THE_STEPS = {"curiosity": 0.75}
"""The schedules that end early, so that the last steps train on the task's own rewards."""


def with_lengths(settings: A, steps: int) -> A:
    """Gives `steps` to each schedule that has no length yet."""
    lengths = {
        name: replace(schedule, steps=math.ceil(steps * _SHARES_OF_THE_STEPS.get(name, 1)))
        for name, schedule in schedulable(settings).items()
        if isinstance(schedule, Linear) and schedule.steps is None
    }
    return with_choices(settings, lengths) if lengths else settings


def stretching(settings: Settings) -> dict[str, Linear]:
    """Returns the step sizes whose lengths Tenon chose. One that ends at zero stays as it is."""
    return {
        name: value
        for name, asked, value in choices_in(settings).values()
        if name in _STEP_SIZES and isinstance(value, Linear) and value.steps and value.end
        if not (isinstance(asked, Linear) and asked.steps)
    }


def stretched(settings: A, done: dict[str, int], steps: int, earlier_calls: int) -> A:
    """Stretches each step size whose length Tenon chose, if the `steps` ahead would outlast it.

    `done` has the steps that each schedule has run for. A call that at least doubles those is taken
    for the last one. After shorter calls, as many again are expected as there have been, so that a
    loop of short calls doesn't spend nearly all its steps at the schedule's end.
    """
    lengths = {}
    for name, schedule in stretching(settings).items():
        total, length = done[name] + steps, schedule.steps or 0
        # A rollout may overshoot the last call, and a resumed one ends where it was to end.
        doubles = steps >= min(done[name], length)
        if total > length and (done[name] >= length or doubles):
            further = 0 if doubles else steps * earlier_calls
            lengths[name] = replace(schedule, steps=total + further)
    return with_choices(settings, lengths) if lengths else settings
