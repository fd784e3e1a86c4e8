"""Deep Q-learning (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016)."""

from typing import Any, ClassVar, NamedTuple

from jax import Array

from tenon.algorithms.algorithm import Metrics, OffPolicyAlgorithm
from tenon.distributions.greedy import GreedyHead
from tenon.policy.builder import Networks
from tenon.policy.policy import Actor
from tenon.replay.batch import Batch
from tenon.settings import off_policy
from tenon.settings.declaring import decided


class State(NamedTuple):
    actor: Actor
    """The Q-network, with an epsilon-greedy head."""
    target: Actor
    optimizer: Any


class DQN(off_policy.DQN, OffPolicyAlgorithm):
    # The Q-network is also the policy, so holding the policy back would stop value learning too.
    policy_fields: ClassVar[tuple[str, ...]] = ()

    def init(self, networks: Networks) -> State:
        bins, reach = decided(self.bins) or 0, decided(self.unbounded_range) or 0
        outputs = self.dueling, networks.value_head, len(self.limits or ())
        head = GreedyHead(networks.interface.actions, bins, reach, *outputs)
        network = networks.actor_with(head)
        return State(network, network, self.optimizer.init(network))

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        later = state.target(batch.next_view)
        best = state.actor(batch.next_view).mode() if self.double else later.mode()
        target = later.returns(best).backed_up(batch.reward, batch.discount)

        def loss(network: Actor) -> tuple[Array, Array]:
            values = network(batch.view)
            taken = values.branches.options(batch.action)
            return (batch.weight * values.loss(taken, target)).mean(), values.value(taken)

        network, moments, value = self.optimizer.minimize(loss, state.actor, state.optimizer)
        # Epsilon stays at 1 until the first update, which is to say throughout the warm-up.
        network = self.explore(network)
        state = State(network, self.follow(state.target, network, moments), moments)
        return state, {"value": value, "td_error": value - target.mean, "epsilon": self.epsilon}

    def explore(self, actor: Any) -> Any:
        return actor.exploring(self.epsilon)
