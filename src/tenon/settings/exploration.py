"""The kinds of value that the settings of exploration take."""

from typing import Any

from tenon.settings.schedules import Linear, scheduled
from tenon.settings.values import NOT_NEGATIVE, POSITIVE, Kind, number, words

WHEN_NEEDED = "when_needed"


def _fading(value: Any) -> Linear | None:
    """Reads a schedule, or a weight as the start of one that ends at zero."""
    value = scheduled(NOT_NEGATIVE).parse(value)
    return value if isinstance(value, Linear) else Linear(value, 0.0) if value else None


CURIOSITY = words(true=Linear(1.0, 0.0), false=None, none=None, when_needed=WHEN_NEEDED) | Kind(
    scheduled(POSITIVE).expected, _fading, schedulable=True
)

NOISE_COLOR = words(white=0.0, pink=1.0, red=2.0) | number(
    "an exponent from 0 to 2", lambda value: 0 <= value <= 2
)
