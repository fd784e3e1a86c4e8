"""The `Batch` that every update takes, and the `Source` protocol that supplies batches."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from tenon.replay.trajectory import Array, View
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.leaves import Observation


class Batch(NamedTuple):
    """A batch of transitions, one per row. A source leaves unset the fields that it lacks."""

    view: View
    action: Array
    reward: Array = None
    discount: Array = None
    """The factor on the value of `next_view`. It is 0 after termination."""
    next_view: Any = None
    weight: Array = None
    """The row's weight in the loss: an importance weight, or 0 for padding."""
    extras: Mapping[str, Array] = {}

    # Fields that a replay buffer fills in:
    between: tuple[tuple[View, Array], ...] = ()
    """The states that an n-step transition passes through, each with its discount."""
    actions_between: tuple[Array, ...] = ()
    """The action that was taken in each of those states."""
    noise: Array = None
    next_noise: Array = None
    """Uniform numbers for sampling the policy's actions. NumPy draws them faster than JAX."""

    logged: Array = None
    """1 in rows that come from `data`. Set only if the algorithm has a cloning term or limits."""

    # Fields for a behaviour cloning term:
    next_action: Array = None
    next_logged: Array = None
    """1 where `data` holds the action that was taken in `next_view`."""

    # Fields that an on-policy rollout fills in:
    draw: Array = None
    log_prob: Array = None
    old_policy: Any = None
    """The action distribution before the update."""
    advantage: Array = None
    target: Array = None
    """The critic's target, in the units of scaled rewards."""
    raw_observation: Observation = ()
    importance: Array = None
    """The importance ratio that weights a user's loss, which needn't be linear in the advantage."""

    def with_views(self, change: Callable[[View], View]) -> "Batch":
        return self._replace(
            view=change(self.view),
            next_view=self.next_view and change(self.next_view),
            between=tuple((change(view), discount) for view, discount in self.between),
        )


class Source(Protocol):
    """A store of steps to sample from: a replay buffer, a dataset or the latest rollout."""

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Samples row numbers. For a recurrent policy, each is the last row of a sequence."""

    def steps(self, rows: np.ndarray, span: SequenceSpec, count: int = 0) -> Iterator[Batch]:
        """Yields `count` batches: the steps in `rows`, then the steps after those, and so on.

        The steps are not yet discounted. A row's weight is 0 if its episode has no further step.
        With a `count` of 0, it yields one batch that holds only views and actions.
        """


def sample(
    source: Source, batches: int, size: int, span: SequenceSpec, rng: np.random.Generator
) -> Batch:
    """Samples views and actions, with the leading axes `[batch, row]`."""
    return next(source.steps(source.draw((batches, span.count_for(size)), rng), span))
