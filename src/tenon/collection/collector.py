"""Running a policy in a source, for as many steps as a learner asks."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tenon.collection.journal import Journal
from tenon.collection.source import Source
from tenon.errors import TenonError, warn
from tenon.experience.trajectory import Trajectory, View
from tenon.seeding import episode_seed


class Behaviour(Protocol):
    def __call__(self, view: View, rng: np.random.Generator | None) -> np.ndarray:
        """A row `[action, draw, log-probability]` for each slot. No `rng` asks for the mode."""


class Collector:
    """Keeps the place in each slot's episode, between collections and across checkpoints."""

    def __init__(self, first_seed: int) -> None:
        self._first_seed = first_seed
        self._episodes_seeded = 0
        self._saved_place: dict[str, Any] | None = None
        self._source: Source | None = None

    def is_in(self, source: Source) -> bool:
        return self._source is source

    def enter(self, source: Source, restore: bool) -> None:
        """Goes back to the saved place if there is one, or else begins new episodes."""
        place = self._saved_place
        if place is None or not self._return_to(place, source, restore):
            seeds = [self._new_seed() for _ in range(source.size)]
            source.reset(seeds)
            self._seeds = seeds
            self._journal = Journal(source.size)
            self._starting = np.ones(source.size, bool)
        self._source, self._view, self._saved_place = source, source.view, None

    def leave(self) -> None:
        """Gives the source up. The next `enter` tries to come back to the same place."""
        self._saved_place, self._source = self.snapshot()["place"], None

    def abandon(self) -> None:
        """Gives the source up, and the open episodes with it."""
        self._saved_place = self._source = None

    def collect(self, behaviour: Behaviour, length: int, rng: np.random.Generator) -> Trajectory:
        source = self._source
        assert source is not None
        width = source.interface.actions.width
        seeds, episodes_seeded = list(self._seeds), self._episodes_seeded

        def next_seed(slot: int) -> int:
            seeds[slot] = self._new_seed()
            return seeds[slot]

        views, decisions, outcomes = [], [], []
        try:
            for _ in range(length):
                view = source.view
                decision = behaviour(view, rng)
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
            view=_stack(views),
            action=decided[..., :width],
            draw=decided[..., width:-1],
            log_prob=decided[..., -1],
            reward=reward,
            next_view=_stack(next_views),
            start=starting[:-1] & valid,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
        )
        self._journal.record(trajectory, ended & source.seeds_each_episode)
        self._seeds, self._starting, self._view = seeds, starting[-1], source.view
        return trajectory

    def snapshot(self) -> dict[str, Any]:
        place = self._saved_place
        if self._source is not None:
            journal = self._journal.snapshot(self._view)
            place = {"seeds": self._seeds, "starting": self._starting, "journal": journal}
        return {"episodes_seeded": self._episodes_seeded, "place": place}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._episodes_seeded, self._saved_place = snapshot["episodes_seeded"], snapshot["place"]

    def _new_seed(self) -> int:
        self._episodes_seeded += 1
        return episode_seed(self._first_seed, self._episodes_seeded - 1)

    def _return_to(self, place: dict[str, Any], source: Source, restore: bool) -> bool:
        try:
            if not restore:
                raise TenonError("restore_environments is off")
            if len(place["seeds"]) != source.size:
                raise TenonError(f"there were {len(place['seeds'])} and are now {source.size}")
            self._journal = Journal.replay(place["journal"], source, place["seeds"])
        except TenonError as reason:
            warn(f"Starting new episodes. The environments can't go back to their place: {reason}.")
            return False
        self._seeds, self._starting = place["seeds"], place["starting"]
        return True


def _stack(views: Sequence[View]) -> View:
    observations, masks = zip(*views, strict=True)
    observation = tuple(np.array(leaf) for leaf in zip(*observations, strict=True))
    return View(observation, None if masks[0] is None else np.array(masks))
