"""The on-policy learner, which computes advantages, runs the update and checks the result."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.algorithms.algorithm import OnPolicyAlgorithm
from tenon.algorithms.lagrangian import OnPolicyLagrangian
from tenon.algorithms.rollout_buffer import RolloutBuffer, shuffled_minibatches, shuffled_sequences
from tenon.distributions.basic import Distribution
from tenon.learners.additions import BONUS, CALL_LEFT, Metrics, Scheduled, Updater
from tenon.learners.health import has_diverged
from tenon.learners.learner import key_of, key_words
from tenon.learners.online import FusedUpdate, OnlineLearner
from tenon.learners.rare_rewards import significance
from tenon.learners.statistics import flattened, fold_statistics, folded_statistics
from tenon.losses.policy_gradient import probability_ratio, variance, weighted_mean
from tenon.losses.returns import generalized_advantages
from tenon.nn.optimizer import all_finite
from tenon.policy.critic import ActorCritic
from tenon.policy.policy import Policy
from tenon.replay.batch import Batch
from tenon.replay.sequences import in_sequences
from tenon.replay.trajectory import Trajectory, View
from tenon.runtime.large_rows import completed, in_chunks
from tenon.runtime.programs import program
from tenon.settings.declaring import decided
from tenon.settings.on_policy import MinibatchSettings, OnPolicySettings

_LARGEST_IMPORTANCE = 10.0


def _with_advantages(
    trajectory: Trajectory, algorithm: OnPolicyAlgorithm, policy: Policy, critic: Any
) -> tuple[Batch, Array, dict[str, Array]]:
    """Returns the rows with advantages, which rows continue an episode, and critic metrics."""

    def predict(view: View) -> tuple[Distribution, Array]:
        return ActorCritic(policy.actor, critic)(policy.normalized(view))

    scale, flat = policy.reward_scale(algorithm), flattened(trajectory)
    reward = (trajectory.reward - policy.reward_offset(algorithm)) / scale
    reward += trajectory.extras.get(BONUS, 0)
    valid, slots = flat.valid, trajectory.valid.shape[1]
    distribution, values = in_chunks(predict, flat.view)
    followed = jnp.pad((valid & ~flat.start)[slots:], (0, slots))
    next_values = completed(
        jnp.roll(values, -slots), valid & ~followed, lambda x: predict(x)[1], flat.next_view
    )
    advantages = generalized_advantages(
        trajectory._replace(reward=reward),
        values.reshape(-1, slots),
        next_values.reshape(-1, slots),
        algorithm.gamma,
        algorithm.gae_lambda,
    ).ravel()
    rows = Batch(
        flat.view,
        flat.action,
        reward.ravel(),
        next_view=flat.next_view if algorithm.addition else None,
        weight=valid,
        extras=flat.extras,
        draw=flat.draw,
        log_prob=flat.log_prob,
        old_policy=distribution,
        advantage=advantages,
        target=values + advantages,
    )
    error, total = variance(advantages, valid), variance(rows.target, valid)
    metrics = {
        "value": policy.raw_value(weighted_mean(values, valid), algorithm),
        "value_loss": weighted_mean(advantages**2, valid),
        "explained_variance": jnp.where(total > 0, 1 - error / total, 0),
        "diverged": has_diverged(weighted_mean(values, valid), error, policy, algorithm),
    }
    return rows, jnp.roll(followed & valid, slots), metrics


def _decoupled(rollout: RolloutBuffer) -> RolloutBuffer:
    """Adapts a rollout that an older policy collected (Hilton et al., 2022).

    The update stays near the current policy, and the older one only gives importance weights.
    """
    rows = rollout.rows
    log_prob = rows.old_policy.log_prob(rows.draw)
    importance = jnp.minimum(probability_ratio(log_prob, rows.log_prob), _LARGEST_IMPORTANCE)
    return rollout._replace(rows=rows._replace(log_prob=log_prob), importance=importance)


@program
def update_on_a_rollout(
    algorithm: OnPolicyAlgorithm,
    policy: Policy,
    state: Any,
    statistics: tuple[Policy, Array],
    order: tuple[Array, Array | None],
    words: Array,
    updater: Updater,
    has_rare_rewards: Array,
    lagrangian: OnPolicyLagrangian | None,
    trajectory: Trajectory,
) -> tuple[Policy, Any, Array, Any, dict[str, Array]]:
    """Runs one update. `statistics` is what `fold_statistics` gives for the trajectory."""
    folded, returns_so_far = statistics
    # The update must normalize observations as collection did, so their new statistics apply only
    # afterwards. The first rollout is the exception, and serves as the warm-up: an untrained policy
    # acts alike under any statistics. Reward and context statistics don't affect actions.
    keep = partial(jnp.where, policy.has_seen_anything)
    seen = jax.tree.map(keep, policy.observations, folded.observations)
    policy = replace(folded, observations=seen, actor=policy.actor)

    rows, follows, metrics = _with_advantages(trajectory, algorithm, policy, state.critic)
    weight = significance(algorithm, trajectory, policy, has_rare_rewards, lagrangian is not None)
    rollout = RolloutBuffer(rows, follows, policy, *order, weight)
    if algorithm.overlap:
        rollout = _decoupled(rollout)
    if lagrangian is not None:
        next_view = flattened(trajectory.next_view)
        lagrangian, rollout = lagrangian.applied(algorithm, rollout, trajectory, next_view)
    state = state._replace(actor=policy.actor)
    state, reported = updater(algorithm, state, rollout, key_of(words))
    judged, after = rollout.under(state.actor)
    metrics |= reported | {
        "kl": weighted_mean(judged.old_policy.kl(after), judged.weight),
        "entropy": weighted_mean(after.entropy(), judged.weight),
        "entropy_before": weighted_mean(judged.old_policy.entropy(), judged.weight),
    }
    policy, state = replace(folded, actor=state.actor), state._replace(actor=None)
    metrics["finite"] = all_finite((policy, state, lagrangian, metrics))
    return policy, state, returns_so_far, lagrangian, metrics


def fold_and_update(
    algorithm: OnPolicyAlgorithm, policy: Policy, state: Any, returns_so_far: Array, *others: Any
) -> Any:
    """Folds the statistics and runs `update_on_a_rollout`, inside another compiled function."""
    statistics = fold_statistics(policy, others[-1], returns_so_far, algorithm.gamma)
    return update_on_a_rollout.__wrapped__(algorithm, policy, state, statistics, *others)


class OnPolicyLearner(OnlineLearner[OnPolicySettings]):
    least_period = 2048

    @property
    def iteration_steps(self) -> int:  # type: ignore[override]
        return self.settings.iteration_steps

    def _lagrangian_kind(self) -> Any:
        return OnPolicyLagrangian

    @property
    def batch_size(self) -> int:
        if isinstance(settings := self.settings, MinibatchSettings):
            return decided(settings.minibatch_size)
        return settings.default_rollout

    def report(self) -> Metrics:
        metrics = super().report()
        # This is checked once per iteration, since a few short rollouts say little about a critic.
        # Nor can a critic keep up with a bonus that changes at every update.
        if "explained_variance" in metrics and not any(x.moves_the_target for x in self.additions):
            self.health.watch_critic(metrics["explained_variance"], metrics["value_loss"])
        return metrics

    def _learn(
        self,
        original: Trajectory,
        changed: Trajectory,
        scheduled: Scheduled,
        rng: np.random.Generator,
    ) -> None:
        algorithm, policy, state, so_far, *others = self._arguments(changed.valid, scheduled, rng)
        statistics = folded_statistics(policy, changed, so_far, algorithm.gamma)
        updated = update_on_a_rollout(algorithm, policy, state, statistics, *others, changed)
        self._adopt(scheduled, changed, updated)

    def _fused_update(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> FusedUpdate | None:
        update = Partial(fold_and_update, *self._arguments(valid, scheduled, rng))
        return FusedUpdate(update, partial(self._adopt, scheduled))

    def _arguments(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> tuple[Any, ...]:
        """Returns the arguments of `fold_and_update`, but for the trajectory."""
        return (
            self.algorithm(scheduled),
            self.policy,
            self.state,
            self._returns_so_far(valid.shape[1]),
            self._order(valid, rng),
            key_words(rng),
            self.updater(scheduled),
            np.bool_(self.has_rare_rewards),
            self.lagrangian,
        )

    def _order(self, valid: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
        """Returns the row numbers for a `RolloutBuffer`'s minibatches and sequences."""
        settings, (steps, slots) = self.settings, valid.shape
        sequences = in_sequences(steps, slots, settings.span.length) if settings.memory else None
        if not isinstance(settings, MinibatchSettings):
            return None, sequences
        sizes = valid.ravel(), decided(settings.minibatch_size), settings.epochs
        if sequences is not None and settings.minibatches_train_the_policy:
            return shuffled_sequences(sequences, *sizes, rng), sequences
        return shuffled_minibatches(*sizes, rng), sequences

    def _adopt(self, scheduled: Scheduled, trajectory: Trajectory, updated: Any) -> None:
        policy, state, returns_so_far, lagrangian, results = updated
        moves = int(trajectory.valid.sum())
        self.totals.steps += moves
        self.health.watch_rollout(moves, trajectory.valid.size)
        if (metrics := self.health.accepted(results)) is None:
            return
        self.policy, self.state, self.returns_so_far = policy, state, np.asarray(returns_so_far)
        if self.limits is not None:
            self.limits.lagrangian = lagrangian
        self.health.watch_values(bool(metrics.pop("diverged")))
        if "error_after" in metrics:
            self.health.watch_fit(metrics.pop("error_before"), metrics.pop("error_after"))
        self._watch_the_policy(metrics, trajectory.action.shape[-1])
        self.totals.gradient_steps += int(metrics.pop("gradient_steps"))
        self.totals.add(metrics)
        self.totals.latest = {name: x for name, x in scheduled.items() if name != CALL_LEFT}

    def _watch_the_policy(self, metrics: Metrics, width: int) -> None:
        entropies = metrics.pop("entropy_before"), metrics["entropy"]
        self.health.watch_policy(metrics["kl"], *entropies, width)
