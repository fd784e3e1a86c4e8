"""Running players in an environment until a learner has a rollout, and keeping the place."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tenon.data.trajectory import Trajectory
from tenon.envs.batch import Stage
from tenon.errors import TenonError, warn
from tenon.rollout.players import Lineup
from tenon.seeding import episode_seed
from tenon.settings.players import Name

S = TypeVar("S", bound=Stage)


class Order(NamedTuple):
    """What a learner asks for: rollouts with a slot for each of its agents in each copy."""

    agents: Sequence[Name]
    length: int


class Collector(ABC, Generic[S]):
    """Keeps the place in each copy's episode, between collections and across checkpoints."""

    def __init__(self, first_seed: int, orders: Sequence[Order]) -> None:
        self._first_seed = first_seed
        self._orders = orders
        self._episodes_seeded = 0
        self._seeds: list[int] = []
        """Of each copy's last seeded reset."""
        self._saved_place: dict[str, Any] | None = None
        self._stage: S | None = None

    @abstractmethod
    def collect(
        self, lineup: Lineup, rng: np.random.Generator
    ) -> tuple[int, Sequence[Trajectory | None]]:
        """The number of steps that it took, and a trajectory for each order that is now filled."""

    @abstractmethod
    def report(self) -> dict[str, float]:
        """Ends an iteration, with the metrics of episodes."""

    def is_in(self, stage: S) -> bool:
        return self._stage is stage

    def enter(self, stage: S, restore: bool) -> None:
        """Goes back to the saved place if there is one, or else begins new episodes."""
        place = self._saved_place
        if place is not None and self._could_return(place, stage, restore):
            self._seeds = place["seeds"]
        else:
            self._seeds = [self._new_seed() for _ in range(stage.size)]
            stage.reset(self._seeds)
            self._begin(stage)
        self._stage, self._saved_place = stage, None

    def leave(self) -> None:
        """Gives the stage up. The next `enter` tries to come back to the same place."""
        self._saved_place, self._stage = self._place(), None

    def abandon(self) -> None:
        """Gives the stage up, and the open episodes with it."""
        self._saved_place = self._stage = None

    def snapshot(self) -> dict[str, Any]:
        return {"episodes_seeded": self._episodes_seeded, "place": self._place()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._episodes_seeded, self._saved_place = snapshot["episodes_seeded"], snapshot["place"]

    @abstractmethod
    def _begin(self, stage: S) -> None:
        """Takes up the new episodes in all copies."""

    @abstractmethod
    def _describe_place(self, stage: S) -> dict[str, Any]: ...

    @abstractmethod
    def _return_to(self, place: dict[str, Any], stage: S) -> None:
        """Raises a TenonError that says why, if it can't be done."""

    def _place(self) -> dict[str, Any] | None:
        if self._stage is None:
            return self._saved_place
        return {"seeds": list(self._seeds), **self._describe_place(self._stage)}

    def _new_seed(self) -> int:
        self._episodes_seeded += 1
        return episode_seed(self._first_seed, self._episodes_seeded - 1)

    def _could_return(self, place: dict[str, Any], stage: S, restore: bool) -> bool:
        try:
            if not restore:
                raise TenonError("restore_environments is off")
            if len(place["seeds"]) != stage.size:
                raise TenonError(f"there were {len(place['seeds'])} and are now {stage.size}")
            self._return_to(place, stage)
        except TenonError as reason:
            warn(f"Starting new episodes. The environments can't go back to their place: {reason}.")
            return False
        return True
