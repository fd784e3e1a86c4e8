"""Settings that change as a run goes on."""

import re
from dataclasses import dataclass
from typing import Any

from tenon.settings.values import NOT_NEGATIVE, NUMBER, Kind, count


@dataclass(frozen=True)
class Linear:
    """A schedule that moves linearly from `start` to `end` over `steps` steps, then stays there.

    Without `steps`, the schedule lasts as long as the first `learn` call. A learning rate's
    schedule is then extended if later calls train past its end. In flags and TOML, write a schedule
    as `linear(3e-4, 3e-5)` or `linear(3e-4, 3e-5, 1e6)`.
    """

    start: float
    end: float
    steps: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", NUMBER.read("A schedule's start", self.start))
        object.__setattr__(self, "end", NUMBER.read("A schedule's end", self.end))
        if self.steps is not None:
            object.__setattr__(self, "steps", count().read("A schedule's steps", self.steps))

    def __str__(self) -> str:
        length = "" if self.steps is None else f", {self.steps}"
        return f"linear({self.start}, {self.end}{length})"


def value_at(setting: float | Linear, step: int) -> float:
    if not isinstance(setting, Linear):
        return setting
    progress = min(step / setting.steps, 1.0) if setting.steps else 0.0
    return setting.start * (1 - progress) + setting.end * progress


def scheduled(start: Kind, end: Kind = NOT_NEGATIVE) -> Kind:
    """Returns a kind that accepts a constant of the kind `start`, or a `Linear` schedule."""

    def parse(value: Any) -> Linear:
        if not isinstance(value, Linear):
            written = re.fullmatch(
                r"linear\((.*)\)", value.strip() if type(value) is str else "", re.I
            )
            if written is None:
                raise ValueError(value)
            arguments: list[Any] = written[1].split(",")
            value = Linear(*arguments)
        return Linear(start.parse(value.start), end.parse(value.end), value.steps)

    return start | Kind("a schedule linear(START, END[, STEPS])", parse, schedulable=True)
