"""Collecting for one agent, which moves in every copy at every step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.data.policy_state import PolicyState
from tenon.data.trajectory import Trajectory, Update
from tenon.envs.single_agent import Rollout, SingleAgentBatch
from tenon.rollout.collector import Collector, RolloutSpec
from tenon.rollout.episodes import Episodes, running_totals
from tenon.rollout.players import PlayersBySeed


class SingleAgentCollector(Collector[SingleAgentBatch]):
    _starting: np.ndarray
    """Where the next row begins an episode."""
    _totals: np.ndarray
    """The return and length so far in each slot."""
    _carried: PolicyState | None
    """None until the player has moved."""

    def __init__(self, first_seed: int, rollout_specs: Sequence[RolloutSpec]) -> None:
        super().__init__(first_seed, rollout_specs)
        self._episodes = Episodes()

    def collect(
        self, players_by_seed: PlayersBySeed, rng: np.random.Generator
    ) -> tuple[int, list[Trajectory]]:
        trajectory = self.roll(players_by_seed, rng).learnt
        return int(trajectory.valid.sum()), [trajectory]

    def roll(
        self, players_by_seed: PlayersBySeed, rng: np.random.Generator, update: Update | None = None
    ) -> Rollout:
        source, player = self._env_batch, players_by_seed(self._first_seed)[None]
        assert source is not None
        length, seeds = self._rollout_specs[0].length, list(self._seeds)
        episodes_seeded = self._episodes_seeded

        def next_seed(slot: int) -> int:
            seeds[slot] = self._new_seed()
            return seeds[slot]

        carried = self._carried or player.blank.repeated(source.size)
        try:
            rollout = source.roll(player, length, self._starting, carried, rng, next_seed, update)
        except BaseException:
            # The environments have moved on from what the bookmark says, which stays true.
            self._episodes_seeded = episodes_seeded
            self.leave()
            raise

        played = rollout.played
        ended, totals = played.terminated | played.truncated, running_totals(played, self._totals)
        self._episodes.add(totals[ended & played.valid].tolist())
        self._bookmark.record(played)
        self._carried = rollout.carried
        self._seeds, self._starting, self._totals = seeds, (ended | ~played.valid)[-1], totals[-1]
        return rollout

    def report(self) -> dict[str, float]:
        return self._episodes.metrics()

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"episodes": self._episodes.snapshot()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._episodes.restore(snapshot["episodes"])

    def _begin(self, env_batch: SingleAgentBatch) -> None:
        self._bookmark, self._carried = env_batch.bookmark(), None
        self._starting, self._totals = np.ones(env_batch.size, bool), np.zeros((env_batch.size, 2))

    def _describe_place(self, env_batch: SingleAgentBatch) -> dict[str, Any]:
        ours = {"starting": self._starting, "totals": self._totals}
        return {
            **ours,
            "carried": self._carried and tuple(self._carried),
            **self._bookmark.snapshot(),
        }

    def _return_to(self, place: dict[str, Any], env_batch: SingleAgentBatch) -> None:
        self._bookmark = env_batch.return_to(place)
        self._starting, self._totals = place["starting"], place["totals"]
        self._carried = place.get("carried") and PolicyState(*place["carried"])
