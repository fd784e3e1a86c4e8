"""The one type that an update takes, and what every source of it offers."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from tenon.data.trajectory import Array, View
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.leaves import Observation


class Batch(NamedTuple):
    """Transitions, with a row for each. A source leaves out what it doesn't know."""

    view: View
    action: Array
    reward: Array = None
    discount: Array = None
    """For the value of `next_view`. It is 0 after termination."""
    next_view: Any = None
    weight: Array = None
    """In the loss: an importance weight, or 0 for padding."""
    extras: Mapping[str, Array] = {}

    # From replay:
    between: tuple[tuple[View, Array], ...] = ()
    """The states that an n-step transition passes through, each with its discount."""
    noise: Array = None
    next_noise: Array = None
    """Uniform numbers to sample the policy with. NumPy draws them faster than JAX would."""

    logged: Array = None
    """1 in a row that comes from `data`, if the algorithm clones or has limits."""

    # For a cloning term:
    next_action: Array = None
    next_logged: Array = None
    """1 where `data` says what was done in `next_view`."""

    # From an on-policy rollout:
    draw: Array = None
    log_prob: Array = None
    old_policy: Any = None
    """The distribution before the update."""
    advantage: Array = None
    target: Array = None
    """For the critic, in the units of scaled rewards."""
    raw_observation: Observation = ()
    importance: Array = None
    """For a user's own loss, which needn't be linear in the advantage."""

    def with_views(self, change: Callable[[View], View]) -> "Batch":
        return self._replace(
            view=change(self.view),
            next_view=self.next_view and change(self.next_view),
            between=tuple((change(view), discount) for view, discount in self.between),
        )


class Source(Protocol):
    """Stored steps: a replay buffer, a dataset or the latest rollout."""

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Row numbers. With memory, each stands for the sequence that ends there."""

    def steps(self, rows: np.ndarray, span: SequenceSpec, count: int = 0) -> Iterator[Batch]:
        """The steps in those rows, and then the ones that follow, `count` in all.

        They are not yet discounted. Where an episode has no further step, the weight is 0. A
        count of 0 asks for one step's view and action alone.
        """


def sample(
    source: Source, batches: int, size: int, span: SequenceSpec, rng: np.random.Generator
) -> Batch:
    """Views and actions, `[batch, row]`."""
    return next(source.steps(source.draw((batches, span.count_for(size)), rng), span))
