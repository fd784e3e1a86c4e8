"""The training loop for all algorithms. It passes the collector's rollouts to the trainer."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from tenon.envs.batch import EnvBatch
from tenon.envs.jax_envs.batch import JaxBatch
from tenon.envs.workers.pool import WorkerOptions
from tenon.errors import TenonError, warn
from tenon.learners.additions import Task
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.runtime.devices import computing_on, default_device, device_for
from tenon.settings.groups import RunGroup, group
from tenon.spaces.masks import MaskOrigin
from tenon.training.hooks import Hook, stops
from tenon.training.run import Run
from tenon.training.signals import deferred_signals
from tenon.training.watchdog import Watchdog, watching

# The most steps that an iteration waits for a learner whose agents seldom move.
_LONGEST_WAIT = 32_768

SECONDS_TO_REPORT = 30.0
"""Seconds of stepping environments after which there is an interim report and a checkpoint."""
_SECONDS_TO_STOP = 3.0


def worker_options(run: Run, asked: WorkerOptions) -> WorkerOptions:
    """Returns `asked` with the timeout and the failure rate from the learners' settings."""
    runs = _run_settings(run)
    timeout = min(filter(None, (each.step_timeout for each in runs)), default=None)
    rate = min(filter(None, (each.max_failure_rate for each in runs)), default=None)
    asked = asked._replace(timeout=timeout, failure_rate=rate)
    # Workers that start automatically replay the steps so far, which a real device can't do.
    may_come = asked.is_asked_for or restores_environments(run)
    return asked if may_come or asked.workers is not None else asked._replace(workers=0)


def restores_environments(run: Run) -> bool:
    return all(each.restore_environments for each in _run_settings(run))


def prepare(run: Run, task: Task, compiles: bool = False) -> None:
    if run.trainer.needs_gradients and not compiles:
        raise TenonError(
            "APG takes gradients through the environment, so it needs a DynamicsModel or a JAX "
            "environment. Fit a model to a log of this one, or use PPO or SAC, with any agent from "
            "APG as start_from."
        )
    run.device = default_device() if compiles else device_for(run.trainer.products_per_update)
    run.trainer.prepare(task)
    if not run.env_record.has_a_simulator and (seats := run.trainer.seats):
        origins, (seat,) = run.seating.mask_origins, seats
        if seat.interface.mask_in_observation:
            origins[None] = MaskOrigin.OBSERVATION
        elif seat.learner.data_has_masks:
            origins[None] = MaskOrigin.INFO


def begin(run: Run, envs: EnvBatch, task: Task) -> None:
    prepare(run, task, envs.compiles)
    if run.trainer.offline:
        _find_masks(run, envs)
    else:
        _enter(run, envs)
        if run.trainer.needs_gradients and isinstance(envs, JaxBatch):
            envs.require_gradients()
        for learner in run.trainer.online if None in envs.mask_origins else ():
            learner.require_masks_to_agree(envs.mask_origins[None] is not None)


def learn(run: Run, envs: Callable[[], EnvBatch | None], steps: int, hooks: Sequence[Hook]) -> None:
    """Trains for at least `steps` steps, and calls the hooks after each iteration.

    `envs` is called for every iteration, because a hook may have closed the environments.
    """
    trainer, collector = run.trainer, run.collector
    if (batch := envs()) is None:
        trainer.require_offline_learning()
    trainer.plan(steps)
    target, is_whole = trainer.steps + steps, True
    with deferred_signals() as signalled, watching() as watchdog, ExitStack() as stack:
        listeners = [stack.enter_context(hook(target)) for hook in hooks]
        while (trainer.steps < target or not is_whole) and not (signalled or trainer.is_finished):
            if is_whole:
                last = trainer.steps + _LONGEST_WAIT
            batch, began = envs(), time.perf_counter()
            before = trainer.steps + collector.waiting
            with computing_on(run.device):
                if batch is None or trainer.offline:
                    trainer.learn_offline()
                    of_episodes = {}
                else:
                    is_whole = _play(run, batch, last, signalled, watchdog)
                    run.workers, of_episodes = batch.workers, collector.report(is_whole)
            seconds = time.perf_counter() - began
            run.pace = run.pace.after(trainer.steps + collector.waiting - before, seconds)
            waiting = None if is_whole else collector.waiting
            metrics = trainer.report(before, seconds, of_episodes, waiting)
            metrics |= {"stage": run.stage} if run.stage else {}
            if [listener for listener in listeners if stops(listener(metrics))]:
                break
        if batch is not None and trainer.steps >= target:
            batch.info_watch.conclude()


def _play(run: Run, envs: EnvBatch, last: int, signalled: list[int], watchdog: Watchdog) -> bool:
    """Collects and learns until every learner has something to report, or until step `last`.

    Returns False if it paused earlier because the environments are slow.
    """
    trainer, collector = run.trainer, run.collector
    if envs.was_disturbed() and collector.is_in(envs):
        collector.abandon()
        if trainer.steps:
            warn("Starting new episodes: the training environment was used by something else.")
    if not collector.is_in(envs):
        _enter(run, envs)
    spent, is_late = 0.0, False

    def pause() -> bool:
        """Returns whether to pause. Only stepping time counts, so compiling never causes one."""
        nonlocal spent
        now = time.monotonic()
        spent, watchdog.waiting_since = spent + now - (watchdog.waiting_since or now), now
        return spent > (_SECONDS_TO_STOP if signalled else SECONDS_TO_REPORT)

    while True:
        rng, players = trainer.rng(), run.seating.players_by_seed()
        if envs.compiles and (fused := trainer.fused_update(envs.size, rng)):
            assert isinstance(collector, SingleAgentCollector)
            rollout = collector.roll(players, rng, fused.update)
            fused.adopt(rollout.learnt, rollout.results)
        else:
            watchdog.waiting_since = None if envs.compiles else time.monotonic()
            collected = None
            try:
                with trainer.learning_meanwhile(run.device):
                    collected = collector.collect(players, rng, pause)
                    is_late, watchdog.waiting_since = pause(), None
            finally:
                # Keep the rollout even if the update failed, since the next one continues from it.
                if collected is not None:
                    trainer.take(*collected, rng)
        is_whole = not collector.waiting and (trainer.has_a_report or trainer.steps >= last)
        if is_whole or is_late:
            envs.set_aside()
            run.pace = run.pace.after(waited=spent)
            return is_whole


def _enter(run: Run, envs: EnvBatch) -> None:
    run.collector.enter(envs, restores_environments(run))
    envs.set_aside()


def _find_masks(run: Run, envs: EnvBatch) -> None:
    """Finds out which agents have action masks, without taking a step.

    A game's reset shows only the masks of the agents that move first.
    """
    envs.reset(range(envs.size))
    for seat, learner in zip(run.trainer.seats, run.trainer.offline, strict=True):
        for name in seat.place.agents if learner.data_has_masks else ():
            if name is None and envs.mask_origins[name] is None:
                raise TenonError(
                    "The demonstrations have masks, and the environment gives none, so the policy "
                    "wouldn't learn to avoid what they forbid. Pass an environment with masks, "
                    "or demonstrations without."
                )
            envs.mask_origins[name] = envs.mask_origins[name] or MaskOrigin.INFO


def _run_settings(run: Run) -> list[RunGroup]:
    return [group(RunGroup, seat.settings) for seat in run.trainer.seats]
