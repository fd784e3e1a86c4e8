"""Checks demonstrations, and converts them from the environment's units to a learner's data."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tenon.datasets.demonstrations import columns
from tenon.datasets.demonstrations.columns import Columns
from tenon.datasets.demonstrations.demonstrations import Demonstrations, contents, table_of
from tenon.datasets.demonstrations.episode import Episode, in_episode
from tenon.datasets.log import Log
from tenon.datasets.variation import MOST_FEATURES, Sample
from tenon.errors import TenonError, brief, warn
from tenon.replay.dataset import Dataset, as_learnt
from tenon.replay.trajectory import View, stacked
from tenon.spaces import tree
from tenon.spaces.given import SLACK, WIDEN
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import MisfitError, Numbers, each_row
from tenon.spaces.masks import MASK_KEY
from tenon.spaces.varying import Varying

_LARGEST_REWARD = 1e15
_REMEDY = " Pass demonstrations of this environment, with the same wrappers."


def dataset_of(demonstrations: Demonstrations, interface: Interface) -> Dataset:
    """Returns a dataset of the actions and the observations that they were chosen on."""
    return Dataset.of_episodes(*_steps(demonstrations, interface), interface)


def sample_of(demonstrations: Demonstrations, interface: Interface) -> Sample | None:
    """Samples steps, to measure how much the demonstrated actions vary.

    Returns None if there are too few steps or too many inputs, or if the agent has a baseline.
    """
    if sum(math.prod(leaf.shape) for leaf in interface.leaves) > MOST_FEATURES:
        return None
    if interface.control.authority:
        # The baseline says how far the policy may stray, whatever the log holds.
        return None
    view, action, start = _steps(demonstrations, interface)
    return Sample.of(*as_learnt(view, action, start, interface), start, np.arange(len(start)))


def _steps(
    demonstrations: Demonstrations, interface: Interface
) -> tuple[View, np.ndarray, np.ndarray]:
    """Returns each step's view and action, and whether it begins an episode."""
    views, actions = _read_all(demonstrations, interface)
    views = [view.rows(slice(len(action))) for view, action in zip(views, actions, strict=True)]
    start = np.concatenate([np.arange(len(action)) == 0 for action in actions])
    return _joined(views, demonstrations, interface), np.concatenate(actions), start


def log_of(
    demonstrations: Demonstrations,
    interface: Interface,
    time_limit: Callable[[], int | None] | None,
) -> Log:
    """Returns the demonstrations as a `Log` of complete transitions.

    A truncated episode's last step is dropped if its next observation is unknown. `time_limit` asks
    the simulator for its limit, and is None if there is no simulator.
    """
    episodes, _ = contents(demonstrations)
    if episodes[0].rewards is None:
        raise TenonError(
            "data has no rewards. Give each episode its rewards, or a table its reward. To learn "
            "without any, use BC or GAIL."
        )
    views, actions = _read_all(demonstrations, interface)
    is_unsure = any(episode.terminated is None for episode in episodes)
    ended = endings(
        demonstrations, time_limit() if time_limit and is_unsure else None, bool(time_limit)
    )
    steps = np.array([len(action) for action in actions])
    for index, view in enumerate(views):
        known = len(view.observation[0] if view.mask is None else view.mask)
        steps[index] -= known == steps[index] and not ended[index]
        # Nothing bootstraps from a terminal state, so the previous observation can replace it.
        rows = np.minimum(np.arange(steps[index] + 1), known - 1)
        views[index] = view if len(view.observation[0]) == known == len(rows) else view.rows(rows)
    if not steps.any():
        raise TenonError(
            "data has no step whose outcome is known. Give episodes their last "
            "observations, and make those with masks longer than one step."
        )
    lasts = np.cumsum(steps + 1) - 1
    acted = np.ones(lasts[-1] + 1, bool)
    acted[lasts] = False

    def by_row(series: Sequence[Any]) -> np.ndarray:
        column = np.zeros((len(acted), *series[0].shape[1:]), np.float32)
        with np.errstate(over="ignore"):
            column[acted] = np.concatenate([x[:n] for x, n in zip(series, steps, strict=True)])
        return column

    reward, terminated = by_row([x.rewards for x in episodes]), np.zeros(len(acted), bool)
    terminated[lasts[ended] - 1] = True
    for row in np.flatnonzero(~(np.abs(reward) < _LARGEST_REWARD))[:1]:
        episode = int(np.searchsorted(lasts, row))
        raise TenonError(
            f"Demonstrations, episode {episode}, row {row - lasts[episode] + steps[episode]}: the "
            f"reward is {reward[row]}. Give finite numbers of a size below 1e15."
        )
    view = _joined(views, demonstrations, interface)
    return Log(view, by_row(actions), reward, terminated, acted).as_learnt(interface)


def endings(
    demonstrations: Demonstrations, time_limit: int | None, has_a_simulator: bool = True
) -> np.ndarray:
    """Flags the episodes that terminated, and warns of what it assumes for unknown endings."""
    episodes, _ = contents(demonstrations)
    ended = np.array([bool(episode.terminated) for episode in episodes])
    unsure = np.array([episode.terminated is None for episode in episodes])
    lengths = np.array([len(episode) for episode in episodes])[unsure]
    if not lengths.size:
        return ended
    longest = int(lengths.max())
    if not has_a_simulator:
        # A plant's log is cut for many reasons, and a false termination would look like a way to
        # escape costs.
        time_limit, rule = 0, "there is no simulator to compare them with"
    elif time_limit is not None:
        rule = f"the environment states a time limit of {time_limit:,} steps"
    elif np.count_nonzero(lengths == longest) > 1:
        time_limit, rule = longest, f"the longest ones, of {longest:,} steps, met a time limit"
    else:
        time_limit, rule = longest + 1, "the environment states no time limit"
    ended[unsure] = shorter = lengths < time_limit
    warn(
        f"{lengths.size:,} demonstrations don't say how they ended. Since {rule}, Tenon assumes "
        f"that {(~shorter).sum():,} were truncated and {shorter.sum():,} terminated. To say "
        "otherwise, give each episode its terminated."
    )
    return ended


