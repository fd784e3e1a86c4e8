"""A pull toward a slowly moving average of the policy (after Sokota et al., 2023).

In a zero-sum game, plain policy gradients circle around an equilibrium. The pull damps that, and
since the average follows the policy, it leaves the equilibrium where it is.
"""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.learners.additions import Addition, Owner, Scheduled
from tenon.policy.policy import Actor, Policy
from tenon.replay.batch import Batch
from tenon.replay.trajectory import Trajectory
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.runtime.programs import unoptimized_program

_SHARE_OF_THE_PAST = 0.1
"""The average reaches back over about this share of the moves so far."""


def _distance(magnet: Actor, weight: Array, algorithm: Any, actor: Actor, batch: Batch) -> Array:
    return weight * actor(batch.view).kl(magnet(batch.view))


@unoptimized_program
def _moved(magnet: Actor, actor: Actor, share: Array) -> Actor:
    return jax.tree.map(lambda old, new: old + share * (new - old), magnet, actor)


class Magnet(Addition):
    name = "magnet"
    needs_rollouts = True

    def __init__(self, policy: Policy) -> None:
        self._actor, self._moves = policy.actor, 0

    def adopt(self, policy: Policy) -> None:
        self._actor = policy.actor

    def learn(
        self, owner: Owner, rollout: Trajectory, scheduled: Scheduled, rng: np.random.Generator
    ) -> None:
        self._moves += (moves := int(rollout.valid.sum()))
        share = -np.expm1(-moves / (_SHARE_OF_THE_PAST * self._moves))
        self._actor = _moved(self._actor, owner.policy.actor, np.float32(share))

    def loss_term(self, scheduled: Scheduled) -> Partial:
        return Partial(_distance, self._actor, np.float32(scheduled["magnet"]))

    def snapshot(self) -> Any:
        return {"actor": to_arrays(self._actor), "moves": self._moves}

    def restore(self, snapshot: Any) -> None:
        self._actor, self._moves = from_arrays(self._actor, snapshot["actor"]), snapshot["moves"]
