"""Settings whose value is a set of episodes: a file, or `Demonstrations`."""

from typing import Any

from tenon.settings.values import PATH, Kind

SOURCE_SETTINGS = ("demonstrations", "data")
DATA_SETTINGS = (
    "data_share",
    "held_out",
    "pretrain_updates",
    "cloning_weight",
    "target_cloning_weight",
)
"""The settings that are dropped when `data` is removed."""


class InMemory:
    """The base class of `Demonstrations`, so settings can recognize one without importing NumPy."""


def _source(value: Any) -> InMemory | str:
    return value if isinstance(value, InMemory) else str(PATH.parse(value))


SOURCE = Kind("a path or tenon.Demonstrations(episodes)", _source)
