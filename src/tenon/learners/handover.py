"""The handover, which protects an initial policy from an untrained critic.

The initial policy comes from `start_from`, or is cloned from `data`.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.distributions.basic import Gaussian, Squashed
from tenon.distributions.greedy import VALUE_PER_NAT
from tenon.learners.additions import Addition, Scheduled
from tenon.policy.calm import rescaled
from tenon.policy.policy import Actor, Policy
from tenon.replay.batch import Batch
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.settings.groups import ExplorationGroup, group
from tenon.settings.off_policy import USUAL_NOISE

LASTING_HOLD = 0.002
"""The least weight of the pull toward a baseline. Without one, corrections run to their bounds."""


def progress(step: int, length: int, is_pretrained: bool = False) -> dict[str, float]:
    """Returns the handover's entries in `Scheduled` at this step.

    A critic that isn't pretrained learns alone for the first half of the handover.
    """
    if not is_pretrained:
        return {"handover": min(max(2 * step / length - 1, 0.0), 1.0)}
    # Good data shows the critic no failures, so a policy that was released at once would run into
    # them.
    return {"handover": min(step / length, 1.0), "hold": 1 / (1 + 10 * step / length)}


def widened(leeway: float, step: int, length: int) -> float:
    """Returns the setting `leeway`, the room to stray from a log, after `step` online steps.

    It grows geometrically, and reaches 1 after five times the handover's `length`.
    """
    return float(leeway ** min(max(1 - step / (5 * length), 0), 1))


def _beyond_the_leeway(first: Any, policy: Any, scale: Array) -> Array:
    """Returns a penalty on continuous actions' spread and distance from the initial policy.

    A policy can evade the usual divergence penalty by widening its distribution, but not this one.
    """
    total, allowed = jnp.zeros(()), USUAL_NOISE * scale
    for pair in zip(first.factors, policy.factors, strict=True):
        old, new = (x.base if isinstance(x, Squashed) else x for x in pair)
        if isinstance(new, Gaussian):
            squares = (new.mean - old.mean) ** 2 / scale + jnp.exp(2 * new.log_std)
            total += squares.sum(-1).mean() / (2 * allowed**2)
    return total


def _distance(first: Actor, weight: Array, algorithm: Any, actor: Actor, batch: Batch) -> Array:
    old, new = first(batch.view), actor(batch.view)
    distance = old.imitation_loss(new).mean()
    if group(ExplorationGroup, algorithm).leeway is not None:
        distance += _beyond_the_leeway(old, new, algorithm.noise_scale)
    return weight * VALUE_PER_NAT * distance


class Hold(Addition):
    """Keeps an off-policy learner close to its initial actor (after Hester et al., 2018)."""

    name = "hold"

    def __init__(self, policy: Policy) -> None:
        self._first = policy.actor

    def adopt(self, policy: Policy) -> None:
        self._first = policy.actor

    def rescale_choices(self, factors: np.ndarray) -> None:
        self._first = rescaled(self._first, factors)

    def loss_term(self, scheduled: Scheduled) -> Partial | None:
        if "handover" not in scheduled:
            return None
        weight = scheduled.get("hold", 1 - np.float32(scheduled["handover"]))
        return Partial(_distance, self._first, np.float32(weight))

    def snapshot(self) -> Any:
        return to_arrays(self._first)

    def restore(self, snapshot: Any) -> None:
        self._first = from_arrays(self._first, snapshot)
