"""Reinforcement learning from `data` alone, and its diagnostics on held-out episodes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tenon.algorithms.algorithm import Algorithm, algorithm_for
from tenon.learners.additions import Metrics, Scheduled, Task
from tenon.learners.learner import Learner, key_words
from tenon.learners.logged_data import LoggedData
from tenon.learners.replaying import (
    batches_of,
    keep,
    most_batches,
    replay_updates,
    watch_step_size,
    with_transforms,
)
from tenon.policy.policy import Policy
from tenon.replay.batch import Batch
from tenon.settings import Settings
from tenon.settings.offline import IQL
from tenon.spaces.actions import Choice
from tenon.spaces.interface import Interface

_ITERATION_SAMPLES = 16_384


def offline_iteration(
    learner: Learner[Any],
    data: LoggedData,
    scheduled: Scheduled,
    rng: np.random.Generator,
) -> int:
    """Trains on logged data for one iteration, and returns the number of samples used."""
    settings, algorithm = algorithm_for(learner.settings), learner.algorithm(scheduled)
    size, wanted = settings.span.count_for(settings.batch_size), _ITERATION_SAMPLES
    most = min(most_batches(settings, learner.interface), -(-wanted // settings.batch_size))
    # A handover protects the policy from the first online steps, and these aren't.
    updater = learner.updater({name: x for name, x in scheduled.items() if name != "handover"})
    samples = 0
    while samples < wanted:
        draw = data.of_rows(rng.choice(data.split.training, (most, size)))
        batches = batches_of([with_transforms(learner, draw, rng)], settings, learner.policy, rng)
        drawn = algorithm, batches, np.int32(most), key_words(rng), updater
        keep(learner, most, replay_updates(learner.policy, learner.state, *drawn))
        samples += batches.reward.size
    watch_step_size(learner, scheduled["learning_rate"])
    learner.totals.latest = {"learning_rate": scheduled["learning_rate"]}
    if data.split.judged.size:
        learner.totals.latest |= _diagnostics(learner, data, algorithm)
    if not _has_supported_values(learner, data):
        # An implausibly high value would be mistaken for progress.
        learner.totals.latest.pop("held_out_value", None)
    return samples


def _has_supported_values(learner: Learner[Any], data: LoggedData) -> bool:
    """Returns whether the critics' values are plausible given the log, and warns if not."""
    totals, health, split = learner.totals, learner.health, data.split
    if totals.updates:
        value = totals.sums["value"] / totals.updates
        if not health.watch_offline_values(value, *split.possible_values):
            return False
    if not (split.judged.size and data.variation and data.variation.is_narrow):
        return True
    real, spread = float(split.returns.mean()), float(split.returns.std())
    return health.watch_narrow_values(totals.latest["held_out_value"], real, spread)


@jax.jit
def _judged(policy: Policy, state: Any, algorithm: Algorithm, batches: Batch) -> Any:
    """Returns each row's value, squared TD error, and distance from greedy to logged action."""
    state = state._replace(actor=policy.actor)

    def judged(batch: Batch) -> Any:
        batch = batch.with_views(policy.normalized)
        batch = batch._replace(reward=batch.reward / policy.reward_scale(algorithm))
        # The new state is unused, so no gradient is computed for it.
        _, metrics = algorithm.update(state, batch, jax.random.key(0))
        distribution, effective = policy.actor(batch.view), state.critic.coding.effective
        greedy = distribution.action(distribution.mode())
        value = policy.raw_value(metrics["value"].mean(0), algorithm)
        difference = effective(greedy) - effective(batch.action)
        return value, (metrics["td_error"] ** 2).mean(0), jnp.abs(difference)

    return jax.lax.map(judged, batches)


def _diagnostics(learner: Learner[Any], data: LoggedData, algorithm: Algorithm) -> Metrics:
    rows, rng = data.split.judged, np.random.default_rng(0)
    batches = batches_of([data.of_rows(rows)], algorithm_for(learner.settings), learner.policy, rng)
    # A sequence is sampled by its last row, so only that step is kept.
    value, error, difference = (
        np.asarray(x)[:, -rows.shape[1] :]
        for x in _judged(learner.policy, learner.state, algorithm, batches)
    )
    parts = learner.interface.actions.parts
    is_a_choice = np.repeat([isinstance(x, Choice) for x in parts], [x.count for x in parts])
    return {
        "held_out_loss": float(error.mean()),
        "held_out_value": float(value.mean()),
        "held_out_return": float(data.split.returns.mean()),
        "action_distance": float(np.where(is_a_choice, difference > 0, difference).mean()),
    }


class OfflineRLLearner(Learner[IQL]):
    def __init__(self, settings: Settings, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        self.policy, self.state = self._first_policy(), self.state._replace(actor=None)
        self.data = LoggedData(interface)

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size

    @property
    def data_has_masks(self) -> bool:
        return self.data.has_masks

    def prepare(self, task: Task) -> None:
        self.take_prepared(self.data.prepare(self.settings, self.policy, task, self.health))
        super().prepare(task)

    def reread(self) -> None:
        super().reread()
        self.data.is_due = True

    def learn_offline(self, scheduled: Scheduled, rng: np.random.Generator) -> int:
        return offline_iteration(self, self.data, scheduled, rng)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"data": self.data.snapshot()}

    def restore(self, snapshot: dict[str, Any], saved_settings: IQL) -> None:
        super().restore(snapshot, saved_settings)
        self.data.restore(snapshot["data"], self.settings)
