"""Proximal policy optimization (Schulman et al., 2017)."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from tenon.algorithms import on_policy
from tenon.algorithms.learner import Learner, Metrics
from tenon.algorithms.on_policy import Samples, mean
from tenon.algorithms.optimization import (
    all_finite,
    descend,
    flat,
    new_optimizer,
    shuffled_minibatches,
)
from tenon.errors import TenonError
from tenon.experience.trajectory import Trajectory, View
from tenon.policy.arrays import from_arrays, to_arrays
from tenon.policy.distributions import Distribution
from tenon.policy.heads import ProductHead, resolve_distribution
from tenon.policy.layers import MLP, on_device
from tenon.policy.policy import Actor, Policy
from tenon.settings import PPO
from tenon.settings.algorithm import decided
from tenon.spaces.interface import Interface

_MINIBATCH_SIZE = 64


class ActorCritic(NamedTuple):
    actor: Actor
    critic: MLP
    """On the actor's features, so that the two share what encoders learn."""

    def predict(self, view: View) -> tuple[Distribution, Array]:
        features = self.actor.encoder(view.observation)
        return self.actor.from_features(features, view.mask), self.critic(features)[:, 0]


class State(NamedTuple):
    critic: MLP
    optimizer: Any
    penalty_factor: Array
    """How far the KL penalty's coefficient has adapted from the one in the settings."""


