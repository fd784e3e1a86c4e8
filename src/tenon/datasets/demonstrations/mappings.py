"""Reads the mappings in which users pass their episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.datasets.demonstrations import columns, streams
from tenon.datasets.demonstrations.episode import SERIES, Episode
from tenon.errors import TenonError, brief, nearest

_SERIES = {**SERIES, "rewards": "reward", "next_observations": "observation after the step"}
_FLAGS = ("terminated", "truncated")
_KEYS = (*_SERIES, *_FLAGS)


def episodes_of(given: Any) -> list[Episode]:
    """Returns the mapping's episode, or several episodes if it spans resets."""
    if not isinstance(given, Mapping):
        raise TenonError(f"It is {brief(given)}. Give a mapping of observations and actions.")
    for key in (key for key in given if key not in _KEYS):
        raise TenonError(
            f"It has the key {brief(key)}.{nearest(key, _KEYS)} An episode's keys are: "
            f"{', '.join(_KEYS)}."
        )
    for key in (key for key in ("observations", "actions") if given.get(key) is None):
        raise TenonError(f"It has no {key}. Give it both observations and actions.")
    series = {
        key: columns.of(given[key], name)
        for key, name in _SERIES.items()
        if given.get(key) is not None
    }
    steps = columns.length(series["actions"], "actions")
    series |= {key: _flags(given[key], key, steps) for key in _FLAGS if given.get(key) is not None}
    return streams.episodes_of(**series)


def _flags(given: Any, key: str, steps: int) -> np.ndarray:
    """Returns a flag for each step. A single given flag applies to the last step."""
    flags = np.ravel(np.array(given, object))
    if flags.size not in (1, steps) or not np.isin(flags, (0, 1)).all():
        raise TenonError(f"{key} is {brief(given)}. Give True or False, or one for each step.")
    return np.pad(flags.astype(bool), (max(steps - flags.size, 0), 0))
