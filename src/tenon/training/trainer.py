"""The trainer, which holds a run's learners and counters. It sees rollouts, not environments."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from tenon.errors import TenonError, warn
from tenon.learners.additions import Metrics, Task
from tenon.learners.intake import Intake
from tenon.learners.online import FusedUpdate, OnlineLearner
from tenon.replay.trajectory import ThroughUpdate, Trajectory, Update, from_snapshot, to_snapshot
from tenon.runtime.devices import computing_on
from tenon.runtime.precision import in_32_bits
from tenon.seats.learning import LearningSeat
from tenon.seats.seat import about
from tenon.seeding import Stream, generator
from tenon.settings.groups import RunGroup, group

INTERIM = "interim"
"""The key that marks a report from the middle of an iteration."""

_COUNTERS = ("steps", "collections", "iterations", "seconds")


class _Round(NamedTuple):
    first_step: int
    trajectories: Sequence[Trajectory | None]
    """Each seat's rollout, or None if it has none."""


def _overlaps(seats: Sequence[LearningSeat]) -> bool:
    asked = {group(RunGroup, seat.settings).overlap for seat in seats}
    if len(asked) > 1:
        raise TenonError(
            "A game's learners take their steps together. Set overlap for all or none."
        )
    if any(asked) and any(seat.pool is not None for seat in seats):
        raise TenonError(
            "overlap can't go with SelfPlay, whose updates change the opponents that are playing "
            "meanwhile. Leave overlap out."
        )
    return any(asked)


def _after_intake(intake: Intake, update: Update, played: Trajectory) -> Any:
    return in_32_bits(update)(intake(played))


