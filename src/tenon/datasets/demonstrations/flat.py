"""Reads the flat layout of D4RL and d3rlpy, in which each array has one row per step."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from tenon.datasets.demonstrations import columns, streams
from tenon.datasets.demonstrations.episode import Array, Episode
from tenon.errors import TenonError, warn

NEEDED = "observations, actions, terminals"

_SERIES = ("observations", "actions", "rewards", "next_observations")
_TERMINATED = ("terminals", "terminated", "terminations")
# d3rlpy's `episode_terminals` is also true at terminations, where the termination flag wins.
_TRUNCATED = ("timeouts", "episode_terminals", "truncated", "truncations")


def fits(names: Collection[str]) -> bool:
    """Returns whether arrays with these names form the flat layout."""
    tops = {name.partition("/")[0] for name in names}
    return tops >= {"observations", "actions"} and not tops.isdisjoint(_TERMINATED)


def used(names: Collection[str]) -> list[str]:
    """Returns the names of the arrays that `read` asks for."""
    return [x for x in names if x.partition("/")[0] in (*_SERIES, *_TERMINATED, *_TRUNCATED)]


def read(names: Collection[str], array: Callable[[str], np.ndarray]) -> list[Episode]:
    """Returns a file's episodes, given the names of its arrays and a function that reads one."""
    arrays = _nested({name: array(name) for name in sorted(used(names))})
    if not (steps := columns.length(arrays["actions"], "actions")):
        raise TenonError("Its arrays have no rows. Pass a file with at least one step.")

    def either(options: tuple[str, ...]) -> np.ndarray | None:
        found = [Array(name, arrays[name]).flags(steps) for name in options if name in arrays]
        return np.any(found, axis=0) if found else None

    episodes = streams.episodes_of(
        **{name: arrays[name] for name in _SERIES if name in arrays},
        terminated=either(_TERMINATED),
        truncated=either(_TRUNCATED),
    )
    if "discrete_action" in names and "version" not in names:
        return _of_early_d3rlpy(episodes)
    if arrays.keys().isdisjoint((*_TRUNCATED, "next_observations")):
        warn(
            "The file has neither timeouts nor next_observations, so a reset at a time limit "
            f"can't be seen. Its longest episode has {max(map(len, episodes)):,} steps. If the "
            "environment's limit is lower, add timeouts that are true at each last step."
        )
    return episodes


def _nested(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Turns names such as `observations/arm` into the keys of nested dicts."""
    nested: dict[str, Any] = {}
    for name, values in arrays.items():
        *groups, key = name.split("/")
        inner = nested
        for group in groups:
            inner = inner.setdefault(group, {})
        inner[key] = values
    return nested


def _of_early_d3rlpy(episodes: list[Episode]) -> list[Episode]:
    """Moves each reward back a row, since early d3rlpy stored it with the next observation.

    In those files, an episode begins with a reward of 0, and its last action was never taken.
    """
    cause = "The file has no version, as in early d3rlpy, which kept each reward a row late."
    if not all(len(x) > 1 and x.rewards is not None and x.rewards[0] == 0 for x in episodes):
        warn(
            f"{cause} Its episodes don't all begin with a reward of 0, so each reward is read as "
            "that of its own row's action. If that is right, add an array named version."
        )
        return episodes
    warn(
        f"{cause} The rewards are moved back, and each episode's last row is its final "
        "observation. To read the rows as they are, add an array named version."
    )
    return [
        replace(
            each,
            observations=columns.cut(each.observations, slice(len(each))),
            actions=columns.cut(each.actions, slice(-1)),
            rewards=columns.cut(each.rewards, slice(1, None)),
        )
        for each in episodes
    ]
