"""The one training loop, and the state that it advances."""

import time
from typing import Any

from tenon.algorithms.learner import Metrics
from tenon.collection.collector import Collector
from tenon.collection.games.collector import GameCollector
from tenon.collection.solo import SoloCollector
from tenon.collection.stage import Stage
from tenon.errors import TenonError, warn
from tenon.seats.seating import Seating
from tenon.seeding import Stream, first_episode_seed, generator

_COUNTERS = ("steps", "collections", "iterations", "seconds")

# An iteration doesn't wait longer than this for a learner whose agents seldom move.
_LONGEST_WAIT = 32_768


class Training:
    def __init__(self, seating: Seating, seed: int) -> None:
        first_seed = first_episode_seed(seed, Stream.TRAINING_EPISODES)
        orders = [seat.order for seat in seating.learning]
        self.collector: Collector[Any] = (
            GameCollector(first_seed, orders, seating.names)
            if seating.is_game
            else SoloCollector(first_seed, orders)
        )
        self.steps = self.collections = self.iterations = 0
        self.seconds = 0.0
        self._seating, self._seats, self._seed = seating, seating.learning, seed

    def plan(self, steps: int) -> None:
        """Fits schedules that have no length to the `steps` ahead."""
        if not self._seats:
            raise TenonError("No seat learns. Give an agent an algorithm, such as tenon.PPO().")
        planned = [seat.planned(self.steps, steps) for seat in self._seats]
        for seat, settings in zip(self._seats, planned, strict=True):
            seat.learner.settings = settings

    def enter(self, stage: Stage) -> None:
        self.collector.enter(stage, all(seat.settings.restore_environments for seat in self._seats))
        stage.set_aside()

    def iterate(self, stage: Stage) -> Metrics:
        """Collects and learns until every learner has something to report."""
        began, steps_before = time.perf_counter(), self.steps
        collector = self.collector
        if stage.was_disturbed() and collector.is_in(stage):
            collector.abandon()
            if self.steps:
                warn("Starting new episodes: the training environment was used by something else.")
        if not collector.is_in(stage):
            self.enter(stage)
        while self.steps - steps_before < _LONGEST_WAIT:
            step, rng = self.steps, generator(self._seed, Stream.TRAINING, self.collections)
            taken, trajectories = collector.collect(self._seating.lineup(), rng)
            self.steps += taken
            self.collections += 1
            for seat, trajectory in zip(self._seats, trajectories, strict=True):
                if trajectory is not None:
                    seat.learn(trajectory, step, rng)
            if all(seat.learner.has_a_report for seat in self._seats):
                break
        else:
            self._warn_of_idle_seats()
        stage.set_aside()
        elapsed = time.perf_counter() - began
        self.iterations += 1
        self.seconds += elapsed
        return {
            "steps": self.steps,
            "iteration": self.iterations,
            "seconds": self.seconds,
            "steps_per_second": (self.steps - steps_before) / elapsed,
            **collector.report(),
            **{
                f"{seat.place.key}/{name}" if self._seating.is_game else name: value
                for seat in self._seats
                for name, value in seat.report().items()
            },
        }

    def _warn_of_idle_seats(self) -> None:
        for seat in self._seats:
            if not seat.learner.policy.has_seen_anything:
                seat.learner.health.warn_once(
                    "idle",
                    f"In {self.steps:,} steps, {seat.place.key} has not moved often enough for one "
                    "update. Lower its rollout_steps, or check that the game gives it turns.",
                )

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in _COUNTERS}
        return counters if policy_only else counters | {"collector": self.collector.snapshot()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        for name in _COUNTERS:
            setattr(self, name, type(getattr(self, name))(snapshot[name]))
        if "collector" in snapshot:
            self.collector.restore(snapshot["collector"])
