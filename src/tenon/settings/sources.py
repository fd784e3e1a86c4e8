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
"""Those that go when `data` does."""


class InMemory:
    """The base of `Demonstrations`, by which settings know them without loading NumPy."""


def _source(value: Any) -> InMemory | str:
    return value if isinstance(value, InMemory) else str(PATH.parse(value))


SOURCE = Kind("a path or tenon.Demonstrations(episodes)", _source)
