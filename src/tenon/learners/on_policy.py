"""Learning from a rollout. An algorithm supplies the improvement, and this does all around it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.rollout_buffer import RolloutBuffer, Samples, mean
from tenon.data.sequences import in_sequences
from tenon.data.trajectory import Trajectory, View
from tenon.errors import TenonError
from tenon.learners.health import has_diverged
from tenon.learners.learner import FusedUpdate, OnlineLearner, PartialUpdate, as_inputs, as_numbers
from tenon.losses.returns import fold_statistics, generalized_advantages, rows
from tenon.networks.distributions import Distribution
from tenon.networks.heads import ProductHead, resolve_distribution
from tenon.networks.large_rows import completed, in_chunks
from tenon.networks.optimizer import all_finite, shuffled_minibatches, shuffled_sequences
from tenon.networks.policy import Actor, Policy
from tenon.settings.declaring import decided
from tenon.settings.on_policy import OnPolicySettings
from tenon.spaces.interface import Interface

S = TypeVar("S", bound=OnPolicySettings)

_DEFAULT_ROLLOUT = 2048
_SCREEN_ROLLOUT = 1024
_SCREEN_MINIBATCH = 128
_SEQUENCES_IN_A_MINIBATCH = 8


def _assess(
    trajectory: Trajectory,
    policy: Policy,
    predict: Callable[[View], tuple[Distribution, Array]],
    settings: OnPolicySettings,
) -> tuple[Samples, dict[str, Array]]:
    """Works out advantages and the critic's targets."""
    scale = policy.reward_scale(settings)
    flat = rows(trajectory)
    distribution, values = in_chunks(predict, flat.view)
    slots = trajectory.valid.shape[1]
    followed = jnp.pad((flat.valid & ~flat.start)[slots:], (0, slots))
    next_values = completed(
        jnp.roll(values, -slots), flat.valid & ~followed, lambda x: predict(x)[1], flat.next_view
    )
    advantages = generalized_advantages(
        trajectory._replace(reward=trajectory.reward / scale),
        values.reshape(trajectory.reward.shape),
        next_values.reshape(trajectory.reward.shape),
        settings.gamma,
        settings.gae_lambda,
    ).ravel()
    targets = values + advantages

    def variance(x: Array) -> Array:
        return mean((x - mean(x, flat.valid)) ** 2, flat.valid)

    error, total = variance(advantages), variance(targets)
    standardized = (advantages - mean(advantages, flat.valid)) / (jnp.sqrt(error) + 1e-8)
    follows = jnp.roll(followed & flat.valid, slots)
    samples = Samples(
        flat.view,
        flat.draw,
        flat.log_prob,
        distribution,
        standardized,
        targets,
        flat.valid,
        follows,
    )
    return samples, {
        "value": scale * mean(values, flat.valid),
        "value_loss": mean(advantages**2, flat.valid),
        "explained_variance": jnp.where(total > 0, 1 - error / total, 0),
        "diverged": has_diverged(mean(values, flat.valid), error, policy, settings),
    }


def _sequences(shape: tuple[int, ...], settings: OnPolicySettings) -> np.ndarray | None:
    return in_sequences(shape[0], shape[1], settings.sequence_length) if settings.memory else None


@partial(jax.jit, static_argnames=("algorithm", "settings"))
def update(
    trajectory: Trajectory,
    policy: Policy,
    state: Any,
    returns_so_far: Array,
    minibatches: Array,
    now: dict[str, Array],
    algorithm: type["OnPolicyLearner[Any]"],
    settings: OnPolicySettings,
) -> tuple[Policy, Any, Array, dict[str, Array]]:
    folded, returns_so_far = fold_statistics(policy, trajectory, returns_so_far, settings.gamma)
    # The update must see observations as the collection did, so their new statistics wait until it
    # is over. The first rollout is the exception, and the warm-up: an untrained policy acts alike
    # under any statistics. Rewards and context play no part in acting.
    keep = partial(jnp.where, policy.has_seen_anything)
    seen = jax.tree.map(keep, policy.observations, folded.observations)
    policy = replace(folded, observations=seen)

    def predict(view: View) -> tuple[Distribution, Array]:
        return algorithm.predict(policy.actor, state, policy.normalized(view))

    samples, metrics = _assess(trajectory, policy, predict, settings)
    rollout = RolloutBuffer(
        samples, policy, minibatches, _sequences(trajectory.valid.shape, settings)
    )
    actor, state, reported = algorithm.improve(rollout, state, now, settings)
    if "handover" in now:
        actor = jax.tree.map(lambda a, b: a + now["handover"] * (b - a), policy.actor, actor)

    samples, after = rollout.under(actor)
    metrics |= reported | {
        "kl": mean(samples.distribution.kl(after), samples.valid),
        "entropy": mean(after.entropy(), samples.valid),
        "entropy_before": mean(samples.distribution.entropy(), samples.valid),
    }
    policy = replace(folded, actor=actor)
    return policy, state, returns_so_far, metrics | {"finite": all_finite((policy, state, metrics))}


