"""The learner for behavioural cloning, which selects the best policy on held-out data."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms import bc
from tenon.algorithms.algorithm import Algorithm
from tenon.datasets.demonstrations.demonstrations import from_setting
from tenon.datasets.demonstrations.fitting import dataset_of
from tenon.datasets.held_out import evenly, held_out_rows
from tenon.learners.additions import Scheduled, Task, Updater
from tenon.learners.learner import Learner, key_of, key_words
from tenon.learners.statistics import (
    ROWS_AT_ONCE,
    anchored_to,
    chunks,
    with_prior_of,
    with_statistics_of,
)
from tenon.nn.optimizer import all_finite
from tenon.policy.policy import Actor, Policy
from tenon.replay.batch import Batch, Source, sample
from tenon.replay.dataset import Dataset
from tenon.runtime.precision import in_32_bits
from tenon.settings.algorithm import SequenceSpec
from tenon.settings.imitation import OfflineSettings
from tenon.spaces.interface import Interface

_ITERATION_SAMPLES = 4096
_JUDGED_ROWS = 10_000
_CLONING_ROUNDS = 64


@jax.jit
def updates(
    algorithm: Algorithm,
    policy: Policy | None,
    state: Any,
    batches: Any,
    words: Array,
    updater: Updater,
) -> tuple[Any, dict[str, Array]]:
    """Runs one update per batch, and returns the final state and the mean metrics.

    If there is a `policy`, its statistics normalize the batches.
    """

    def update(state: Any, row: Any) -> Any:
        batch = row[1] if policy is None else row[1].with_views(policy.normalized)
        return updater(algorithm, state, batch, key_of(words, row[0]))

    numbers = jnp.arange(len(jax.tree.leaves(batches)[0]))
    state, metrics = jax.lax.scan(update, state, (numbers, batches))
    return state, jax.tree.map(jnp.mean, metrics) | {"finite": all_finite((state, metrics))}


@jax.jit
def _losses(algorithm: Any, policy: Policy, actor: Actor, batch: Batch) -> Array:
    return algorithm.losses(actor, batch.with_views(policy.normalized))


@in_32_bits
def cloned(blank: Policy, dataset: Dataset, span: SequenceSpec, rng: np.random.Generator) -> Policy:
    """Returns the untrained policy `blank`, of any kind, fitted to the dataset's actions."""
    dataset, blank = anchored_to(dataset, blank)
    return fitted_to(dataset, with_statistics_of(dataset, blank), span, rng)


@in_32_bits
def fitted_to(
    source: Source,
    policy: Policy,
    span: SequenceSpec,
    rng: np.random.Generator,
    rounds: int = _CLONING_ROUNDS,
) -> Policy:
    """Fits the policy's actor to the source's actions, in rounds of 64 gradient steps."""
    # A dataset stores no recurrent states, so each sequence needs a burn-in.
    span = SequenceSpec(span.length, max(span.burn_in, span.length - 1))
    algorithm = bc.BC.made_of({"learning_rate": 3e-3, "max_grad_norm": 10.0})
    state = bc.State(policy.actor, algorithm.optimizer.init(policy.actor))
    for rate in np.geomspace(3e-3, 1e-4, rounds).tolist():
        batches, now = sample(source, 64, 64, span, rng), algorithm.at({"learning_rate": rate})
        state, _ = updates(now, policy, state, batches, key_words(rng), Updater())
    return replace(policy, actor=state.actor)


class CloningLearner(Learner[OfflineSettings]):
    """A learner that clones a dataset. `state` has the training actor, `policy` the best so far."""

    def __init__(self, settings: Any, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        self.policy = self._first_policy()
        self.dataset: Dataset | None = None
        self._is_due = False
        self._best_loss, self._iterations_since_best = math.inf, 0

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size

    @property
    def data_has_masks(self) -> bool:
        return self.dataset is not None and self.dataset.view.mask is not None

    @property
    def is_finished(self) -> bool:
        return self._iterations_since_best >= (self.settings.patience or math.inf)

    def prepare(self, task: Task) -> None:
        if self.dataset is None or self._is_due:
            self._load()
        super().prepare(task)

    def _load(self) -> None:
        dataset = dataset_of(from_setting(self.settings.demonstrations), self.interface)
        dataset, self.policy = anchored_to(dataset, self.policy)
        if not eqx.tree_equal(dataset, self.dataset):
            self._best_loss, self._iterations_since_best = math.inf, 0
            policy = with_statistics_of(dataset, self.policy)
            origins = policy.observations.origins()
            self.interface.note(dataset.view.observation, np.arange(dataset.size), origins)
            self.take_prepared(with_prior_of(dataset, np.arange(dataset.size), policy))
        self.dataset, self._is_due = dataset, False
        vars(self).pop("_split", None)

    def reread(self) -> None:
        super().reread()
        self._is_due = True

    @cached_property
    def _split(self) -> tuple[Dataset, Dataset, np.ndarray]:
        """The training set, the held-out set, and the last rows of the validation sequences."""
        assert self.dataset is not None
        flags, length = (
            held_out_rows(self.dataset.size, self.settings.held_out),
            self.settings.span.length,
        )
        held_out = self.dataset.only(flags)
        ends = evenly(held_out.usable_rows[::-length][::-1], -(-_JUDGED_ROWS // length))
        return self.dataset.only(~flags), held_out, ends

    def learn_offline(self, scheduled: Scheduled, rng: np.random.Generator) -> int:
        settings, algorithm = self.settings, self.algorithm(scheduled)
        training, held_out, ends = self._split
        count = -(-_ITERATION_SAMPLES // self.batch_size)
        batches = sample(training, count, self.batch_size, settings.span, rng)
        drawn = batches, key_words(rng), self.updater(scheduled)
        state, results = updates(algorithm, self.policy, self.state, *drawn)
        if (metrics := self.health.accepted(results)) is not None:
            self.state = state
            self.totals.gradient_steps += count
            self.totals.latest = {**metrics, **scheduled}
            if len(ends):
                self._judge(algorithm, held_out, ends)
            if not self._iterations_since_best:
                self.policy = replace(self.policy, actor=state.actor)
        return batches.action[..., 0].size

    def _judge(self, algorithm: Algorithm, held_out: Dataset, ends: np.ndarray) -> None:
        span, losses = self.settings.span, []
        for rows, valid in chunks(ends, span.count_for(ROWS_AT_ONCE)):
            each = _losses(algorithm, self.policy, self.state.actor, *held_out.steps(rows, span))
            losses.append(np.asarray(each)[np.tile(valid, span.length)])
        loss = self.totals.latest["held_out_loss"] = float(np.concatenate(losses).mean())
        self._iterations_since_best += 1
        if loss < self._best_loss:
            self._best_loss, self._iterations_since_best = loss, 0

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "dataset": self.dataset and self.dataset.snapshot(),
            "best_loss": self._best_loss,
            "iterations_since_best": self._iterations_since_best,
        }

    def restore(self, snapshot: dict[str, Any], saved_settings: Any) -> None:
        super().restore(snapshot, saved_settings)
        self.dataset = snapshot["dataset"] and Dataset.restore(snapshot["dataset"])
        self._best_loss = float(snapshot["best_loss"])
        self._iterations_since_best = int(snapshot["iterations_since_best"])
