"""The player that acts with a policy's network."""

import copy
from typing import Any

import numpy as np

from tenon.policy.chain import CompiledPolicy
from tenon.policy.policy import Policy
from tenon.policy.state import Links, PolicyState
from tenon.replay.trajectory import View
from tenon.rollout.players import BehaviourPlayer
from tenon.spaces.interface import Interface


class PolicyPlayer(BehaviourPlayer):
    """Plays a policy. One that `learns` explores, and never gives way to its baseline."""

    def __init__(
        self,
        policy: Policy,
        interface: Interface,
        deterministic: bool,
        learns: bool = False,
        noise_hold: int | None = None,
    ) -> None:
        self.compiled = CompiledPolicy(policy)
        super().__init__(self.compiled, interface.actions, deterministic)
        self.learns, self.noise_hold, self.baseline = learns, noise_hold, interface.baseline
        self.blank, self.links = PolicyState.blank(interface), Links.of(interface, not learns)
        if noise_hold:
            noise = np.zeros((1, 1 + policy.actor.head.noise_size), np.float32)
            self.blank = self.blank._replace(noise=noise)

    def foreseeing(self, state: PolicyState, reached: View, skipped: Any) -> PolicyState:
        if self.baseline is None or not self.learns:
            return state
        return self.baseline.advised(state, reached, np.zeros(len(state.kept), bool), skipped)

    def for_any_size(self) -> "PolicyPlayer":
        player = copy.copy(self)
        player.behaviour = self.compiled.padded
        return player
