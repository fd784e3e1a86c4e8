"""Learning from replay. An algorithm supplies one gradient step, and this does all around it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array

from tenon.data.replay import (
    Batch,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    bytes_per_row,
    frames_in_a_stack,
    require_room,
)
from tenon.data.trajectory import Trajectory
from tenon.errors import TenonError
from tenon.learners.health import has_diverged
from tenon.learners.learner import FusedUpdate, OnlineLearner, PartialUpdate, as_inputs, as_numbers
from tenon.losses.returns import fold_statistics
from tenon.networks.optimizer import all_finite
from tenon.networks.policy import Actor, Policy
from tenon.settings.declaring import decided
from tenon.settings.off_policy import OffPolicySettings
from tenon.spaces.interface import Interface

S = TypeVar("S", bound=OffPolicySettings)
T = TypeVar("T")

Step = Callable[..., tuple[Actor, Any, Array, dict[str, Array]]]
"""(actor, state, batch, noise, now, settings) -> (actor, state, each row's error, metrics)

The batch comes normalized, and the metrics `value` and `value_loss` are in its units.
"""

_DEFAULT_BUFFER_ROWS = 1_000_000
_DEFAULT_BUFFER_BYTES = 2**32
_BYTES_AT_ONCE = 2**25


def follow(target: T, trained: T, steps_taken: Array, settings: OffPolicySettings) -> T:
    """The target network after a gradient step. With no tau it simply is the trained one."""
    if settings.tau is None:
        return trained
    tau = jnp.where(steps_taken % settings.target_interval == 0, decided(settings.tau), 0)
    return jax.tree.map(lambda old, new: (1 - tau) * old + tau * new, target, trained)


@partial(jax.jit, static_argnames=("step", "settings"))
def rehearse(
    policy: Policy,
    state: Any,
    batches: Batch,
    noise: Array,
    count: Array,
    now: dict[str, Array],
    step: Step,
    settings: OffPolicySettings,
) -> tuple[Actor, Any, Array, dict[str, Array]]:
    """Takes a step on each of the first `count` batches, and sums the steps' metrics."""
    scale = policy.reward_scale(settings)

    @jax.jit  # So that it is traced once, for its shapes and for the loop.
    def take(actor: Actor, state: Any, index: Array) -> Any:
        batch = jax.tree.map(lambda array: array[index], batches)
        batch = batch._replace(
            view=policy.normalized(batch.view),
            reward=batch.reward / scale,
            next_view=policy.normalized(batch.next_view),
        )
        return step(actor, state, batch, noise[index], now, settings)

    def body(index: Array, carry: Any) -> Any:
        actor, state, errors, totals = carry
        actor, state, error, metrics = take(actor, state, index)
        return actor, state, errors.at[index].set(error), jax.tree.map(jnp.add, totals, metrics)

    totals = dict.fromkeys(take.eval_shape(policy.actor, state, count)[3], jnp.zeros(()))
    start = policy.actor, state, jnp.zeros_like(batches.reward), totals
    actor, state, errors, totals = jax.lax.fori_loop(jnp.zeros_like(count), count, body, start)

    diverged = has_diverged(totals["value"] / count, totals["value_loss"] / count, policy, settings)
    totals |= {"value": totals["value"] * scale, "diverged": diverged}
    return actor, state, errors, totals | {"finite": all_finite((actor, state, totals))}


_fold = jax.jit(fold_statistics, static_argnames="gamma")


def _fold_and_rehearse(
    trajectory: Trajectory,
    policy: Policy,
    state: Any,
    returns_so_far: Array,
    drawn: tuple[Any, ...],
    step: Step,
    settings: OffPolicySettings,
) -> tuple[Any, Any]:
    policy, returns_so_far = fold_statistics(policy, trajectory, returns_so_far, settings.gamma)
    statistics = replace(policy, actor=None)  # type: ignore[arg-type]
    return (statistics, returns_so_far), rehearse(policy, state, *drawn, step, settings)


def _frames(settings: OffPolicySettings, interface: Interface) -> int:
    return frames_in_a_stack(interface) if settings.stacked_frames else 1


class OffPolicyLearner(OnlineLearner[S]):
    replay: ReplayBuffer
    iteration_steps = 512
    step: Step
    noise_size = 0
    """How many uniform numbers a gradient step takes for each row."""
    default_rollout: int
    """Steps between rounds of updates, over all environments."""

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        kind = PrioritizedReplayBuffer if settings.prioritized else ReplayBuffer
        self.replay = kind(interface, decided(settings.buffer_size), _frames(settings, interface))
        span = settings.span
        batch_bytes = 2 * span.count_for(settings.batch_size) * sum(span) * bytes_per_row(interface)
        self._most_at_once = max(_BYTES_AT_ONCE // batch_bytes, 1)
        self._steps = 0
        self._owed = 0.0
        """Gradient steps that `updates_per_step` has asked for, and that are yet to be taken."""

    @classmethod
    def resolve(cls, settings: S, interface: Interface, slots: int) -> S:
        steps, size, tau = settings.rollout_steps, settings.buffer_size, settings.tau
        frames = _frames(settings, interface)
        row = bytes_per_row(interface, frames) + 8 * settings.prioritized
        if steps == "auto":
            steps = math.ceil(cls.default_rollout / slots)
        if settings.updates_per_step == "auto":
            settings = replace(settings, updates_per_step=0.25)
        if settings.n_step == "auto":
            settings = replace(settings, n_step=3)
        if tau == "auto":
            tau = 1.0 if settings.target_interval > 1 else 0.01
        if size == "auto":
            size = min(_DEFAULT_BUFFER_ROWS, _DEFAULT_BUFFER_BYTES // row)
        require_room(size, steps, slots, frames)
        memory = psutil.virtual_memory().total
        if size * row > memory:
            raise TenonError(
                f"A replay buffer of {size:,} observations needs {size * row / 1e9:,.1f} GB, and "
                f"this machine has {memory / 1e9:,.1f} GB. Lower buffer_size."
            )
        return replace(settings, rollout_steps=steps, buffer_size=size, tau=tau)

    def learn(
        self, trajectory: Trajectory, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> None:
        # Without its actor, whose weights the compiled call would copy.
        statistics = replace(self.policy, actor=None)  # type: ignore[arg-type]
        before = self._returns_so_far(trajectory.valid.shape[1])
        self._take_in(trajectory, *_fold(statistics, trajectory, before, self.settings.gamma))
        while self._owed >= 1:
            count = min(int(self._owed), most := self._batches_at_once(trajectory.valid))
            rows, drawn = self._draw(most, count, scheduled, rng)
            rehearsed = rehearse(self.policy, self.state, *drawn, self.step, self.settings)
            self._keep(rows[:count], *rehearsed)
        self._note(scheduled)

    def fused_update(
        self, valid: np.ndarray, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> FusedUpdate | None:
        """Its batches are drawn before the rollout is in replay, so that waits one round."""
        count, most = int(self._owed + self._earned(int(valid.sum()))), self._batches_at_once(valid)
        if not (len(self.replay) and 0 < count <= most):
            return None
        rows, drawn = self._draw(most, count, scheduled, rng)

        def adopt(trajectory: Trajectory, results: Any) -> None:
            folded, rehearsed = results
            # First, since adding may overwrite the rows whose priorities this sets.
            try:
                self._keep(rows[:count], *rehearsed)
            finally:
                self._take_in(trajectory, *folded)
            self._note(scheduled)

        arrays = self.policy, self.state, self._returns_so_far(valid.shape[1]), drawn
        return FusedUpdate(
            PartialUpdate(_fold_and_rehearse, arrays, (self.step, self.settings)), adopt
        )

    def _take_in(self, trajectory: Trajectory, statistics: Policy, returns_so_far: Array) -> None:
        self.replay.add(trajectory)
        self.policy = replace(statistics, actor=self.policy.actor)
        self.returns_so_far = np.asarray(returns_so_far)
        steps = int(trajectory.valid.sum())
        self._owed += self._earned(steps)
        self._steps += steps
        self.totals.steps += steps

    def _earned(self, steps: int) -> float:
        """The gradient steps that so many more steps call for."""
        past_warmup = min(steps, max(self._steps + steps - self.settings.warmup_steps, 0))
        return decided(self.settings.updates_per_step) * past_warmup

    def _batches_at_once(self, valid: np.ndarray) -> int:
        """Always this many are drawn, so that one compiled program serves."""
        usual = math.ceil(decided(self.settings.updates_per_step) * valid.size)
        return min(usual, self._most_at_once)

    def _draw(
        self, most: int, count: int, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> tuple[np.ndarray, tuple[Any, ...]]:
        """The rows drawn for `most` batches, and what `rehearse` takes to step on `count`."""
        settings, replay, span = self.settings, self.replay, self.settings.span
        rows = replay.draw((most, span.count_for(settings.batch_size)), rng)
        weights = np.tile(replay.weights(rows, scheduled["importance_exponent"]), span.length)
        batch = replay.batch(rows, decided(settings.n_step), settings.gamma, span)
        noise = rng.random((*weights.shape, self.noise_size), np.float32)
        return rows, (batch._replace(weight=weights), noise, np.int32(count), as_inputs(scheduled))

    def _note(self, scheduled: Mapping[str, float]) -> None:
        rate = scheduled["learning_rate"]
        self.totals.latest = {"learning_rate": rate, "replay_size": len(self.replay)}

    def _keep(
        self, rows: np.ndarray, actor: Actor, state: Any, errors: Any, results: dict[str, Array]
    ) -> None:
        count = len(rows)
        self._owed -= count
        totals = as_numbers(results)
        if not self.health.accepts(bool(totals.pop("finite"))):
            return
        self.policy, self.state = replace(self.policy, actor=actor), state
        by_time = np.asarray(errors)[:count].reshape(count, -1, rows.shape[1])
        # A sequence's largest error counts most (Kapturowski et al., 2019).
        usual = by_time.mean(axis=1)
        errors = usual + 0.9 * (by_time.max(axis=1) - usual)
        self.replay.reprioritize(rows, errors, self.settings.priority_exponent)
        self.health.watch_values(bool(totals.pop("diverged")))
        self.totals.sums.update(totals)
        self.totals.updates += count
        self.totals.gradient_steps += count

    def snapshot(self) -> dict[str, Any]:
        ours = {"replay": self.replay.snapshot(), "steps": self._steps, "owed": self._owed}
        return super().snapshot() | ours

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self.replay.restore(snapshot["replay"])
        self._steps, self._owed = int(snapshot["steps"]), float(snapshot["owed"])
