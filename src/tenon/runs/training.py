"""The one training loop, and the state that it advances."""

import time
from typing import Any

from tenon.algorithms import LEARNERS
from tenon.algorithms.learner import Metrics
from tenon.collection.collector import Collector
from tenon.collection.source import Source
from tenon.errors import TenonError, warn
from tenon.policy.arrays import from_arrays, to_arrays
from tenon.runs.episodes import Episodes
from tenon.seeding import Stream, first_episode_seed, generator
from tenon.settings import Algorithm
from tenon.settings.algorithm import decided, schedulable, with_schedule_lengths
from tenon.settings.schedules import value_at
from tenon.spaces.interface import Interface

_COUNTERS = ("steps", "rollouts", "iterations", "seconds")


class Training:
    def __init__(self, settings: Algorithm, interface: Interface, seed: int) -> None:
        self.learner = LEARNERS[type(settings)](
            settings, interface, generator(seed, Stream.WEIGHTS)
        )
        self.collector = Collector(first_episode_seed(seed, Stream.TRAINING_EPISODES))
        self.steps = self.rollouts = self.iterations = 0
        self.seconds = 0.0
        self._seed = seed
        self._episodes = Episodes()
        self._schedule_origins: dict[str, int] = {}
        """The step at which a schedule began, if it replaced another setting on the way."""

    @property
    def settings(self) -> Algorithm:
        return self.learner.settings

    def plan(self, steps: int) -> None:
        """Fits schedules that have no length to the `steps` ahead."""
        settings = with_schedule_lengths(self.settings, steps)
        if self._scheduled(settings, self.steps + steps - 1)["learning_rate"] == 0:
            raise TenonError(
                f"learning_rate={settings.learning_rate} reaches zero before step "
                f"{self.steps + steps:,}, and nothing is learnt from there on. End the schedule "
                "above zero, give it a length, or load the agent with another learning_rate."
            )
        self.learner.settings = settings

    def enter(self, source: Source) -> None:
        self.collector.enter(source, self.settings.restore_environments)
        source.set_aside()

    def iterate(self, source: Source) -> Metrics:
        """Collects and learns until the learner reports."""
        began, steps_before = time.perf_counter(), self.steps
        learner, collector = self.learner, self.collector
        if source.was_disturbed() and collector.is_in(source):
            collector.abandon()
            if self.steps:
                warn("Starting new episodes: the training environment was used by something else.")
        if not collector.is_in(source):
            self.enter(source)
        report = None
        while report is None:
            rng = generator(self._seed, Stream.TRAINING, self.rollouts)
            scheduled = self._scheduled(self.settings, self.steps)
            trajectory = collector.collect(
                learner.behaviour(), decided(self.settings.rollout_steps), rng
            )
            self._episodes.add(trajectory)
            self.steps += int(trajectory.valid.sum())
            self.rollouts += 1
            report = learner.learn(trajectory, scheduled, rng)
        source.set_aside()
        elapsed = time.perf_counter() - began
        self.iterations += 1
        self.seconds += elapsed
        return {
            "steps": self.steps,
            "iteration": self.iterations,
            "seconds": self.seconds,
            "steps_per_second": (self.steps - steps_before) / elapsed,
            **self._episodes.metrics(),
            **report,
        }

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        snapshot = {
            **{name: getattr(self, name) for name in _COUNTERS},
            "schedule_origins": dict(self._schedule_origins),
            "policy": to_arrays(self.learner.policy),
        }
        if not policy_only:
            snapshot["learner"] = self.learner.snapshot()
            snapshot["collector"] = self.collector.snapshot()
            snapshot["episodes"] = self._episodes.snapshot()
        return snapshot

    def restore(self, snapshot: dict[str, Any], saved_settings: Algorithm) -> None:
        for name in _COUNTERS:
            setattr(self, name, type(getattr(self, name))(snapshot[name]))
        self._schedule_origins = dict(snapshot["schedule_origins"])
        for name, value in schedulable(self.settings).items():
            if value != getattr(saved_settings, name):
                self._schedule_origins[name] = self.steps
        self.learner.adopt(from_arrays(self.learner.policy, snapshot["policy"]))
        if "learner" in snapshot:
            self.learner.restore(snapshot["learner"])
            self.learner.reconsider(saved_settings)
            self.collector.restore(snapshot["collector"])
            self._episodes.restore(snapshot["episodes"])

    def _scheduled(self, settings: Algorithm, step: int) -> dict[str, float]:
        return {
            name: value_at(value, step - self._schedule_origins.get(name, 0))
            for name, value in schedulable(settings).items()
        }
