"""`Control`, which says how an agent may move a plant's actuators, and what it has to track."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from tenon.errors import TenonError, brief
from tenon.settings.values import POSITIVE, TEXT, Kind, several

ACTION_CHANGE = "action_change"
"""The total of an episode's absolute changes of continuous actions."""
UNREPORTED = -(2.0**40)
"""Stands for an `action_change` that `info` doesn't have, so that the learner counts it itself."""

_MOST = 4096

Bounds = tuple[float, ...] | dict[str, tuple[float, ...]]


def _amounts(given: Any) -> tuple[float, ...]:
    if isinstance(given, np.ndarray | np.generic):
        given = np.ravel(given).tolist()
    is_one = isinstance(given, int | float)
    if not (amounts := several(POSITIVE, "", _MOST).parse([given] if is_one else given)):
        raise ValueError(given)
    return tuple(map(float, amounts))


def _bounds(given: Any) -> Bounds:
    """Parses amounts in the elements' order, or by name, as in `steam=0.1,fan=20`."""
    if isinstance(given, list) and given and all(isinstance(x, str) for x in given):
        given = ",".join(given)
    if isinstance(given, str) and "=" in given:
        given = dict(item.split("=") for item in given.split(","))
    if not isinstance(given, Mapping):
        return _amounts(given)
    if not 0 < len(given) <= _MOST:
        raise ValueError(given)
    return {TEXT.parse(str(name).strip()): _amounts(x) for name, x in given.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return value[0] if len(value) == 1 else list(value)
    return {key: _plain(x) for key, x in value.items()} if isinstance(value, dict) else value


def _pairs(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        text = given if isinstance(given, str) else ",".join(map(TEXT.parse, given))
        given = dict(item.split("=") for item in text.split(","))
    if not 0 < len(given) <= _MOST:
        raise ValueError(given)
    return {TEXT.parse(str(x).strip()): TEXT.parse(str(y).strip()) for x, y in given.items()}


_AMOUNTS = Kind(
    "a number above 0, or one for each continuous element, such as 5,0.1 or steam=0.1,fan=5",
    _bounds,
)
CONTROL_OPTIONS = {
    "max_change": _AMOUNTS,
    "authority": _AMOUNTS,
    "setpoints": Kind(
        "readings and their setpoints, such as {'level': 'target'} or level=target", _pairs
    ),
}


@dataclass(frozen=True)
class Control:
    """The arguments of `Agent` with these names. It is false if none of them is given."""

    max_change: Bounds | None = None
    authority: Bounds | None = None
    setpoints: Mapping[str, str] | None = None
    baseline: Callable[..., Any] | None = field(default=None, compare=False)
    """The rule. It is None after loading, until the user supplies it again."""

    def __post_init__(self) -> None:
        for name, kind in CONTROL_OPTIONS.items():
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, kind.read(name, given))
        if self.baseline is not None and (
            isinstance(self.baseline, type) or not callable(self.baseline)
        ):
            raise TenonError(
                f"baseline is {brief(self.baseline)}. Pass a function of the observation, or an "
                "object that can be called with one, such as PI() rather than PI."
            )

    def __bool__(self) -> bool:
        return any(x is not None for x in vars(self).values())

    def completed_by(self, source: Self) -> Self:
        """Takes what isn't given from the agent that this one starts from."""
        left = (x.name for x in fields(self) if getattr(self, x.name) is None)
        return replace(self, **{name: getattr(source, name) for name in left})

    def require_a_whole_baseline(self) -> None:
        if self.baseline is not None and self.authority is None:
            raise TenonError(
                "baseline needs authority, the largest correction that the policy may add to the "
                "rule's action, in the action's units. Pass it too."
            )
        if self.baseline is None and self.authority is not None:
            raise TenonError(
                "authority bounds a correction to a rule, and there is none. Pass it as baseline. "
                "A file holds no code, so pass it also if start_from is a file that had one."
            )

    def config(self) -> dict[str, Any]:
        """Returns the values that are given, as plain data and without the rule."""
        return {x: _plain(y) for x in CONTROL_OPTIONS if (y := getattr(self, x)) is not None}
