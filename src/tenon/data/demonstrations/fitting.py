"""From demonstrations in an environment's units to a learner's dataset, checked on the way."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenon.data.dataset import Dataset
from tenon.data.demonstrations import columns
from tenon.data.demonstrations.columns import Columns
from tenon.data.demonstrations.demonstrations import Demonstrations, contents
from tenon.data.demonstrations.episode import Episode, in_episode
from tenon.data.trajectory import View, stacked
from tenon.errors import TenonError, brief, warn
from tenon.spaces import tree
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import MisfitError, Numbers, each_row
from tenon.spaces.masks import MASK_KEY
from tenon.spaces.varying import Varying

_REMEDY = " Pass demonstrations of this environment, with the same wrappers."


def dataset_of(demonstrations: Demonstrations, interface: Interface) -> Dataset:
    episodes, spaces = contents(demonstrations)
    views, actions = [], []
    for index, episode in enumerate(episodes):
        with in_episode(index):
            view, action = _read(episode, interface)
        views.append(view)
        actions.append(action)
    view = stacked(views, demonstrations.steps)
    if spaces is None or not spaces.is_same(interface.spaces):
        _watch_bounds(view, interface, [len(episode) for episode in episodes])
    start = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
    return Dataset.of_episodes(view, np.concatenate(actions), start, interface)


def terminations(demonstrations: Demonstrations, time_limit: int | None) -> int:
    """How many episodes terminated. Says what it assumes of those that don't tell."""
    episodes, _ = contents(demonstrations)
    known = sum(bool(episode.terminated) for episode in episodes)
    lengths = np.array([len(episode) for episode in episodes if episode.terminated is None])
    if not lengths.size:
        return known
    longest = int(lengths.max())
    if np.count_nonzero(lengths == longest) > 1 and time_limit is None:
        time_limit, rule = longest, f"the longest ones, of {longest:,} steps, met a time limit"
    elif time_limit is None:
        rule = "the environment states no time limit"
    else:
        rule = f"the environment states a time limit of {time_limit:,} steps"
    shorter = int(np.count_nonzero(lengths < (time_limit or np.inf)))
    warn(
        f"{lengths.size:,} demonstrations don't say how they ended. Since {rule}, Tenon assumes "
        f"that {lengths.size - shorter:,} were truncated and {shorter:,} terminated. To say "
        "otherwise, give each episode its terminated."
    )
    return known + shorter


def _read(episode: Episode, interface: Interface) -> tuple[View, np.ndarray]:
    """Of several faults, it reports the one in the earliest row."""
    faults: list[MisfitError] = []

    def convert(leaves: Sequence[Any], space: tree.Space, series: Columns, name: str) -> list[Any]:
        series, converted = columns.for_space(series, space), []
        _at_row_0(lambda: tree.split(space, columns.cut(series, 0), name))
        for leaf, column in zip(leaves, tree.split(space, series, name), strict=True):
            _at_row_0(lambda: leaf.copy(columns.cut(column, 0)))  # noqa: B023  It is called here.
            try:
                converted.append(leaf.convert(column.reshape(len(column), *leaf.shape)))
            except MisfitError as fault:
                faults.append(fault)
        return converted

    def by_row(read: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        try:
            return read()
        except MisfitError as fault:
            faults.append(fault)
            return ()

    reader, spaces, steps = interface.given_actions, interface.spaces, slice(len(episode))
    seen = episode.observations
    space = interface.observations
    if columns.is_loose(seen) or any(isinstance(leaf, Varying) for leaf in space.leaves):
        observation = by_row(lambda: space.stack(each_row(space.copy, columns.steps(seen))))
    else:
        observation = convert(space.leaves, spaces.observation, seen, "observation")
    if columns.is_loose(episode.actions) or interface.actions.has_alternatives:
        flat = by_row(lambda: [np.vstack(each_row(reader.read, columns.steps(episode.actions)))])
    else:
        flat = convert(reader.leaves, spaces.action, episode.actions, "action")
    if faults:
        first = min(faults, key=lambda fault: fault.row)
        unclipped = str(first).startswith("action") and interface.actions.has_bounded
        advice = " If the environment clipped the expert's actions, clip them too." * unclipped
        raise MisfitError(first.row, f"{first}{_REMEDY}{advice}")
    action = np.hstack(flat)
    masks = seen[MASK_KEY] if interface.mask_in_observation else episode.masks
    if masks is not None:
        masks = np.array(each_row(interface.masks.read, columns.steps(columns.cut(masks, steps))))
        reader.require_legal(action, masks)
    return View(tuple(leaf[steps] for leaf in observation), masks), reader.rows(action)


def _at_row_0(check: Callable[[], object]) -> None:
    """A wrong nesting or shape is wrong in every row."""
    try:
        check()
    except TenonError as error:
        raise MisfitError(0, f"{error}{_REMEDY}") from None


def _watch_bounds(view: View, interface: Interface, lengths: list[int]) -> None:
    """Environments overstep their bounds now and then. Another's observations do so throughout."""
    for leaf, column in zip(interface.observations.leaves, view.observation, strict=True):
        if not isinstance(leaf, Numbers):
            continue
        with np.errstate(over="ignore"):
            low, high = (bound.astype(column.dtype) for bound in tree.bounds(leaf.space))
        outside = ((column < low) | (column > high)).reshape(len(column), -1).any(axis=1)
        if not outside.any():
            continue
        first, ends = int(outside.argmax()), np.cumsum(lengths)
        episode = int(np.searchsorted(ends, first, side="right"))
        message = (
            f"Demonstrations, episode {episode}, row {first - ends[episode] + lengths[episode]}: "
            f"{leaf.name} is declared as {brief(leaf.space)}, but {brief(column[first])} came. "
            f"{outside.sum():,} of {len(outside):,} rows lie outside these bounds."
        )
        if outside.mean() > 0.5:
            raise TenonError(message + _REMEDY)
        warn(f"{message} They are used as they are.")
