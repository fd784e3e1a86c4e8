"""Splits a stream of steps that spans resets into episodes."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from tenon.datasets.demonstrations import columns
from tenon.datasets.demonstrations.columns import Columns
from tenon.datasets.demonstrations.episode import MAX_EPISODES, Episode
from tenon.errors import TenonError, warn


def episodes_of(
    observations: Columns,
    actions: Columns,
    rewards: np.ndarray | None = None,
    *,
    terminated: np.ndarray | None = None,
    truncated: np.ndarray | None = None,
    next_observations: Columns | None = None,
    masks: Columns | None = None,
    ends_with_outcome: bool = False,
) -> list[Episode]:
    """Splits steps into episodes, at each flag and wherever the observations don't join up.

    The flags are booleans, one per step. Observations join up if a step's `next_observations`
    equals the next row's observation. `ends_with_outcome` promises that an observation after the
    last action is that action's result, and not the start of another episode.
    """
    if not (steps := columns.length(actions, "actions")):
        raise TenonError("It has no actions. Leave it out.")
    flagged = np.zeros(steps, bool)
    for flags in (terminated, truncated):
        if flags is not None:
            flagged |= flags
    is_cut = flagged[:-1]
    if next_observations is not None:
        observations, next_observations = _paired(observations, next_observations, steps)
        is_cut = is_cut | ~_is_followed(observations, next_observations)
    bounds = [0, *(np.flatnonzero(is_cut) + 1).tolist(), steps]
    if (count := len(bounds) - 1) > MAX_EPISODES:
        raise TenonError(
            f"Its flags and gaps cut it into {count:,} episodes, and the limit is "
            f"{MAX_EPISODES:,}. Keep fewer rows, or put shuffled ones back in order."
        )
    # Each earlier flag was followed by a reset observation, so the last one probably was too.
    keeps_last = ends_with_outcome or not flagged[-1]
    seen = _by_episode(observations, "observations", bounds, keeps_last)
    if next_observations is not None:
        finals = (columns.cut(next_observations, slice(end - 1, end)) for end in bounds[1:])
        seen = [columns.joined(pair) for pair in zip(seen, finals, strict=True)]
    if rewards is not None and (found := columns.length(rewards, "rewards")) != steps:
        raise TenonError(f"It has {steps} actions and {found} rewards. Give it {steps} rewards.")
    legal = [None] * count if masks is None else _by_episode(masks, "masks", bounds, False)
    # The ending is unknown only for a single episode with no `terminated` and no final flag.
    is_told = terminated is not None or count > 1 or flagged[-1]
    episodes = [
        Episode(
            seen[index],
            columns.cut(actions, slice(start, end)),
            None if rewards is None else columns.cut(rewards, slice(start, end)),
            bool(terminated is not None and terminated[end - 1]) if is_told else None,
            legal[index],
        )
        for index, (start, end) in enumerate(pairwise(bounds))
    ]
    _watch_for_reset_steps(rewards, flagged)
    return episodes


def _by_episode(series: Columns, name: str, bounds: list[int], keeps_last: bool) -> list[Columns]:
    """Splits a series that has a row per step, and maybe one extra in all or one per episode."""
    steps, count, rows = bounds[-1], len(bounds) - 1, columns.length(series, name)
    if count == 1:
        # The episode checks its own lengths.
        return [series]
    if rows == steps + count:
        bounds = [bound + index for index, bound in enumerate(bounds)]
    elif rows not in (steps, steps + 1):
        raise TenonError(
            f"It has {steps} actions in {count} episodes, and {rows} {name}. Give it {steps} or "
            f"{steps + 1} {name}, or {steps + count} with each episode's final one."
        )
    elif keeps_last:
        bounds = [*bounds[:-1], rows]
    return [columns.cut(series, slice(*pair)) for pair in pairwise(bounds)]


def _paired(observations: Columns, following: Columns, steps: int) -> list[Columns]:
    """Returns both series in one form, after checking that each has a value for each step."""
    for name, series in (("observations", observations), ("next_observations", following)):
        if (rows := columns.length(series, name)) != steps:
            raise TenonError(
                f"It has {steps} actions and {rows} {name}. Give it {steps} observations and "
                f"{steps} next_observations."
            )
    pair = columns.alike([observations, following], "observation")
    ours, theirs = (columns.shapes(each, "") for each in pair)
    for leaf in (leaf for leaf in ours | theirs if ours.get(leaf) != theirs.get(leaf)):
        here, there = (f"of shape {x[leaf]}" if leaf in x else "absent" for x in (theirs, ours))
        raise TenonError(
            f"Its next_observations{leaf} are {here}, and its observations{leaf} are {there}. "
            "Make them alike."
        )
    return pair


def _is_followed(observations: Columns, following: Columns) -> np.ndarray:
    """Flags, for all steps but the last, whether the next row starts at its next observation."""

    def same_rows(starts: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        starts, outcomes = starts[1:], outcomes[:-1]
        if object in (starts.dtype, outcomes.dtype):
            return np.fromiter(map(_is_same, starts, outcomes), bool, len(starts))
        return np.asarray(_same_numbers(starts, outcomes).all(axis=tuple(range(1, starts.ndim))))

    by_leaf = columns.apply(same_rows, observations, following)
    return np.asarray(np.all([same for _, same in columns.leaves(by_leaf)], axis=0))


def _same_numbers(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if not first.dtype.kind == second.dtype.kind == "f":
        return first == second
    # One of the two may have been stored at lower precision.
    narrow = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
    with np.errstate(over="ignore"):
        first, second = first.astype(narrow, copy=False), second.astype(narrow, copy=False)
    return (first == second) | (np.isnan(first) & np.isnan(second))


def _is_same(first: Any, second: Any) -> bool:
    """Compares two values of a space whose size varies."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_is_same(first[k], second[k]) for k in first)
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(_is_same, first, second))
    first, second = np.asarray(first, object), np.asarray(second, object)
    return first.shape == second.shape and bool(np.all(first == second))


def _watch_for_reset_steps(rewards: np.ndarray | None, flagged: np.ndarray) -> None:
    """Warns if each reset seems to be recorded as a step, which only the rewards reveal."""
    after = np.flatnonzero(flagged[:-1]) + 1
    if rewards is None or not 1 < len(after) < len(flagged) / 2:
        return
    if np.array_equal(np.flatnonzero(rewards == 0), after):
        warn(
            f"The demonstrations have a reward of 0 after each of {len(after):,} flags, and "
            "nowhere else. If those rows are resets, as in Gymnasium's vector environments, leave "
            "out their actions, rewards and flags. They are read as steps."
        )