class OnPolicyLearner(OnlineLearner[S]):
    default_minibatch: int
    minibatches_train_the_policy: bool
    """If so, they are made of sequences for one with memory."""

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        head = ProductHead(interface.actions, settings.distribution, spread_by_state=False)
        self.policy = Policy.untrained(interface, head, settings, rng)

    @staticmethod
    @abstractmethod
    def predict(actor: Actor, state: Any, view: View) -> tuple[Distribution, Array]:
        """The policy's distribution and the critic's value, for a normalized view."""

    @staticmethod
    @abstractmethod
    def improve(
        rollout: RolloutBuffer, state: Any, now: Mapping[str, Array], settings: Any
    ) -> tuple[Actor, Any, dict[str, Array]]:
        """The new actor and state, and metrics of the algorithm's own."""

    @classmethod
    def resolve(cls, settings: S, interface: Interface, slots: int) -> S:
        steps, size = settings.rollout_steps, settings.minibatch_size
        usual_rollout, usual_size = _DEFAULT_ROLLOUT, cls.default_minibatch
        if interface.has_screen and (size == "auto" or size <= _SCREEN_ROLLOUT):
            usual_rollout, usual_size = _SCREEN_ROLLOUT, _SCREEN_MINIBATCH
        if steps == "auto":
            steps = math.ceil(usual_rollout / slots)
        length = min(settings.span.length, steps) if cls.minibatches_train_the_policy else 1
        if size == "auto":
            size = min(max(usual_size, _SEQUENCES_IN_A_MINIBATCH * length), steps * slots)
        settings.require_a_sequence_in("minibatch_size", size, length)
        if size > steps * slots:
            raise TenonError(
                f"minibatch_size={size} is more than a rollout holds: {steps} steps in each of "
                f"{slots} environments. Lower it, or raise rollout_steps."
            )
        family = resolve_distribution(settings.distribution, interface.actions, "gaussian")
        return replace(settings, rollout_steps=steps, minibatch_size=size, distribution=family)

    def learn(
        self, trajectory: Trajectory, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> None:
        bound, adopt = self.fused_update(trajectory.valid, scheduled, rng)
        adopt(trajectory, bound(trajectory))

    def fused_update(
        self, valid: np.ndarray, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> FusedUpdate:
        settings, returns_so_far = self.settings, self._returns_so_far(valid.shape[1])
        size = decided(settings.minibatch_size)
        sequences = _sequences(valid.shape, settings) if self.minibatches_train_the_policy else None
        shuffled = (
            shuffled_minibatches if sequences is None else partial(shuffled_sequences, sequences)
        )
        minibatches = shuffled(valid.ravel(), size, settings.epochs, rng)
        arrays = self.policy, self.state, returns_so_far, minibatches, as_inputs(scheduled)
        return FusedUpdate(
            PartialUpdate(update, arrays, (type(self), settings)), partial(self._adopt, scheduled)
        )

    def _adopt(self, scheduled: Mapping[str, float], trajectory: Trajectory, updated: Any) -> None:
        (policy, state, returns_so_far, results), moves = updated, int(trajectory.valid.sum())
        self.totals.steps += moves
        self.health.watch_rollout(moves, trajectory.valid.size)
        metrics = as_numbers(results)
        if not self.health.accepts(bool(metrics.pop("finite"))):
            return
        self.policy, self.state, self.returns_so_far = policy, state, np.asarray(returns_so_far)
        self.health.watch_values(bool(metrics.pop("diverged")))
        self.health.watch_critic(metrics["explained_variance"], metrics["value_loss"])
        width = trajectory.action.shape[-1]
        self.health.watch_policy(
            metrics["kl"], metrics.pop("entropy_before"), metrics["entropy"], width
        )
        self.totals.gradient_steps += int(metrics.pop("gradient_steps"))
        self.totals.sums.update(metrics)
        self.totals.updates += 1
        self.totals.latest = dict(scheduled)