class Trainer:
    def __init__(self, seats: Sequence[LearningSeat], seed: int) -> None:
        self.seats, self._seed = seats, seed
        self.online = [x.learner for x in seats if isinstance(x.learner, OnlineLearner)]
        self.offline = [x.learner for x in seats if not isinstance(x.learner, OnlineLearner)]
        if self.online and self.offline:
            raise TenonError(
                f"{type(self.offline[0].settings).__name__} makes no steps, so it can't learn "
                "beside an algorithm that does. Train it first, with fixed players in the other "
                "seats, and then seat that agent or start_from it."
            )
        self.overlaps = _overlaps(seats)
        self._held: _Round | None = None
        self.steps = self.collections = self.iterations = 0
        self.seconds = 0.0
        self.is_offline = False
        """Whether the last update used only logged data."""
        self._was_from_the_user = False
        self.lagging: list[LearningSeat] = []
        """The seats that had nothing to report when the last iteration ended."""

    @property
    def is_finished(self) -> bool:
        return bool(self.offline) and all(learner.is_finished for learner in self.offline)

    @property
    def has_a_report(self) -> bool:
        return all(learner.has_a_report for learner in self.online)

    @property
    def products_per_update(self) -> int:
        """Roughly the number of multiplications in the largest gradient step's forward pass."""
        return max((x.policy.actor.products * x.learner.batch_size for x in self.seats), default=0)

    @in_32_bits
    def prepare(self, task: Task) -> None:
        for seat in self.seats:
            with about(seat.place):
                seat.learner.prepare(task)
                if seat.learner.limits is not None:
                    seat.learner.limits.time_limit = task.time_limit()

    @property
    def needs_gradients(self) -> bool:
        return any(learner.needs_gradients for learner in self.online)

    def require_offline_learning(self) -> None:
        for seat in (seat for seat in self.seats if not seat.learner.can_learn_offline):
            raise TenonError(
                f"{seat} learns from its own steps, and this agent has no simulator. Make the "
                "steps yourself, with explore and observe. To learn from a log alone, use IQL, BC, "
                "or TD3 with data and a cloning_weight."
            )

    def plan(self, steps: int) -> None:
        """Sets the length of schedules that have none, given the `steps` ahead."""
        if not self.seats:
            raise TenonError("No seat learns. Give an agent an algorithm, such as tenon.PPO().")
        if self.is_finished:
            warn(
                "BC has stopped early, since its held-out loss no longer fell. To go on, load it "
                "with a larger patience, or with none."
            )
        planned = [seat.planned(self.steps, steps) for seat in self.seats]
        for seat, settings in zip(self.seats, planned, strict=True):
            seat.begin_a_call(settings, self.steps, steps)

    def rng(self) -> np.random.Generator:
        """Returns the generator for the next rollout and the updates that follow it."""
        return generator(self._seed, Stream.TRAINING, self.collections)

    def take(
        self,
        steps: int,
        trajectories: Sequence[Trajectory | None],
        rng: np.random.Generator,
        from_the_user: bool = False,
    ) -> None:
        """Counts `steps`, passes each seat its rollout, and runs the updates that are due.

        With `overlap`, the rollouts are held for `learning_meanwhile` instead, unless they come
        from the user's loop.
        """
        # Rollouts may still be held if the run was loaded with `overlap` turned off.
        self._learn_from_the_held()
        apart = [x and self._apart(x, from_the_user) for x in trajectories]
        taken = _Round(self._advance(steps), apart)
        for seat in self.seats:
            seat.lagging = None
        if self.overlaps and not from_the_user:
            self._held = taken
        else:
            self._learn(taken, rng)

    @contextmanager
    def learning_meanwhile(self, device: Any) -> Iterator[None]:
        """Learns from the held rollouts in a thread while the block runs.

        XLA computes in parallel with Python. The block must only use players made before it.
        """
        if self._held is None:
            yield
            return
        for seat in self.seats:
            seat.lagging = seat.policy

        with ThreadPoolExecutor(1) as thread:
            update = thread.submit(copy_context().run, self.catch_up, device)
            yield
            # Wait here rather than on exit, so that the exit still joins the thread after a Ctrl-C.
            wait([update])
        update.result()

    def catch_up(self, device: Any) -> None:
        with computing_on(device):
            self._learn_from_the_held()

    def begin_a_new_task(self) -> None:
        for seat, learner in zip(self.seats, self.online, strict=False):
            seat.lagging = None
            learner.begin_a_new_task()

    def fused_update(self, slots: int, rng: np.random.Generator) -> FusedUpdate | None:
        """Returns the next update as a function to compile with the rollout, if it can be."""
        (seat,), (learner,) = self.seats, self.online
        valid = np.ones((seat.rollout_spec.length, slots), bool)
        if self._was_from_the_user or self.overlaps or self._held:
            return None
        if (fused := learner.fused_update(valid, seat.scheduled(self.steps), rng)) is None:
            return None

        def adopt(trajectory: Trajectory, results: Any) -> None:
            self._advance(valid.size)
            fused.adopt(learner.take_in(trajectory), results)

        if isinstance(fused.update, ThroughUpdate):
            return FusedUpdate(fused.update, adopt)
        return FusedUpdate(Partial(_after_intake, learner.intake, fused.update), adopt)

    @in_32_bits
    def learn_offline(self) -> None:
        rng, self.is_offline = generator(self._seed, Stream.TRAINING, self.iterations), True
        self.steps += max(
            [x.learner.learn_offline(x.scheduled(self.steps), rng) for x in self.seats]
        )

    def report(
        self, steps_before: int, seconds: float, of_episodes: Metrics, waiting: int | None = None
    ) -> Metrics:
        """Ends the iteration and returns its metrics.

        If `waiting` is given, the iteration has only paused with that many steps not yet learnt
        from, and the report is an interim one.
        """
        steps = self.steps + (waiting or 0)
        self.iterations += waiting is None
        self.seconds += seconds
        metrics = {
            "steps": steps,
            "iteration": self.iterations,
            "seconds": self.seconds,
            "steps_per_second": (steps - steps_before) / seconds,
            **of_episodes,
        }
        if waiting is not None:
            return metrics | {INTERIM: 1}
        pairs = zip(self.seats, self.online, strict=False)
        self.lagging = [seat for seat, learner in pairs if not learner.has_a_report]
        return {
            **metrics,
            **{
                f"{seat.place.key}/{name}" if seat.place.key else name: value
                for seat in self.seats
                for name, value in seat.report().items()
            },
        }

    def snapshot(self) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in _COUNTERS}
        return counters | {"was_from_the_user": self._was_from_the_user}

    def snapshot_of_the_held(self) -> dict[str, Any]:
        if (held := self._held) is None:
            return {}
        return {"held": [held.first_step, list(map(to_snapshot, held.trajectories))]}

    def restore(self, snapshot: dict[str, Any]) -> None:
        for name in _COUNTERS:
            setattr(self, name, type(getattr(self, name))(snapshot[name]))
        self._was_from_the_user = snapshot["was_from_the_user"]
        if held := snapshot.get("held"):
            self._held = _Round(int(held[0]), list(map(from_snapshot, held[1])))

    def _learn_from_the_held(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            self._learn(held, generator(self._seed, Stream.OVERLAPPING_UPDATES, self.collections))

    @in_32_bits
    def _learn(self, taken: _Round, rng: np.random.Generator) -> None:
        for seat, played in zip(self.seats, taken.trajectories, strict=True):
            if played is not None:
                seat.learn(played, taken.first_step, rng)

    def _apart(self, trajectory: Trajectory, from_the_user: bool) -> Trajectory:
        """Marks new episodes wherever steps switch between the user's loop and the collector."""
        was, self._was_from_the_user = self._was_from_the_user, from_the_user
        if was == from_the_user:
            return trajectory
        first = trajectory.valid & (trajectory.valid.cumsum(0) == 1)
        return trajectory._replace(start=trajectory.start | first)

    def _advance(self, steps: int) -> int:
        self.is_offline = False
        self.steps, self.collections = self.steps + steps, self.collections + 1
        return self.steps - steps
