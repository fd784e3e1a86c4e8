"""The player that acts with a policy's network."""

import copy
from typing import Any

import numpy as np

from tenon.distributions.mixed import MixedStrategy
from tenon.policy.chain import CompiledPolicy
from tenon.policy.noise import Noise
from tenon.policy.policy import Policy
from tenon.policy.state import Links, PolicyState
from tenon.replay.trajectory import View
from tenon.rollout.players import BehaviourPlayer
from tenon.spaces.interface import Interface

Manner = bool | MixedStrategy
"""True to take the mode, False to sample as in training, or a strategy to draw from."""


class PolicyPlayer(BehaviourPlayer):
    """Plays a policy. One that `learns` explores, and never gives way to its baseline."""

    def __init__(
        self,
        policy: Policy,
        interface: Interface,
        deterministic: Manner,
        learns: bool = False,
        noise: Noise | None = None,
    ) -> None:
        self.compiled = CompiledPolicy(
            policy, None if isinstance(deterministic, bool) else deterministic
        )
        super().__init__(self.compiled, interface.actions, deterministic is True)
        self.learns, self.baseline = learns, interface.baseline
        self.links = Links.of(interface, not learns)._replace(noise=noise)
        self.blank = PolicyState.blank(interface)
        if noise is not None:
            width = noise.width(policy.actor.head.noise_size)
            self.blank = self.blank._replace(noise=np.zeros((1, width), np.float32))

    def foreseeing(self, state: PolicyState, reached: View, skipped: Any) -> PolicyState:
        if self.baseline is None or not self.learns:
            return state
        return self.baseline.advised(state, reached, np.zeros(len(state.kept), bool), skipped)

    def for_any_size(self) -> "PolicyPlayer":
        player = copy.copy(self)
        player.behaviour = self.compiled.padded
        return player
