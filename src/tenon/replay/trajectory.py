"""The `Trajectory` that every kind of environment produces, and the `View` that policies see."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.spaces.leaves import Observation

Array = Any
"""A NumPy array on the host, or a JAX array in an update."""


class SequenceLayout(NamedTuple):
    """Marks a view's rows as sequences: `[time, sequence]`, flattened into one axis."""

    follows: Array
    """`[time, sequence]`: whether a row's memory comes from the row before it."""
    picked: Array = None
    """The rows that need outputs, and that the action mask refers to. None means all rows."""


class View(NamedTuple):
    """Everything that a policy is given before it acts: observation, action mask and memory."""

    observation: Observation
    """The observation's leaves, not yet normalized."""
    mask: Array
    """The action mask: a flat row of booleans per observation, or None if there are no masks."""
    context: Observation = ()
    """Extra inputs that only a centralized critic sees."""
    memory: Array = None
    """A recurrent policy's hidden state before each observation."""
    layout: SequenceLayout | None = None
    """How the rows form sequences, or None if they are independent."""

    def rows(self, chosen: np.ndarray | slice) -> "View":
        """Returns the chosen rows, without the context and the layout."""
        mask = None if self.mask is None else self.mask[chosen]
        memory = None if self.memory is None else self.memory[chosen]
        return View(tuple(leaf[chosen] for leaf in self.observation), mask, (), memory)


class Trajectory(NamedTuple):
    """Transitions as arrays `[time, slot, ...]`. A slot is one agent in one environment.

    A slot's valid rows are consecutive steps.
    """

    view: View
    action: Array
    draw: Array
    """The sample that the action was made from, such as its value before squashing."""
    log_prob: Array
    """The log-probability of `draw` under the policy that sampled it."""
    reward: Array
    next_view: View
    """The view that the action led to, even if the environment was then reset."""
    start: Array
    """True if the row begins an episode. The slot's previous episode may be unfinished."""
    terminated: Array
    truncated: Array
    valid: Array
    """False in padding rows, which must not enter any loss or statistic."""
    extras: Mapping[str, Array] = {}
    """The numbers from each step's `info` that the algorithm has asked for, by key."""

    def with_extras(self, keys: Sequence[str], numbers: Any) -> "Trajectory":
        """Sets `extras` from an array of shape `[time, slot, key]`."""
        columns = np.moveaxis(np.array(numbers, np.float32), -1, 0) if keys else ()
        return self._replace(extras=dict(zip(keys, columns, strict=True)))


Update = Callable[[Trajectory], Any]
"""A pure update function. It is also a pytree, so it can be passed to a compiled function."""

Roll = Callable[[Any], tuple[Trajectory, Any]]
"""A pure function that rolls a policy out. It also returns what the collector needs."""


class ThroughUpdate(NamedTuple):
    """An update that runs the rollout itself, in order to differentiate it."""

    function: Callable[[Roll], tuple[Any, Any]]
    """It returns what the collector needs, and then its own results."""


def assembled(
    starting: Array,
    view: View,
    decided: Array,
    action_width: int,
    next_view: View,
    outcomes: Iterable[Array],
) -> Trajectory:
    """Builds a trajectory from a `Behaviour`'s output. Padding may occur only between episodes.

    `starting` flags the slots whose first row begins an episode.
    """
    reward, terminated, truncated, valid = outcomes
    follows_an_end = (terminated | truncated | ~valid)[:-1]
    start = valid.__array_namespace__().concat([starting[None], follows_an_end]) & valid
    action, draw = decided[..., :action_width], decided[..., action_width:-1]
    return Trajectory(
        view, action, draw, decided[..., -1], reward, next_view, start, terminated, truncated, valid
    )


def stacked(views: Sequence[View], *shape: int) -> View:
    """Joins batches of views, and gives their rows the leading axes `shape`."""

    def join(batches: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(batches).reshape(*shape, *batches[0].shape[1:])

    observations, masks, contexts, memories, _ = zip(*views, strict=True)
    # Among agents that share a policy, some may have masks and others none.
    example = next((mask for mask in masks if mask is not None), None)
    if example is not None:
        masks = tuple(np.ones_like(example) if mask is None else mask for mask in masks)
    return View(
        tuple(map(join, zip(*observations, strict=True))),
        None if example is None else join(masks),
        tuple(map(join, zip(*contexts, strict=True))),
        None if memories[0] is None else join(memories),
    )


def to_snapshot(trajectory: Trajectory | None) -> dict[str, Any] | None:
    fields = {} if trajectory is None else trajectory._asdict()
    return {name: tuple(x) if isinstance(x, View) else x for name, x in fields.items()} or None


def from_snapshot(saved: dict[str, Any] | None) -> Trajectory | None:
    if saved is None:
        return None
    views: dict[str, Any] = {name: View(*saved[name]) for name in ("view", "next_view")}
    return Trajectory(**saved | views)
