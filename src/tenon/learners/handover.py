"""After `start_from`: keeping an untrained critic from wrecking a trained policy."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Algorithm, Metrics
from tenon.learners.learner import Scheduled
from tenon.networks.greedy import VALUE_PER_NAT
from tenon.networks.policy import Actor


def progress(step: int, length: int, is_pretrained: bool = False) -> dict[str, float]:
    """For `Scheduled`. A critic that isn't pretrained learns alone for half the time."""
    if not is_pretrained:
        return {"handover": min(max(2 * step / length - 1, 0.0), 1.0)}
    # Good data shows the critic no failures. A policy that was let go at once would find them all.
    return {"handover": min(step / length, 1.0), "hold": 1 / (1 + 10 * step / length)}


def widened(leeway: float, step: int, length: int) -> float:
    """Returns the leeway at a step of its own play. It grows to 1 over five handovers."""
    return float(leeway ** min(max(1 - step / (5 * length), 0), 1))


class Handover(NamedTuple):
    share: Any = None
    """How much of an update the policy takes. None if there was no `start_from`."""
    first_actor: Actor | None = None
    """What an off-policy learner's policy is held to (after Hester et al., 2018)."""
    hold: Any = None
    """How strongly."""

    @classmethod
    def at(cls, scheduled: Scheduled, first_actor: Actor | None = None) -> Self:
        if "handover" not in scheduled:
            return cls()
        share = np.float32(scheduled["handover"])
        return cls(share, first_actor, np.float32(scheduled.get("hold", 1 - share)))

    def update(
        self, algorithm: Algorithm, state: Any, batch: Any, key: Array
    ) -> tuple[Any, Metrics]:
        """The algorithm's update, held back."""
        if self.share is None:
            return algorithm.update(state, batch, key)
        if (first := self.first_actor) is not None:

            def hold(actor: Actor) -> Array:
                distance = first(batch.view).imitation_loss(actor(batch.view)).mean()
                return self.hold * VALUE_PER_NAT * distance

            algorithm = algorithm.with_penalty(hold)
        updated, metrics = algorithm.update(state, batch, key)
        old, new = (
            {x: getattr(each, x) for x in algorithm.policy_fields} for each in (state, updated)
        )
        partly = jax.tree.map(lambda a, b: a + self.share * (b - a), old, new)
        return updated._replace(**partly), metrics
