"""Learning from replay. An algorithm supplies one gradient step, and this does all around it."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.algorithms.algorithm import OffPolicyAlgorithm, algorithm_for
from tenon.data.batch import Batch
from tenon.data.hindsight import Hindsight
from tenon.data.priorities import PrioritizedSampler, UniformSampler
from tenon.data.replay import ReplayBuffer, bytes_per_row, frames_in_a_stack, require_room
from tenon.data.trajectory import Trajectory
from tenon.data.transforms import Transform, n_step_returns, transformed
from tenon.errors import TenonError, warn
from tenon.learners.handover import Handover
from tenon.learners.health import DROWNING, has_diverged
from tenon.learners.learner import FusedUpdate, RLLearner, Scheduled, Task, key_of, key_words
from tenon.learners.statistics import fold_statistics
from tenon.networks.action_coding import ActionCoding
from tenon.networks.arrays import from_arrays, to_arrays
from tenon.networks.optimizer import all_finite
from tenon.networks.policy import Actor, Policy
from tenon.processes import memory_limit
from tenon.settings.declaring import OwnAlgorithm, decided
from tenon.settings.off_policy import OffPolicySettings
from tenon.spaces.goals import GoalSpace
from tenon.spaces.interface import Interface

_DEFAULT_BUFFER_ROWS = 1_000_000
_DEFAULT_BUFFER_BYTES = 2**32
_BYTES_AT_ONCE = 2**25


def _summarized(algorithm: OffPolicyAlgorithm, metrics: Any, rows: int) -> tuple[Array, Any]:
    """Each row's error, for its priority, and an update's metrics as means."""
    for name in ("value", "td_error"):
        if not isinstance(metrics, dict) or jnp.shape(metrics.get(name, 0))[-1:] != (rows,):
            raise TenonError(
                f"{type(algorithm).__name__}.update must return the state and a dictionary, in "
                f"which {name!r} has a number for each of the batch's {rows} rows on its last axis."
            )
    value, error = metrics.pop("value"), metrics.pop("td_error").reshape(-1, rows)
    prefix = "own/" if isinstance(algorithm, OwnAlgorithm) else ""
    means = {prefix + name: jnp.mean(each) for name, each in metrics.items()}
    return jnp.abs(error).mean(0), means | {"value": value.mean(), "value_loss": (error**2).mean()}


@jax.jit
def _updates(
    policy: Policy,
    state: Any,
    algorithm: OffPolicyAlgorithm,
    batches: Batch,
    count: Array,
    words: Array,
    handover: Handover,
) -> tuple[Actor, Any, Array, dict[str, Array]]:
    """Updates on each of the first `count` batches, and sums the metrics."""
    scale, state = policy.reward_scale(algorithm), state._replace(actor=policy.actor)

    @jax.jit  # So that it is traced once, for its shapes and for the loop.
    def update(state: Any, index: Array) -> Any:
        batch = jax.tree.map(lambda array: array[index], batches).with_views(policy.normalized)
        batch = batch._replace(reward=batch.reward / scale)
        state, metrics = handover.update(algorithm, state, batch, key_of(words, index))
        return state, *_summarized(algorithm, metrics, len(batch.reward))

    def body(index: Array, carry: Any) -> Any:
        state, error, metrics = update(carry[0], index)
        return state, carry[1].at[index].set(error), jax.tree.map(jnp.add, carry[2], metrics)

    sums = dict.fromkeys(update.eval_shape(state, count)[2], jnp.zeros(()))
    start = state, jnp.zeros_like(batches.reward), sums
    state, errors, sums = jax.lax.fori_loop(jnp.zeros_like(count), count, body, start)
    diverged = has_diverged(sums["value"] / count, sums["value_loss"] / count, policy, algorithm)
    sums |= {
        "value": count * policy.raw_value(sums["value"] / count, algorithm),
        "diverged": diverged,
    }
    sums["finite"] = all_finite((state, sums))
    return state.actor, state._replace(actor=None), errors, sums


_fold = jax.jit(fold_statistics)


def _without_actor(policy: Policy) -> Policy:
    """For a compiled call that would only copy its weights."""
    return replace(policy, actor=None)  # type: ignore[arg-type]


def _fold_and_update(
    policy: Policy, state: Any, returns_so_far: Array, drawn: Any, trajectory: Trajectory
) -> tuple[Any, Any]:
    policy, returns_so_far = fold_statistics(policy, trajectory, returns_so_far, drawn[0].gamma)
    return (_without_actor(policy), returns_so_far), _updates(policy, state, *drawn)


def _frames(settings: OffPolicySettings, interface: Interface) -> int:
    return frames_in_a_stack(interface) if settings.stacked_frames else 1


class OffPolicyLearner(RLLearner[OffPolicySettings]):
    iteration_steps = 512
    transforms: tuple[Transform, ...] = ()
    """What steps go through as they are drawn from the replay buffer."""

    def __init__(self, settings: Any, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        if settings.value_atoms and not settings.normalize_rewards:
            warn(
                "The critics' atoms suit returns of about 1 to 10, and clip those past 1,000. With "
                "normalize_rewards off, scale the rewards yourself, or train a new agent with "
                "value_atoms=None."
            )
        self.replay = ReplayBuffer(interface, settings.buffer_size, _frames(settings, interface))
        self._sampler = (PrioritizedSampler if settings.prioritized else UniformSampler)(
            self.replay
        )
        self._keeps_between = algorithm_for(settings).needs_states_between
        span, views = settings.span, 1 + (settings.n_step if self._keeps_between else 1)
        rows = views * span.count_for(settings.batch_size) * sum(span)
        self._most_at_once = max(_BYTES_AT_ONCE // (rows * bytes_per_row(interface)), 1)
        self._noise_size = 0 if settings.acts_on_values else self.policy.actor.head.noise_size
        self._first_actor: Actor | None = None
        self._goals = GoalSpace(interface) if settings.hindsight else None
        self._hindsight: Hindsight | None = None
        self._steps = 0
        self._owed = 0.0
        """Gradient steps that `updates_per_step` has asked for, and that are yet to be taken."""

    @classmethod
    def resolve(cls, settings: Any, interface: Interface, slots: int) -> Any:
        frames = _frames(settings, interface)
        row = bytes_per_row(interface, frames) + 8 * settings.prioritized
        # A sampled action teaches less in a step than an exact expectation over choices does.
        samples = interface.actions.has_continuous and not settings.acts_on_values
        # Each of a critic's outputs needs its own atoms.
        wants_atoms = samples and ActionCoding.of(interface.actions).output_size <= 8
        usual = {
            "rollout_steps": math.ceil(settings.default_rollout / slots),
            "updates_per_step": 1.0 if samples else 0.25,
            # The later steps of a return were taken toward another goal.
            "n_step": 1 if settings.hindsight else 3,
            "tau": 1.0 if settings.target_interval > 1 else 0.01,
            "value_atoms": 64 if wants_atoms and settings.normalize_rewards else None,
            "buffer_size": min(_DEFAULT_BUFFER_ROWS, _DEFAULT_BUFFER_BYTES // row),
        }
        decisions = {name: x for name, x in usual.items() if getattr(settings, name) == "auto"}
        settings = replace(settings, **decisions)
        require_room(size := settings.buffer_size, settings.rollout_steps, slots, frames)
        if size * row > (memory := memory_limit()):
            raise TenonError(
                f"A replay buffer of {size:,} observations needs {size * row / 1e9:,.1f} GB, and "
                f"this process may use {memory / 1e9:,.1f} GB. Lower buffer_size."
            )
        return super().resolve(settings, interface, slots)

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size

    def prepare(self, task: Task) -> None:
        if self._goals is not None:
            self._hindsight = Hindsight.of(self._goals, task.method, self.settings.reward_bounds)

    def adopt(self, policy: Policy) -> None:
        super().adopt(policy)
        self._first_actor = policy.actor if self.settings.handover_steps else None

    def learn(self, trajectory: Trajectory, scheduled: Scheduled, rng: np.random.Generator) -> None:
        before, gamma = self._returns_so_far(trajectory.valid.shape[1]), self.settings.gamma
        seen = trajectory
        if self._hindsight is not None:
            self._hindsight = self._hindsight._replace(origins=self.policy.observations.origins())
            self.health.watch_goal_rewards(self._hindsight.disagreement(trajectory))
            seen = self._hindsight.for_statistics(trajectory, rng)
        self._store(trajectory, *_fold(_without_actor(self.policy), seen, before, gamma))
        while self._owed >= 1:
            count = min(int(self._owed), most := self._batches_at_once(trajectory.valid))
            rows, drawn = self._draw(most, count, scheduled, rng)
            self._keep(rows[:count], *_updates(self.policy, self.state, *drawn))
        self._note(scheduled)

    def fused_update(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> FusedUpdate | None:
        """Its batches are drawn before the rollout is in replay, so that waits one round."""
        count, most = int(self._owed + self._earned(int(valid.sum()))), self._batches_at_once(valid)
        if self._hindsight is not None or not (len(self.replay) and 0 < count <= most):
            return None
        rows, drawn = self._draw(most, count, scheduled, rng)

        def adopt(trajectory: Trajectory, results: Any) -> None:
            folded, updated = results
            # First, since storing may overwrite the rows whose priorities this sets.
            try:
                self._keep(rows[:count], *updated)
            finally:
                self._store(trajectory, *folded)
            self._note(scheduled)

        arrays = self.policy, self.state, self._returns_so_far(valid.shape[1]), drawn
        return FusedUpdate(Partial(_fold_and_update, *arrays), adopt)

    def _store(self, trajectory: Trajectory, statistics: Policy, returns_so_far: Array) -> None:
        if self.settings.robust_normalization and DROWNING in self.health.warned:
            # Drawn evenly, a rare, huge reward jolts the values, and is forgotten before it recurs.
            self._prioritize()
        self._sampler.add(trajectory)
        self.policy = replace(statistics, actor=self.policy.actor)
        self.returns_so_far = np.asarray(returns_so_far)
        steps = int(trajectory.valid.sum())
        self._owed += self._earned(steps)
        self._steps += steps
        self.totals.steps += steps

    def _prioritize(self) -> None:
        if not isinstance(self._sampler, PrioritizedSampler):
            self._sampler = PrioritizedSampler(self.replay)

    def _earned(self, steps: int) -> float:
        """The gradient steps that so many more steps call for."""
        past_warmup = min(steps, max(self._steps + steps - self.settings.warmup_steps, 0))
        return decided(self.settings.updates_per_step) * past_warmup

    def _batches_at_once(self, valid: np.ndarray) -> int:
        """Always this many are drawn, so that one compiled program serves."""
        usual = math.ceil(decided(self.settings.updates_per_step) * valid.size)
        return min(usual, self._most_at_once)

    def _draw(
        self, most: int, count: int, scheduled: Scheduled, rng: np.random.Generator
    ) -> tuple[np.ndarray, tuple[Any, ...]]:
        """The rows drawn for `most` batches, and what `_updates` takes to update on `count`."""
        settings, span = self.settings, self.settings.span
        shape = most, span.count_for(settings.batch_size)
        correction = scheduled["importance_exponent"] if settings.prioritized else 1.0
        rows, weights = self._sampler.draw(shape, correction, rng)
        steps = self.replay.steps(rows, span, decided(settings.n_step))
        if self._hindsight is not None:
            share = settings.hindsight_share
            steps = map(self._hindsight.transform(self.replay, rows, share, rng), steps)
        steps = transformed(steps, self.transforms)
        if offset := np.asarray(self.policy.reward_offset(settings)):
            steps = (step._replace(reward=step.reward - offset) for step in steps)
        batches = n_step_returns(steps, settings.gamma, self._keeps_between)
        noise = rng.random((*batches.reward.shape, 2, self._noise_size), np.float32)
        batches = batches._replace(
            weight=np.tile(weights, span.length), noise=noise[:, :, 0], next_noise=noise[:, :, 1]
        )
        handover = Handover.at(scheduled, self._first_actor)
        return rows, (self.algorithm(scheduled), batches, np.int32(count), key_words(rng), handover)

    def _note(self, scheduled: Scheduled) -> None:
        settings, rate = self.settings, scheduled["learning_rate"]
        if self.totals.updates and (settings.weight_norm or settings.value_atoms):
            widths = getattr(settings, "critic_hidden", None) or settings.hidden
            self.health.watch_step_size(rate, max(widths, default=1))
        self.totals.latest = {"learning_rate": rate, "replay_size": len(self.replay)}

    def _keep(self, rows: np.ndarray, actor: Actor, state: Any, errors: Any, results: Any) -> None:
        self._owed -= (count := len(rows))
        if (sums := self._accepted(results)) is None:
            return
        self.policy, self.state = replace(self.policy, actor=actor), state
        by_time = np.asarray(errors)[:count].reshape(count, -1, rows.shape[1])
        self._sampler.reprioritize(rows, by_time, self.settings.priority_exponent)
        self.health.watch_values(bool(sums.pop("diverged")))
        self.totals.sums.update(sums)
        self.totals.updates += count
        self.totals.gradient_steps += count

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "replay": self._sampler.snapshot(),
            "first_actor": to_arrays(self._first_actor),
            "steps": self._steps,
            "owed": self._owed,
        }

    def restore(self, snapshot: dict[str, Any], saved_settings: Any) -> None:
        super().restore(snapshot, saved_settings)
        if "priorities" in snapshot["replay"]:
            self._prioritize()
        self._sampler.restore(snapshot["replay"])
        self._first_actor = from_arrays(self._first_actor, snapshot["first_actor"])
        self._steps, self._owed = int(snapshot["steps"]), float(snapshot["owed"])
