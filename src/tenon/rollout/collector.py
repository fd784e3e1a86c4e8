"""The base class that collects rollouts, and saves and restores the environments' positions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tenon.envs.batch import EnvBatch
from tenon.errors import TenonError, warn
from tenon.replay.trajectory import Trajectory
from tenon.rollout.players import PlayersBySeed
from tenon.seeding import episode_seed
from tenon.settings.players import Name

S = TypeVar("S", bound=EnvBatch)


Collected = tuple[int, Sequence[Trajectory | None]]
"""The number of steps collected, and for each learner its trajectory, or None if it isn't full."""

Pause = Callable[[], bool]
"""A function that is called between steps, and returns True to pause the collection.

Pausing changes when Tenon reports and saves, but never what it collects.
"""


def never() -> bool:
    return False


class RolloutSpec(NamedTuple):
    """A learner's request for rollouts, with one slot per agent in each environment."""

    agents: Sequence[Name]
    length: int


class Collector(ABC, Generic[S]):
    """Collects rollouts, and keeps each environment's position across calls and checkpoints."""

    def __init__(self, first_seed: int, rollout_specs: Sequence[RolloutSpec]) -> None:
        self._first_seed = first_seed
        self._rollout_specs = rollout_specs
        self._episodes_seeded = 0
        self._seeds: list[int] = []
        """The seed of each environment's last seeded reset."""
        self._saved_place: dict[str, Any] | None = None
        self._env_batch: S | None = None
        self.waiting = 0
        """The number of steps taken so far in a paused collection."""
        self._paused_rng: Any = None
        self._failures = self._failures_before = 0
        self.keys_seen: set[str] = set()
        """The `info` keys that the learners ask for and that have appeared at least once."""

    def collect(
        self, players_by_seed: PlayersBySeed, rng: np.random.Generator, pause: Pause = never
    ) -> Collected | None:
        """Collects until a rollout is full, or returns None if it pauses first.

        The next call resumes the collection, and must be given a generator of the same kind.
        """
        assert self._env_batch is not None
        if self._paused_rng:
            rng.bit_generator.state = self._paused_rng
        trajectories = self._collect(self._env_batch, players_by_seed, rng, pause)
        self.keys_seen |= self._env_batch.info_watch.seen
        if trajectories is None:
            self._paused_rng = rng.bit_generator.state
            return None
        steps, self.waiting, self._paused_rng = self.waiting, 0, None
        return steps, trajectories

    def report(self, ends_iteration: bool = True) -> dict[str, float]:
        """Returns the episode metrics."""
        survives = self._env_batch and self._env_batch.budget
        return {"env_failures": self._failures_so_far()} if survives else {}

    def is_in(self, envs: S) -> bool:
        return self._env_batch is envs

    def enter(self, envs: S, restore: bool) -> None:
        """Attaches to environments, and restores the saved position or starts new episodes."""
        place, self._failures_before = self._saved_place, envs.failures
        envs.info_watch.awaited -= self.keys_seen
        if place is not None and self._could_return(place, envs, restore):
            self._seeds = place["seeds"]
        else:
            self._seeds = [self._new_seed() for _ in range(envs.size)]
            envs.reset(self._seeds)
            self._begin(envs)
        self._env_batch, self._saved_place = envs, None

    def leave(self) -> None:
        """Releases the environments. The next `enter` tries to restore their position."""
        place = self._place()
        self.abandon()
        self._saved_place = place

    def abandon(self) -> None:
        """Releases the environments, and discards the unfinished episodes."""
        self._failures = self._failures_so_far()
        self._saved_place = self._env_batch = None

    def forget(self) -> None:
        """Discards unfinished episodes and recent results, which don't apply to a new task."""
        self.abandon()
        self.waiting, self._paused_rng = 0, None

    def snapshot(self) -> dict[str, Any]:
        return {
            "episodes_seeded": self._episodes_seeded,
            "place": self._place(),
            "failures": self._failures_so_far(),
            "waiting": self.waiting,
            "paused_rng": self._paused_rng,
            "keys_seen": sorted(self.keys_seen),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._episodes_seeded, self._saved_place = snapshot["episodes_seeded"], snapshot["place"]
        self._failures, self.waiting = int(snapshot["failures"]), int(snapshot["waiting"])
        self._paused_rng, self.keys_seen = (
            snapshot["paused_rng"],
            set(snapshot["keys_seen"]),
        )

    @abstractmethod
    def _collect(
        self, envs: S, players_by_seed: PlayersBySeed, rng: np.random.Generator, pause: Pause
    ) -> Sequence[Trajectory | None] | None:
        """Does the work of `collect`, and counts its steps in `waiting`."""

    @abstractmethod
    def _begin(self, envs: S) -> None:
        """Starts tracking the episodes that have just begun in all environments."""

    @abstractmethod
    def _describe_place(self, envs: S) -> dict[str, Any]: ...

    @abstractmethod
    def _return_to(self, place: dict[str, Any], envs: S) -> None:
        """Restores `place` after a reset with its seeds. Raises a TenonError if it can't."""

    def _place(self) -> dict[str, Any] | None:
        if self._env_batch is None:
            return self._saved_place
        return {"seeds": list(self._seeds), **self._describe_place(self._env_batch)}

    def _failures_so_far(self) -> int:
        if self._env_batch is None:
            return self._failures
        return self._failures + self._env_batch.failures - self._failures_before

    def _new_seed(self) -> int:
        self._episodes_seeded += 1
        return episode_seed(self._first_seed, self._episodes_seeded - 1)

    def _could_return(self, place: dict[str, Any], envs: S, restore: bool) -> bool:
        try:
            if not restore:
                raise TenonError("restore_environments is off")
            if len(place["seeds"]) != envs.size:
                raise TenonError(f"there were {len(place['seeds'])} and are now {envs.size}")
            envs.reset(place["seeds"])
            self._return_to(place, envs)
        except TenonError as reason:
            warn(f"Starting new episodes. The environments can't go back to their place: {reason}.")
            return False
        return True
