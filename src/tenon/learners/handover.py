"""The handover, which protects an initial policy from an untrained critic.

The initial policy comes from `start_from`, or is cloned from `data`.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Metrics
from tenon.distributions.basic import Gaussian, Squashed
from tenon.distributions.greedy import VALUE_PER_NAT
from tenon.learners.learner import Scheduled
from tenon.policy.policy import Actor
from tenon.settings.off_policy import USUAL_NOISE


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
    """Returns the leeway after `step` online steps. It grows to 1 over five handover lengths."""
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


class Handover(NamedTuple):
    share: Any = None
    """The fraction of each update that is applied to the policy. None if there is no handover."""
    first_actor: Actor | None = None
    """The initial actor, which an off-policy learner stays close to (after Hester et al., 2018)."""
    hold: Any = None
    """The weight of the penalty for moving away from `first_actor`."""

    @classmethod
    def at(cls, scheduled: Scheduled, first_actor: Actor | None = None) -> Self:
        if "handover" not in scheduled:
            return cls()
        share = np.float32(scheduled["handover"])
        return cls(share, first_actor, np.float32(scheduled.get("hold", 1 - share)))

    def update(self, algorithm: Any, state: Any, batch: Any, key: Array) -> tuple[Any, Metrics]:
        """Runs the algorithm's update, and applies only `share` of the change to the policy."""
        if self.share is None:
            return algorithm.update(state, batch, key)
        if (first := self.first_actor) is not None:

            def hold(actor: Actor) -> Array:
                old, new = first(batch.view), actor(batch.view)
                distance = old.imitation_loss(new).mean()
                if getattr(algorithm, "leeway", None) is not None:
                    distance += _beyond_the_leeway(old, new, algorithm.noise_scale)
                return self.hold * VALUE_PER_NAT * distance

            algorithm = algorithm.with_penalty(hold)
        updated, metrics = algorithm.update(state, batch, key)
        old, new = (
            {x: getattr(each, x) for x in algorithm.policy_fields} for each in (state, updated)
        )
        partly = jax.tree.map(lambda a, b: a + self.share * (b - a), old, new)
        return updated._replace(**partly), metrics
