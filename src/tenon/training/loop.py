"""One call of `learn`: iterations, and all that is told of them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol

import numpy as np

from tenon.envs.batch import EnvBatch
from tenon.learners.learner import Metrics
from tenon.training.signals import deferred_signals
from tenon.training.trainer import Trainer

Callback = Callable[[Metrics], object]


class Observer(Protocol):
    def observing(self, target: int) -> AbstractContextManager[Callable[[Metrics], None]]:
        """Spans a `learn` call that aims at step `target`. Yields what to give metrics to."""


def learn(
    training: Trainer,
    env_batch: EnvBatch,
    steps: int,
    observers: list[Observer],
    callback: Callback | None,
) -> None:
    training.plan(steps)
    target = training.steps + steps
    with deferred_signals() as signalled, ExitStack() as stack:
        listeners = [stack.enter_context(observer.observing(target)) for observer in observers]
        while training.steps < target and not (signalled or training.is_finished):
            metrics = training.iterate(env_batch)
            for listener in listeners:
                listener(metrics)
            verdict = None if callback is None else callback(metrics)
            if verdict is False or verdict is np.False_:
                break
