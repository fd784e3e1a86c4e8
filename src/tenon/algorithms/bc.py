"""Behavioural cloning: the policy under which the demonstrated actions are likeliest."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import Array

from tenon.data.dataset import Dataset
from tenon.data.demonstrations.demonstrations import from_setting
from tenon.data.demonstrations.fitting import examples_of
from tenon.learners.learner import OfflineLearner
from tenon.networks.heads import ProductHead, resolve_distribution
from tenon.networks.normalization import ObservationNormalizer
from tenon.networks.optimizer import all_finite, descend, new_optimizer
from tenon.networks.policy import Actor, Policy
from tenon.settings import BC
from tenon.spaces.interface import Interface

_ITERATION_SAMPLES = 4096
_ROWS_AT_ONCE = 1024
_HELD_OUT_STRETCHES = 20


class State(NamedTuple):
    actor: Actor
    """The one in training. The policy has the best so far."""
    optimizer: Any


@jax.jit
def _losses(actor: Actor, policy: Policy, batch: Dataset) -> Array:
    return -actor(policy.normalized(batch.view)).log_likelihood(batch.action)


@partial(jax.jit, static_argnames="max_norm")
def fit(
    policy: Policy, state: State, batches: Dataset, rate: Array, max_norm: float | None
) -> tuple[State, Array, Array]:
    """A gradient step on each batch. Also gives their mean loss, and whether all is finite."""

    def step(state: State, batch: Dataset) -> tuple[State, Array]:
        loss, gradient = jax.value_and_grad(lambda x: _losses(x, policy, batch).mean())(state.actor)
        return State(*descend(state.actor, gradient, state.optimizer, rate, max_norm)), loss

    state, losses = jax.lax.scan(step, state, batches)
    return state, losses.mean(), all_finite((state, losses))


_fold = jax.jit(ObservationNormalizer.fold)


def _chunks(rows: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows in batches of one size, each with the flags of those that aren't padding."""
    size = min(len(rows), most)
    for start in range(0, len(rows), size):
        places = np.arange(start, start + size)
        yield rows[np.minimum(places, len(rows) - 1)], places < len(rows)


def with_statistics_of(examples: Dataset, policy: Policy) -> Policy:
    normalizer = policy.observations
    for rows, valid in _chunks(np.arange(examples.size), _ROWS_AT_ONCE):
        normalizer = _fold(normalizer, examples.rows(rows).view.observation, valid)
    return replace(policy, observations=normalizer.frozen())


def held_out_rows(count: int, share: float | None) -> np.ndarray:
    """Flags stretches that are spread over the rows, since neighbouring steps are nearly alike."""
    period = count / _HELD_OUT_STRETCHES
    if share is None or count * share < _HELD_OUT_STRETCHES:
        # So few rows couldn't judge a policy, and each may be the only one of its kind.
        return np.zeros(count, bool)
    # The golden ratio staggers the stretches, which would otherwise be the same part of each of
    # a set of equally long episodes.
    stretch, place = np.divmod(np.arange(count) / period, 1)
    return (place + stretch * (math.sqrt(5) - 1) / 2) % 1 >= 1 - share


class BCLearner(OfflineLearner[BC]):
    def __init__(self, settings: BC, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        head = ProductHead(interface.actions, settings.distribution, spread_by_state=False)
        self._interface = interface
        self._examples: Dataset | None = None
        self._is_due = False
        self._best_loss, self._iterations_since_best = math.inf, 0
        self.adopt(Policy.untrained(interface, head, settings, rng))

    @classmethod
    def resolve(cls, settings: BC, interface: Interface, slots: int) -> BC:
        family = resolve_distribution(settings.distribution, interface.actions, "gaussian")
        return replace(settings, distribution=family)

    def adopt(self, policy: Policy) -> None:
        self.policy, self.state = policy, State(policy.actor, new_optimizer(policy.actor))

    def prepare(self, time_limit: int | None) -> None:
        if self._examples is not None and not self._is_due:
            return
        examples = examples_of(from_setting(self.settings.demonstrations), self._interface)
        if not eqx.tree_equal(examples, self._examples):
            self._best_loss, self._iterations_since_best = math.inf, 0
            self.policy = with_statistics_of(examples, self.policy)
        self._examples, self._is_due = examples, False

    def reread(self) -> None:
        self._is_due = True

    @property
    def has_masks(self) -> bool:
        return self._examples is not None and self._examples.view.mask is not None

    @property
    def is_finished(self) -> bool:
        return self._iterations_since_best >= (self.settings.patience or math.inf)

    def study(self, scheduled: Mapping[str, float], rng: np.random.Generator) -> int:
        settings, examples = self.settings, self._examples
        assert examples is not None
        held_out = held_out_rows(examples.size, settings.held_out)
        span = settings.span
        shape = (
            math.ceil(_ITERATION_SAMPLES / settings.batch_size),
            span.count_for(settings.batch_size),
        )
        batches = examples.ending_at(rng.choice(np.flatnonzero(~held_out), shape), span, ~held_out)
        rate = np.float32(scheduled["learning_rate"])
        state, loss, finite = fit(self.policy, self.state, batches, rate, settings.max_grad_norm)
        if self.health.accepts(bool(finite)):
            self.state = state
            self.totals.gradient_steps += shape[0]
            self.totals.latest = {"loss": float(loss), **scheduled}
            if held_out.any():
                self._judge(examples, held_out)
            if not self._iterations_since_best:
                self.policy = replace(self.policy, actor=state.actor)
        return batches.action[..., 0].size

    def _judge(self, examples: Dataset, held_out: np.ndarray) -> None:
        span, losses = self.settings.span, []
        ends = np.flatnonzero(held_out)[:: -span.length][::-1]
        for chunk, valid in _chunks(ends, span.count_for(_ROWS_AT_ONCE)):
            batch = examples.ending_at(chunk, span, held_out)
            each = np.asarray(_losses(self.state.actor, self.policy, batch))
            losses.append(each[np.tile(valid, span.length)])
        loss = self.totals.latest["held_out_loss"] = float(np.concatenate(losses).mean())
        self._iterations_since_best = (
            0 if loss < self._best_loss else self._iterations_since_best + 1
        )
        self._best_loss = min(loss, self._best_loss)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "examples": self._examples and self._examples.snapshot(),
            "best_loss": self._best_loss,
            "iterations_since_best": self._iterations_since_best,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._examples = snapshot["examples"] and Dataset.restore(snapshot["examples"])
        self._best_loss = float(snapshot["best_loss"])
        self._iterations_since_best = int(snapshot["iterations_since_best"])
