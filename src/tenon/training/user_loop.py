"""Training through `explore` and `observe`: the work of `loop.py`, between the user's calls."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import jax

from tenon.acting.user_steps import UserSteps
from tenon.errors import TenonError, warn
from tenon.learners.additions import Metrics, Task
from tenon.runtime.devices import computing_on
from tenon.settings import core
from tenon.settings.declaring import choices_in, declarations, schedulable, usual_value
from tenon.settings.schedules import Linear
from tenon.training import loop
from tenon.training.hooks import Hook
from tenon.training.run import Run
from tenon.training.signals import deferred_signals

SCHEDULE_STEPS = 1_000_000
"""The default length of schedules, since a user's loop doesn't say how long it will train."""
_FURTHER_STEPS = 100_000
"""How far an ended schedule is stretched. It is short, to keep a trained policy's rate low."""


class UserLoop:
    """The state of a user's own loop. It keeps the hooks open and `run_dir` locked until closed."""

    def __init__(self, run: Run, task: Task, hooks: Sequence[Hook]) -> None:
        self._run, trainer = run, run.trainer
        _require_one_online_learner(run)
        loop.prepare(run, task)
        _give_schedules_a_length(run)
        trainer.catch_up(run.device)
        seen = run.collector.keys_seen
        self._steps = run.user_steps = run.user_steps or UserSteps(
            run.seating, run.num_envs, seen, run.positions
        )
        self._reported = trainer.steps + self._steps.waiting, time.perf_counter()
        with ExitStack() as stack:
            self._listeners = [stack.enter_context(hook(trainer.steps)) for hook in hooks]
            stack.callback(self._report_the_rest)
            self.close = stack.pop_all().close

    def explore(self, observation: Any, mask: Any) -> Any:
        with computing_on(self._run.device):
            return self._steps.explore(observation, mask, self._run.user_rng())

    def observe(
        self, observation: Any, reward: Any, flags: Any, info: Any, action: Any, mask: Any
    ) -> Metrics | None:
        run, trainer = self._run, self._run.trainer
        self._steps.observe(observation, reward, flags, info, action, mask)
        if (rollout := self._steps.rollout()) is not None:
            with deferred_signals(), computing_on(run.device):
                rng, run.rng_in_use = run.user_rng(), None
                trainer.take(len(rollout.valid), [rollout], rng, from_the_user=True)
                self._steps.compile(jax.tree.map(lambda array: array[-1], rollout.view))
                if trainer.has_a_report:
                    return self._report(is_whole=True)
        if time.perf_counter() - self._reported[1] > loop.SECONDS_TO_REPORT:
            self._report(is_whole=False)
        return None

    def _report_the_rest(self) -> None:
        if self._run.trainer.steps + self._steps.waiting > self._reported[0]:
            self._report(is_whole=False)

    def _report(self, is_whole: bool) -> Metrics:
        (before, began), now, waiting = self._reported, time.perf_counter(), self._steps.waiting
        self._reported = self._run.trainer.steps + waiting, now
        of_episodes = self._steps.report(is_whole)
        metrics = self._run.trainer.report(
            before, now - began, of_episodes, None if is_whole else waiting
        )
        for listener in self._listeners:
            listener(metrics)
        return metrics


def _require_one_online_learner(run: Run) -> None:
    if run.seating.is_game:
        raise TenonError(
            "explore and observe are for one agent, and this is a game. Give each player an Agent "
            "of its own, made with tenon.Spaces."
        )
    if not run.trainer.online:
        raise TenonError(
            f"{run.seating.seats[0]} doesn't learn from its own steps. To use it, call act. To "
            "learn on from it, pass it as start_from to an agent with an algorithm such as SAC."
        )


def _give_schedules_a_length(run: Run) -> None:
    (seat,) = run.trainer.seats
    own = core(seat.settings)
    if isinstance(rate := own.learning_rate, Linear) and not rate.end:
        raise TenonError(
            f"learning_rate={rate} reaches zero, and your loop may go on past that, learning "
            "nothing. End the schedule above zero."
        )
    usual = {x.name: usual_value(x) for x, _ in declarations(seat.settings)}
    for name, value in schedulable(seat.settings).items():
        is_the_users = name not in choices_in(seat.settings) and value != usual[name]
        if isinstance(value, Linear) and not value.steps and is_the_users:
            warn(
                f"{name}={value} has no length, and explore can't know how long you will train, "
                f"so it takes {SCHEDULE_STEPS:,} steps. Give it one: Linear(start, end, steps)."
            )
    # A resumed loop continues the schedule that it began.
    steps = SCHEDULE_STEPS
    if isinstance(rate, Linear) and rate.steps:
        steps = 1 if run.trainer.steps < rate.steps else _FURTHER_STEPS
    seat.begin_a_call(seat.planned(run.trainer.steps, steps), 0, 0)
