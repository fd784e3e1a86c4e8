"""The value of `limits`: a bound for each key of `info`."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tenon.settings.values import NOT_NEGATIVE, NUMBER, TEXT, Kind, several

_MOST_LIMITS = 64


class Limits(Mapping[str, float]):
    """An immutable mapping with sorted keys. It is hashable, since compiled programs contain it."""

    def __init__(self, bounds: Mapping[str, float]) -> None:
        self._bounds = dict(sorted(bounds.items()))

    def __getitem__(self, key: str) -> float:
        return self._bounds[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._bounds)

    def __len__(self) -> int:
        return len(self._bounds)

    def __hash__(self) -> int:
        return hash(tuple(self._bounds.items()))

    def __repr__(self) -> str:
        return repr(self._bounds)

    def excess(self, totals: Mapping[str, float]) -> float:
        """Returns the sum of the relative amounts by which `totals` exceed their bounds.

        Each excess is divided by |total| + |bound|, so that units don't matter. The result is 0 if
        all limits are met.
        """
        if any(math.isnan(totals[key]) for key in self):
            return math.inf
        over = ((totals[key], bound) for key, bound in self.items() if totals[key] > bound)
        # With a bound of 0 that ratio is always 1, but a smaller total should still rank better.
        return sum(
            (x - bound) / (abs(x) + abs(bound)) if bound else x / (1 + x) for x, bound in over
        )


def _limits(value: Any) -> Limits | None:
    """Parses limits from a mapping, or from `KEY=BOUND` items in a string or a list."""
    if not isinstance(value, Mapping):
        items = [value] if isinstance(value, str) else list(map(TEXT.parse, value))
        if [item.strip().lower() for item in items] == ["none"]:
            return None
        pairs = [
            pair.rpartition("=")[::2]
            for item in items
            for pair in (re.split("[,;]", item) if item.count("=") > 1 else [item])
        ]
        if len(value := {key.strip(): bound for key, bound in pairs}) < len(pairs):
            raise ValueError(pairs)
    if len(value) > _MOST_LIMITS:
        raise ValueError(value)
    return Limits({TEXT.parse(key): NUMBER.parse(x) for key, x in value.items()}) or None


def _gains(value: Any) -> tuple[float, float, float]:
    proportional, integral, derivative = several(NOT_NEGATIVE, "", 3).parse(value)
    if not proportional + integral:
        raise ValueError(value)
    return proportional, integral, derivative


LIMITS = Kind(
    f"up to {_MOST_LIMITS} different keys of info, each with a number, such as {{'cost': 25}} or "
    "cost=25",
    _limits,
)
GAINS = Kind("three numbers of 0 or more, such as 0.5,0.1,0, whose first two aren't both 0", _gains)
