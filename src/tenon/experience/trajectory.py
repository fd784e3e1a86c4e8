"""The one type that comes out of every kind of environment."""

from typing import Any, NamedTuple

from tenon.spaces.observations import Observation

Array = Any
"""A NumPy array on the host, or a JAX array in an update."""


class View(NamedTuple):
    """What a policy is shown before it acts."""

    observation: Observation
    """Raw values: no normalizer has touched them."""
    mask: Array
    """A flat row of booleans for each observation, or None where there are no masks."""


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
