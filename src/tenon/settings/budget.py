"""`Budget`, a linear constraint on the elements of an action."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tenon.errors import TenonError, brief
from tenon.settings.config import literal
from tenon.settings.values import NUMBER, SWITCH, TEXT, Kind

_DEEPEST = 16


def _weights(given: Any, depth: int = 0) -> Any:
    """Parses a budget's weights into nested lists, dictionaries and floats."""
    if depth > _DEEPEST:
        raise ValueError(depth)
    if isinstance(given, str) and not depth:
        given = literal(",".join(given.replace(",", " ").split()) if ":" not in given else given)
    if isinstance(given, np.ndarray | np.generic):
        given = given.tolist()
    if isinstance(given, Mapping):
        return {key: _weights(each, depth + 1) for key, each in given.items()}
    if isinstance(given, list | tuple):
        return [_weights(each, depth + 1) for each in given]
    return NUMBER.parse(given)


_WEIGHTS = Kind("a number for each element of the action, or one for all, such as 1,2,3", _weights)
_CAPACITY = NUMBER | Kind("a key of the observation", TEXT.parse)

BUDGET_OPTIONS = {"budget_weights": _WEIGHTS, "budget_capacity": _CAPACITY, "budget_exact": SWITCH}


@dataclass(frozen=True)
class Budget:
    """A constraint that every action obeys: `sum(weights * action) <= capacity`.

    Args:
        weights: The weights, shaped and nested like the action. A single number applies to all
            elements nested below it, and a key that is left out of a Dict has the weight 0.
        capacity: A number, or the key of the entry in a Dict observation that holds one.
        exact: Whether the sum must equal the capacity.
    """

    weights: Any
    capacity: float | str
    exact: bool = False

    def __post_init__(self) -> None:
        for name, kind in BUDGET_OPTIONS.items():
            own = name.removeprefix("budget_")
            object.__setattr__(self, own, kind.read(f"A budget's {own}", getattr(self, own)))

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self | None:
        """Returns the budget in a command's or a checkpoint's options, or None if there is none."""
        given = {x.removeprefix("budget_"): options[x] for x in BUDGET_OPTIONS if x in options}
        if given and not given.keys() >= {"weights", "capacity"}:
            raise TenonError(
                f"A budget needs budget_weights and budget_capacity, and has only {brief(given)}. "
                "Set both."
            )
        return cls(**given) if given else None

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name.removeprefix("budget_")) for name in BUDGET_OPTIONS}