def clipped_objective(ratio: Array, advantage: Array, clip: Array) -> Array:
    """Equation 7 of the paper."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def adapted(penalty_factor: Array, kl: Array, target: float) -> Array:
    """Section 4 of the paper. The limits let it come back after a long time on one side."""
    change = jnp.where(kl > 1.5 * target, 2.0, jnp.where(kl < target / 1.5, 0.5, 1.0))
    return jnp.clip(penalty_factor * change, 2.0**-10, 2.0**16)


def _ratio(distribution: Distribution, samples: Samples) -> Array:
    # Past e**20 a ratio says only that the update has failed, and would overflow its gradient.
    return jnp.exp(jnp.minimum(distribution.log_prob(samples.draw) - samples.log_prob, 20))


def _loss(
    networks: ActorCritic, batch: Samples, now: Mapping[str, Array], settings: PPO
) -> tuple[Array, Array]:
    """The loss, and the KL from the policy before the update."""
    distribution, values = networks.predict(batch.view)
    ratio = _ratio(distribution, batch)
    kl = batch.distribution.kl(distribution)
    if settings.clip is None:
        objective = ratio * batch.advantage
    else:
        objective = clipped_objective(ratio, batch.advantage, now["clip"])
    if settings.kl_penalty is not None:
        objective -= now["kl_penalty"] * kl
    if settings.entropy_bonus:
        objective += now["entropy_bonus"] * distribution.entropy()
    loss = settings.value_weight * (values - batch.target) ** 2 - objective
    return mean(loss, batch.valid), mean(kl, batch.valid)


@partial(jax.jit, static_argnames="settings")
def update(
    policy: Policy,
    state: State,
    returns_so_far: Array,
    trajectory: Trajectory,
    minibatches: Array,
    now: dict[str, Array],
    settings: PPO,
) -> tuple[Policy, State, Array, dict[str, Array]]:
    policy, kept, returns_so_far = on_policy.fold_statistics(
        policy, trajectory, returns_so_far, settings.gamma
    )
    before = ActorCritic(policy.actor, state.critic)
    samples, metrics = on_policy.assess(
        trajectory, policy, lambda view: before.predict(policy.normalized(view)), settings
    )
    if settings.kl_penalty is not None:
        now = now | {"kl_penalty": settings.kl_penalty * state.penalty_factor}

    def step(carry: tuple[Array, Array, Array, Any]) -> tuple[Array, Array, Array, Any]:
        taken, stop, weights, optimizer = carry
        chosen = minibatches[taken]
        batch = jax.tree.map(lambda array: array[chosen], samples)
        batch = batch._replace(
            view=policy.normalized(batch.view), valid=batch.valid & (chosen >= 0)
        )
        gradient, kl = jax.grad(_loss, has_aux=True)(unravel(weights), batch, now, settings)
        if settings.max_kl is not None:
            stop = kl > settings.max_kl
        rate = jnp.where(stop, 0, now["learning_rate"])
        weights, optimizer = descend(
            weights, flat(gradient), optimizer, rate, settings.max_grad_norm
        )
        return taken + ~stop, stop, weights, optimizer

    weights, unravel = ravel_pytree(before)
    taken, _, weights, optimizer = jax.lax.while_loop(
        lambda carry: (carry[0] < len(minibatches)) & ~carry[1],
        step,
        (jnp.array(0), jnp.array(False), weights, state.optimizer),
    )

    after = unravel(weights)
    improved = on_policy.in_chunks(lambda view: after.actor(policy.normalized(view)), samples.view)
    kl = mean(samples.distribution.kl(improved), samples.valid)
    clipped = jnp.abs(_ratio(improved, samples) - 1) > now.get("clip", jnp.inf)
    metrics |= now | {
        "kl": kl,
        "entropy": mean(improved.entropy(), samples.valid),
        "entropy_before": mean(samples.distribution.entropy(), samples.valid),
        "clip_fraction": mean(clipped, samples.valid),
        "gradient_steps": taken,
    }
    policy = eqx.tree_at(lambda policy: policy.actor, kept, after.actor)
    state = State(after.critic, optimizer, adapted(state.penalty_factor, kl, settings.kl_target))
    metrics["finite"] = all_finite((weights, optimizer, kept.observations, kept.rewards, metrics))
    return policy, state, returns_so_far, metrics


class PPOLearner(Learner[PPO]):
    def __init__(self, settings: PPO, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        self.period = decided(settings.rollout_steps)
        head = ProductHead(interface.actions, settings.distribution)
        self.policy = Policy.untrained(interface, head, settings, rng)
        features = self.policy.actor.encoder.size
        critic = MLP(
            features,
            settings.hidden,
            1,
            settings.activation,
            rng,
            output_gain=1.0,
        )
        optimizer = new_optimizer(ActorCritic(self.policy.actor, critic))
        self._state = State(critic, optimizer, on_device(np.ones(())))
        self._returns_so_far = np.zeros(0, np.float32)

    @classmethod
    def resolve(cls, settings: PPO, interface: Interface, slots: int) -> PPO:
        steps, size = settings.rollout_steps, settings.minibatch_size
        if steps == "auto":
            steps = -(-on_policy.ROLLOUT_SIZE // slots)
        if size == "auto":
            size = min(_MINIBATCH_SIZE, steps * slots)
        if size > steps * slots:
            raise TenonError(
                f"minibatch_size={size} is more than a rollout holds: {steps} steps in each of "
                f"{slots} environments. Lower it, or raise rollout_steps."
            )
        distribution = resolve_distribution(settings.distribution, interface.actions, "gaussian")
        return replace(
            settings, rollout_steps=steps, minibatch_size=size, distribution=distribution
        )

    def learn(
        self, trajectory: Trajectory, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> Metrics:
        settings, slots = self.settings, trajectory.reward.shape[1]
        if len(self._returns_so_far) != slots:
            self._returns_so_far = np.zeros(slots, np.float32)
        minibatches = shuffled_minibatches(
            trajectory.reward.size, decided(settings.minibatch_size), settings.epochs, rng
        )
        now = {name: np.float32(value) for name, value in scheduled.items()}
        policy, state, returns_so_far, results = update(
            self.policy, self._state, self._returns_so_far, trajectory, minibatches, now, settings
        )
        metrics = {name: np.asarray(value).item() for name, value in results.items()}
        if not self.health.accepts(metrics.pop("finite")):
            return {"gradient_steps": 0}
        self.policy, self._state, self._returns_so_far = policy, state, np.asarray(returns_so_far)
        width = trajectory.action.shape[-1]
        on_policy.watch_policy(self.health, metrics, metrics.pop("entropy_before"), width)
        return metrics

    def snapshot(self) -> dict[str, Any]:
        return {"state": to_arrays(self._state), "returns_so_far": self._returns_so_far}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._state = from_arrays(self._state, snapshot["state"])
        self._returns_so_far = snapshot["returns_so_far"]
