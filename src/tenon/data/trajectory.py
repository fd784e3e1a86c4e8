"""The one type that comes out of every kind of environment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.spaces.leaves import Observation

Array = Any
"""A NumPy array on the host, or a JAX array in an update."""


class SequenceLayout(NamedTuple):
    """Says that a view's rows are sequences, `[time, sequence]` with the two axes merged."""

    follows: Array
    """`[time, sequence]`: whether a row's memory comes from the row before it."""
    picked: Array = None
    """The rows that outputs are wanted for, and that the mask is of. None stands for all."""


class View(NamedTuple):
    """What a policy is shown before it acts."""

    observation: Observation
    """Raw values: no normalizer has touched them."""
    mask: Array
    """A flat row of booleans for each observation, or None where there are no masks."""
    context: Observation = ()
    """What only a centralized critic is shown."""
    memory: Array = None
    """A recurrent policy's, as it was before each observation."""
    layout: SequenceLayout | None = None
    """Without one, each row stands alone."""

    def rows(self, chosen: np.ndarray | slice) -> "View":
        """The chosen rows of what a policy sees, without the context."""
        mask = None if self.mask is None else self.mask[chosen]
        memory = None if self.memory is None else self.memory[chosen]
        return View(tuple(leaf[chosen] for leaf in self.observation), mask, (), memory)


class Trajectory(NamedTuple):
    """Transitions as arrays `[time, slot, ...]`. A slot's valid rows follow each other in time."""

    view: View
    action: Array
    draw: Array
    """The sample that the action was made from, such as its value before squashing."""
    log_prob: Array
    """Of the draw, under the policy that made it."""
    reward: Array
    next_view: View
    """Where the action truly led, also when the environment has since been reset."""
    start: Array
    """The row begins an episode. The slot's episode before it may have been left unfinished."""
    terminated: Array
    truncated: Array
    valid: Array
    """False where a row is padding, which must reach no loss and no statistic."""
    extras: Mapping[str, Array] = {}
    """The numbers from each step's `info` that the algorithm has asked for, by key."""

    def with_extras(self, keys: Sequence[str], numbers: Any) -> "Trajectory":
        """From `[time, slot, key]`"""
        columns = np.moveaxis(np.array(numbers, np.float32), -1, 0) if keys else ()
        return self._replace(extras=dict(zip(keys, columns, strict=True)))


Update = Callable[[Trajectory], Any]
"""A pure function that is also a tree of arrays, so that it can be passed into a program."""


def assembled(
    starting: Array,
    view: View,
    decided: Array,
    action_width: int,
    next_view: View,
    outcomes: Iterable[Array],
) -> Trajectory:
    """From a behaviour's rows, for slots that pad only between episodes.

    `starting` marks the slots whose first row begins one.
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
    # Of agents that share a policy, some may have masks and others none.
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
