"""Collecting for one agent, which moves in every copy at every step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.collection.collector import Collector, Order
from tenon.collection.episodes import Episodes, running_totals
from tenon.collection.journal import Journal
from tenon.collection.players import Lineup
from tenon.collection.source import Source
from tenon.experience.trajectory import Trajectory, stacked


class SoloCollector(Collector[Source]):
    _starting: np.ndarray
    """Where the next row begins an episode."""
    _totals: np.ndarray
    """The return and length so far in each slot."""

    def __init__(self, first_seed: int, orders: Sequence[Order]) -> None:
        super().__init__(first_seed, orders)
        self._episodes = Episodes()

    def collect(self, lineup: Lineup, rng: np.random.Generator) -> tuple[int, list[Trajectory]]:
        source, decide = self._stage, lineup(self._first_seed)[None].decide
        assert source is not None
        width, length = source.interface.actions.width, self._orders[0].length
        seeds, episodes_seeded = list(self._seeds), self._episodes_seeded

        def next_seed(slot: int) -> int:
            seeds[slot] = self._new_seed()
            return seeds[slot]

        views, decisions, outcomes = [], [], []
        try:
            for _ in range(length):
                view = source.view
                decision = decide(view, rng)
                outcomes.append(source.step(decision[:, :width]))
                source.renew(next_seed)
                views.append(view)
                decisions.append(decision)
        except BaseException:
            # The environments have moved on from what the journal says, which stays true.
            self._episodes_seeded = episodes_seeded
            self.leave()
            raise

        next_views, *columns = zip(*outcomes, strict=True)
        reward, terminated, truncated, valid = map(np.array, columns)
        decided = np.array(decisions)
        ended = terminated | truncated
        # A source pads only between episodes.
        starting = np.concatenate([self._starting[None], ended | ~valid])
        trajectory = Trajectory(
            view=stacked(views, *valid.shape),
            action=decided[..., :width],
            draw=decided[..., width:-1],
            log_prob=decided[..., -1],
            reward=reward,
            next_view=stacked(next_views, *valid.shape),
            start=starting[:-1] & valid,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
        )
        totals = running_totals(trajectory, self._totals)
        self._episodes.add(totals[ended & valid].tolist())
        self._journal.record(trajectory, ended & source.seeds_each_episode)
        self._seeds, self._view = seeds, source.view
        self._starting, self._totals = starting[-1], totals[-1]
        return int(valid.sum()), [trajectory]

    def report(self) -> dict[str, float]:
        return self._episodes.metrics()

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"episodes": self._episodes.snapshot()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._episodes.restore(snapshot["episodes"])

    def _begin(self, stage: Source) -> None:
        self._journal, self._view = Journal(stage.size), stage.view
        self._starting, self._totals = np.ones(stage.size, bool), np.zeros((stage.size, 2))

    def _describe_place(self, stage: Source) -> dict[str, Any]:
        journal = self._journal.snapshot(self._view)
        return {"starting": self._starting, "totals": self._totals, "journal": journal}

    def _return_to(self, place: dict[str, Any], stage: Source) -> None:
        self._journal = Journal.replay(place["journal"], stage, place["seeds"])
        self._view, self._starting, self._totals = stage.view, place["starting"], place["totals"]
