"""The one training loop. It has the collector feed the trainer, and never asks which algorithm."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tenon.envs.batch import EnvBatch
from tenon.envs.workers.pool import NO_WORKERS, WorkerOptions
from tenon.errors import TenonError, warn
from tenon.learners.learner import Metrics
from tenon.networks.devices import computing_on, default_device, device_for
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.settings import core
from tenon.spaces.masks import MaskOrigin
from tenon.training.hooks import Hook, stops
from tenon.training.run import Run
from tenon.training.signals import deferred_signals

# An iteration doesn't wait longer than this for a learner whose agents seldom move.
_LONGEST_WAIT = 32_768


def worker_options(run: Run, asked: WorkerOptions) -> WorkerOptions:
    """With what the learners' settings say of workers."""
    asked = asked._replace(timeout=min(filter(None, _settings(run, "step_timeout")), default=None))
    # Workers that come unasked repeat the steps so far, which a real device can't.
    may_come = asked.is_asked_for or all(_settings(run, "restore_environments"))
    return asked if may_come or asked.workers is not None else NO_WORKERS


def begin(run: Run, envs: EnvBatch, time_limit: int | None) -> None:
    run.device = default_device() if envs.compiles else device_for(run.trainer.products_per_update)
    run.trainer.prepare(time_limit)
    if run.trainer.offline:
        _find_masks(run, envs)
    else:
        _enter(run, envs)


def learn(run: Run, envs: EnvBatch, steps: int, hooks: Sequence[Hook]) -> None:
    trainer = run.trainer
    trainer.plan(steps)
    target = trainer.steps + steps
    with deferred_signals() as signalled, ExitStack() as stack:
        listeners = [stack.enter_context(hook(target)) for hook in hooks]
        while trainer.steps < target and not (signalled or trainer.is_finished):
            began, steps_before, of_episodes = time.perf_counter(), trainer.steps, {}
            with computing_on(run.device):
                if trainer.offline:
                    trainer.learn_offline()
                else:
                    of_episodes = _play(run, envs)
            run.workers = envs.workers
            metrics = trainer.report(steps_before, time.perf_counter() - began, of_episodes)
            if [listener for listener in listeners if stops(listener(metrics))]:
                break


def _play(run: Run, envs: EnvBatch) -> Metrics:
    """Collects and learns until every learner has something to report."""
    trainer, collector, last = run.trainer, run.collector, run.trainer.steps + _LONGEST_WAIT
    if envs.was_disturbed() and collector.is_in(envs):
        collector.abandon()
        if trainer.steps:
            warn("Starting new episodes: the training environment was used by something else.")
    if not collector.is_in(envs):
        _enter(run, envs)
    while True:
        rng, players = trainer.rng(), run.seating.players_by_seed()
        if envs.compiles and (fused := trainer.fused_update(envs.size, rng)):
            assert isinstance(collector, SingleAgentCollector)
            rollout = collector.roll(players, rng, fused.update)
            fused.adopt(rollout.learnt, rollout.results)
        else:
            trainer.take(*collector.collect(players, rng), rng)
        if trainer.has_a_report or trainer.steps >= last:
            break
    envs.set_aside()
    return collector.report()


def _enter(run: Run, envs: EnvBatch) -> None:
    run.collector.enter(envs, all(_settings(run, "restore_environments")))
    envs.set_aside()


def _find_masks(run: Run, envs: EnvBatch) -> None:
    """Without a step. A game's reset shows only the masks of those who move first."""
    envs.reset(range(envs.size))
    for seat, learner in zip(run.trainer.seats, run.trainer.offline, strict=True):
        for name in seat.place.agents if learner.has_masks else ():
            if name is None and envs.mask_origins[name] is None:
                raise TenonError(
                    "The demonstrations have masks, and the environment gives none, so a clone "
                    "wouldn't learn to avoid what they forbid. Pass an environment with masks, "
                    "or demonstrations without."
                )
            envs.mask_origins[name] = envs.mask_origins[name] or MaskOrigin.INFO


def _settings(run: Run, name: str) -> list[Any]:
    return [getattr(core(seat.settings), name, None) for seat in run.trainer.seats]
