"""Transforms that are applied to sampled steps before an update."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from tenon.replay.batch import Batch

Transform = Callable[[Batch], Batch]
"""A function that changes single steps, `[batch, row]`. GAIL uses one to replace rewards."""


def transformed(steps: Iterator[Batch], transforms: Sequence[Transform]) -> Iterator[Batch]:
    for transform in transforms:
        steps = map(transform, steps)
    return steps


def with_next_actions(steps: Iterator[Batch]) -> Iterator[Batch]:
    """Yields every step but the last, each with the action that followed it."""
    for step, following in pairwise(steps):
        yield step._replace(next_action=following.action, next_logged=following.weight)


def n_step_returns(steps: Iterator[Batch], gamma: float, keep_between: bool = False) -> Batch:
    """Merges consecutive steps into one transition, with discounted sums of rewards and extras."""
    total = next(steps)
    total = total._replace(discount=gamma * total.discount)
    for step in steps:
        reach = total.discount * step.weight
        total = total._replace(
            reward=total.reward + reach * step.reward,
            extras={key: x + reach * step.extras[key] for key, x in total.extras.items()},
            discount=np.where(step.weight, reach * gamma * step.discount, total.discount),
            next_view=step.next_view,
            next_action=step.next_action,
            next_logged=step.next_logged,
            between=(*total.between, (step.view, reach)) if keep_between else (),
            actions_between=(*total.actions_between, step.action) if keep_between else (),
        )
    return total
