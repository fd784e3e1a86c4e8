"""Behavioural cloning, which maximizes the likelihood of the demonstrated actions."""

from typing import Any, ClassVar, NamedTuple

from jax import Array

from tenon.algorithms.algorithm import Algorithm, Metrics
from tenon.policy.builder import Networks
from tenon.policy.policy import Actor
from tenon.replay.batch import Batch
from tenon.settings import imitation


class State(NamedTuple):
    actor: Actor
    optimizer: Any


class BC(imitation.BC, Algorithm):
    learner_name: ClassVar[str] = "cloning"

    def init(self, networks: Networks) -> State:
        actor = networks.actor(spread_by_state=False)
        return State(actor, self.optimizer.init(actor))

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        def loss(actor: Actor) -> tuple[Array, Array]:
            return (mean := self.losses(actor, batch).mean()), mean

        actor, moments, mean = self.optimizer.minimize(loss, state.actor, state.optimizer)
        return State(actor, moments), {"loss": mean}

    def losses(self, actor: Actor, batch: Batch) -> Array:
        """Returns each row's loss. The loss on held-out rows selects the best policy."""
        return -actor(batch.view).log_likelihood(batch.action)
