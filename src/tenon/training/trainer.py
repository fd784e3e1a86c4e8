"""The one training loop, and the state that it advances."""

import time
from typing import Any

from tenon.envs.batch import EnvBatch
from tenon.envs.workers.pool import NO_WORKERS, WorkerOptions
from tenon.errors import TenonError, warn
from tenon.learners.learner import Metrics, OfflineLearner, OnlineLearner
from tenon.networks.devices import computing_on, default_device, device_for
from tenon.rollout.collector import Collector
from tenon.rollout.multi_agent import MultiAgentCollector
from tenon.rollout.seats.seat import about
from tenon.rollout.seats.seating import Seating
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.seeding import Stream, first_episode_seed, generator
from tenon.settings.declaring import by_name
from tenon.spaces.masks import MaskOrigin

_COUNTERS = ("steps", "collections", "iterations", "seconds")

# An iteration doesn't wait longer than this for a learner whose agents seldom move.
_LONGEST_WAIT = 32_768


class Trainer:
    def __init__(self, seating: Seating, seed: int) -> None:
        first_seed = first_episode_seed(seed, Stream.TRAINING_EPISODES)
        learners = [seat.learner for seat in seating.learning]
        self._online = [each for each in learners if isinstance(each, OnlineLearner)]
        self._offline = [each for each in learners if isinstance(each, OfflineLearner)]
        if self._online and self._offline:
            raise TenonError(
                "BC makes no steps, so it can't learn beside an algorithm that does. Clone first, "
                "with fixed players in the other seats, and then seat the clone or start_from it."
            )
        self.plays = not self._offline
        rollout_specs = [seat.order for seat in seating.learning if self.plays]
        self.collector: Collector[Any] = (
            MultiAgentCollector(first_seed, rollout_specs, seating.names)
            if seating.is_game
            else SingleAgentCollector(first_seed, rollout_specs)
        )
        self.steps = self.collections = self.iterations = 0
        self.seconds, self.workers = 0.0, 0
        self.device: Any = None
        """Where updates run, once there is a stage."""
        self._seating, self._seats, self._seed = seating, seating.learning, seed

    @property
    def is_finished(self) -> bool:
        return not self.plays and all(learner.is_finished for learner in self._offline)

    def plan(self, steps: int) -> None:
        """Fits schedules that have no length to the `steps` ahead."""
        if not self._seats:
            raise TenonError("No seat learns. Give an agent an algorithm, such as tenon.PPO().")
        if self.is_finished:
            warn(
                "BC has stopped early, since its held-out loss no longer fell. To go on, load it "
                "with a larger patience, or with none."
            )
        planned = [seat.planned(self.steps, steps) for seat in self._seats]
        for seat, settings in zip(self._seats, planned, strict=True):
            seat.learner.settings = settings

    def worker_options(self, asked: WorkerOptions) -> WorkerOptions:
        """With what the learners' settings say of workers."""
        limits = [by_name(seat.settings).get("step_timeout") for seat in self._seats]
        asked = asked._replace(timeout=min(filter(None, limits), default=None))
        # Workers that come unasked repeat the steps so far, which a real device can't.
        stays = asked.workers is None and not (asked.is_asked_for or self._may_repeat_steps)
        return NO_WORKERS if stays else asked

    @property
    def _may_repeat_steps(self) -> bool:
        return all(by_name(seat.settings).get("restore_environments") for seat in self._seats)

    def begin(self, env_batch: EnvBatch, time_limit: int | None) -> None:
        largest = max((seat.products_per_update for seat in self._seats), default=0)
        self.device = default_device() if env_batch.compiles else device_for(largest)
        for seat in self._seats:
            with about(seat.place):
                seat.learner.prepare(time_limit)
        if self.plays:
            self._enter(env_batch)
        else:
            self._find_masks(env_batch)

    def iterate(self, env_batch: EnvBatch) -> Metrics:
        began, steps_before = time.perf_counter(), self.steps
        with computing_on(self.device):
            of_episodes = self._play(env_batch) if self.plays else self._study()
        elapsed = time.perf_counter() - began
        self.iterations += 1
        self.workers = env_batch.workers
        self.seconds += elapsed
        return {
            "steps": self.steps,
            "iteration": self.iterations,
            "seconds": self.seconds,
            "steps_per_second": (self.steps - steps_before) / elapsed,
            **of_episodes,
            **{
                f"{seat.place.key}/{name}" if self._seating.is_game else name: value
                for seat in self._seats
                for name, value in seat.report().items()
            },
        }

    def _enter(self, env_batch: EnvBatch) -> None:
        self.collector.enter(env_batch, self._may_repeat_steps)
        env_batch.set_aside()

    def _find_masks(self, env_batch: EnvBatch) -> None:
        """Without a step. A game's reset shows only the masks of those who move first."""
        env_batch.reset(range(env_batch.size))
        for seat, learner in zip(self._seats, self._offline, strict=True):
            for name in seat.place.agents if learner.has_masks else ():
                if name is None and env_batch.mask_origins[name] is None:
                    raise TenonError(
                        "The demonstrations have masks, and the environment gives none, so a clone "
                        "wouldn't learn to avoid what they forbid. Pass an environment with masks, "
                        "or demonstrations without."
                    )
                env_batch.mask_origins[name] = env_batch.mask_origins[name] or MaskOrigin.INFO

    def _play(self, env_batch: EnvBatch) -> Metrics:
        """Collects and learns until every learner has something to report."""
        collector, steps_before = self.collector, self.steps
        if env_batch.was_disturbed() and collector.is_in(env_batch):
            collector.abandon()
            if self.steps:
                warn("Starting new episodes: the training environment was used by something else.")
        if not collector.is_in(env_batch):
            self._enter(env_batch)
        while self.steps - steps_before < _LONGEST_WAIT:
            self._collect_and_learn(env_batch)
            if all(learner.has_a_report for learner in self._online):
                break
        else:
            self._warn_of_idle_seats()
        env_batch.set_aside()
        return collector.report()

    def _collect_and_learn(self, env_batch: EnvBatch) -> None:
        step, rng = self.steps, generator(self._seed, Stream.TRAINING, self.collections)
        collector, players_by_seed = self.collector, self._seating.players_by_seed()
        if env_batch.compiles and (
            fused_update := self._seats[0].fused_update(env_batch.size, step, rng)
        ):
            assert isinstance(collector, SingleAgentCollector)
            _, trajectory, _, results = collector.roll(players_by_seed, rng, fused_update.update)
            self.steps, self.collections = step + trajectory.valid.size, self.collections + 1
            fused_update.adopt(trajectory, results)
            return
        taken, trajectories = collector.collect(players_by_seed, rng)
        self.steps, self.collections = step + taken, self.collections + 1
        for seat, own in zip(self._seats, trajectories, strict=True):
            if own is not None:
                seat.learn(own, step, rng)

    def _study(self) -> Metrics:
        rng = generator(self._seed, Stream.TRAINING, self.iterations)
        self.steps += max([seat.study(self.steps, rng) for seat in self._seats])
        return {}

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
