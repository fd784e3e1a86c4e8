"""The pool of earlier policy snapshots for self-play."""

from typing import Any

import numpy as np

from tenon.multi_agent.rating import Rating
from tenon.policy.policy import Policy
from tenon.rollout.players import Player
from tenon.rollout.policy_player import PolicyPlayer
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.settings import SelfPlay
from tenon.settings.declaring import decided
from tenon.spaces.interface import Interface


class OpponentPool:
    """A pool that keeps the newest snapshot, and others spread evenly over the run.

    A policy that met only recent snapshots would forget how to counter their abandoned strategies.
    """

    def __init__(self, settings: SelfPlay, interface: Interface, first: Policy) -> None:
        self.settings, self._interface = settings, interface
        self._decisions = 0
        self._copies: dict[int, tuple[Policy, Player]] = {}
        """The snapshots, keyed by the number of decisions that each had learnt from."""
        self.rating = Rating()
        """The learning policy's rating. A snapshot keeps the one that the policy then had."""
        self._keep(first, 0, 0.0)

    def __len__(self) -> int:
        return len(self._copies)

    def opponent(self, chance: float, choice: float) -> Player | None:
        """Returns a snapshot's player, or None, as decided by two uniform random numbers."""
        if chance >= decided(self.settings.pool_share):
            return None
        return list(self._copies.values())[int(choice * len(self))][1]

    def follow(self, policy: Policy, decisions: int) -> None:
        self._decisions += decisions
        if self._decisions - max(self._copies) >= self.settings.pool_interval:
            self._keep(policy, self._decisions, self.rating.value)
        while len(self) > self.settings.pool_size:
            ages = np.array(list(self._copies))
            del self._copies[ages[1 + np.argmin(ages[2:] - ages[:-2]) if len(ages) > 2 else 0]]

    def snapshot(self) -> dict[str, Any]:
        copies = [[age, to_arrays(policy)] for age, (policy, _) in self._copies.items()]
        ratings = [player.rating for _, player in self._copies.values()]
        own = {"decisions": self._decisions, "copies": copies, "ratings": ratings}
        return own | self.rating.snapshot()

    def restore(self, snapshot: dict[str, Any]) -> None:
        like, _ = self._copies.pop(0)
        self._decisions = snapshot["decisions"]
        self.rating.restore(snapshot)
        for (age, arrays), rating in zip(snapshot["copies"], snapshot["ratings"], strict=True):
            self._keep(from_arrays(like, arrays), age, rating)

    def _keep(self, policy: Policy, age: int, rating: float) -> None:
        player = PolicyPlayer(policy, self._interface, deterministic=False)
        player.rating, self._copies[age] = rating, (policy, player)