def _joined(views: Sequence[View], demonstrations: Demonstrations, interface: Interface) -> View:
    lengths = [len(view.observation[0]) for view in views]
    view, (_, spaces) = stacked(views, sum(lengths)), contents(demonstrations)
    if spaces is None or not spaces.is_same(interface.spaces):
        _watch_bounds(view, interface, lengths)
    return view


def _read_all(
    demonstrations: Demonstrations, interface: Interface
) -> tuple[list[View], list[np.ndarray]]:
    episodes, _ = contents(demonstrations)
    # New episodes in the same spaces keep the column names, but not the options for reading.
    earlier = interface.table and interface.table._replace(options={})
    if (table := table_of(demonstrations)) and earlier:
        table.require_same_meaning(earlier)
    interface.name_columns(table or earlier)
    views, actions, clipped = [], [], 0
    for index, episode in enumerate(episodes):
        with in_episode(index):
            view, action, count = _read(episode, interface, episodes)
        views.append(view)
        actions.append(action)
        clipped += count
    if clipped:
        warn(
            f"{clipped:,} of the logged actions' values lie past their bounds, by no more than "
            f"{SLACK:.0%} of the range. They are clipped."
        )
    return views, actions


def _read(
    episode: Episode, interface: Interface, all_episodes: Sequence[Episode]
) -> tuple[View, np.ndarray, int]:
    """Returns an episode's view, its actions, and the number of action values that were clipped.

    If there are several errors, it reports the one in the earliest row.
    """
    faults: list[MisfitError] = []

    def by_row(read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except MisfitError as fault:
            faults.append(fault)
            return ()

    reader, spaces, clipped = interface.given_actions, interface.spaces, 0
    seen, space = episode.observations, interface.observations
    if columns.is_loose(seen) or any(isinstance(leaf, Varying) for leaf in space.leaves):
        observation = by_row(lambda: space.stack(each_row(space.copy, columns.steps(seen))))
    else:
        by_leaf = _by_leaf(space.leaves, spaces.observation, seen, "observation")
        observation = [by_row(leaf.convert, column) for leaf, column in by_leaf]
    if columns.is_loose(episode.actions) or interface.actions.has_alternatives:
        flat = [by_row(lambda: np.vstack(each_row(reader.read, columns.steps(episode.actions))))]
    else:
        flat = []
        for leaf, column in _by_leaf(reader.leaves, spaces.action, episode.actions, "action"):
            column, count = leaf.clipped(column)
            flat.append(by_row(leaf.convert, column))
            clipped += count
    if faults:
        first = min(faults, key=lambda fault: fault.row)
        is_beyond = str(first).startswith("action") and interface.actions.has_bounded
        advice = _about_ranges(all_episodes, interface) if is_beyond else ""
        raise MisfitError(first.row, f"{first}{_REMEDY}{advice}")
    action = np.hstack(flat)
    masks = seen[MASK_KEY] if interface.mask_in_observation else episode.masks
    if masks is not None:
        masks = np.array(each_row(interface.masks.read, columns.steps(masks)))
        reader.require_legal(action, masks[: len(episode)])
    view, rows = View(tuple(observation), masks), reader.rows(action)
    interface.require_within_budget(view.observation, rows)
    return view, rows, clipped


def _by_leaf(
    leaves: Sequence[Any], space: tree.Space, series: Columns, name: str
) -> Iterator[tuple[Any, np.ndarray]]:
    series = columns.for_space(series, space)
    _at_row_0(lambda: tree.split(space, columns.cut(series, 0), name))
    for leaf, column in zip(leaves, tree.split(space, series, name), strict=True):
        _at_row_0(partial(leaf.copy, columns.cut(column, 0)))
        yield leaf, column.reshape(len(column), *leaf.shape)


def _about_ranges(episodes: Sequence[Episode], interface: Interface) -> str:
    """Returns advice on out-of-range actions, which are most often in different units."""
    advice = " If the environment clipped the expert's actions, clip them too."
    series = columns.joined([episode.actions for episode in episodes])
    if columns.is_loose(series) or interface.actions.has_alternatives:
        return advice
    leaves, space = interface.given_actions.leaves, interface.spaces.action
    for leaf, column in _by_leaf(leaves, space, series, "action"):
        low, high = tree.bounds(leaf.space)
        least, most = np.fmin.reduce(column), np.fmax.reduce(column)
        for element in map(tuple, np.argwhere((least < low) | (most > high))):
            return (
                f" The logged values run from {least[element]:g} to {most[element]:g}, and the "
                f"space from {low[element]:g} to {high[element]:g}. If their units differ, convert "
                f"them.{WIDEN if interface.table else advice}"
            )
    return advice


def _at_row_0(check: Callable[[], object]) -> None:
    """Runs a check of nesting or shape, and reports a failure at row 0, since all rows share it."""
    try:
        check()
    except TenonError as error:
        raise MisfitError(0, f"{error}{_REMEDY}") from None


def _watch_bounds(view: View, interface: Interface, lengths: list[int]) -> None:
    """Warns if observations are out of bounds, and raises if more than half of the rows are.

    Environments exceed their bounds now and then. Data from another environment do so throughout.
    """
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
