"""Gradient steps on stored transitions, from a replay buffer or from logged data."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Algorithm
from tenon.errors import TenonError
from tenon.learners.additions import BONUS, Updater
from tenon.learners.device_replay import looked_up
from tenon.learners.health import has_diverged
from tenon.learners.learner import Learner, key_of
from tenon.nn.optimizer import all_finite
from tenon.policy.policy import Actor, Policy, changed
from tenon.replay.batch import Batch
from tenon.replay.buffer import bytes_per_row
from tenon.replay.mixture import mixed
from tenon.replay.sources import Draw
from tenon.replay.transforms import n_step_returns, transformed, with_next_actions
from tenon.runtime.programs import program
from tenon.settings.declaring import OwnAlgorithm
from tenon.settings.groups import NetworkGroup, RewardGroup, group
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation

_BYTES_AT_ONCE = 2**25


def _needs_states_between(algorithm: Any) -> bool:
    return algorithm.needs_states_between or bool(group(RewardGroup, algorithm).addition)


def most_batches(algorithm: Any, interface: Interface) -> int:
    """Returns the most batches that can be sampled at once within a small memory budget."""
    views = 1 + (algorithm.n_step if _needs_states_between(algorithm) else 1)
    rows = views * algorithm.span.count_for(algorithm.batch_size) * sum(algorithm.span)
    return max(_BYTES_AT_ONCE // (rows * bytes_per_row(interface)), 1)


def batches_of(
    draws: Sequence[Draw], algorithm: Any, policy: Policy, rng: np.random.Generator
) -> Batch:
    """Returns batches of n-step transitions. `algorithm` must hold untraced numbers."""
    span, offset = algorithm.span, np.asarray(policy.reward_offset(algorithm))
    rewards = group(RewardGroup, algorithm)
    clones = rewards.cloning_weight is not None

    def batches(draw: Draw) -> Batch:
        steps = draw.source.steps(draw.rows, span, algorithm.n_step + clones)
        steps = transformed(with_next_actions(steps) if clones else steps, draw.transforms)
        if offset:
            steps = (step._replace(reward=step.reward - offset) for step in steps)
        summed = n_step_returns(steps, algorithm.gamma, _needs_states_between(algorithm))
        if clones or rewards.limits:
            summed = summed._replace(logged=np.full_like(summed.reward, draw.is_logged))
        if clones:
            summed = summed._replace(next_logged=summed.logged * summed.next_logged)
        return summed._replace(weight=np.tile(draw.weights, span.length))

    all_batches = mixed(list(map(batches, draws)), [draw.rows for draw in draws])
    size = 0 if algorithm.acts_on_values else policy.actor.head.noise_size
    noise = rng.random((*all_batches.reward.shape, 2, size), np.float32)
    return all_batches._replace(noise=noise[:, :, 0], next_noise=noise[:, :, 1])


def with_transforms(learner: Learner[Any], draw: Draw, rng: np.random.Generator) -> Draw:
    """Returns the draw with the transforms that the learner's additions have for it."""
    transforms = [addition.transform(draw, rng) for addition in learner.additions]
    return draw._replace(transforms=tuple(filter(None, transforms)))


def summarized(algorithm: Algorithm, metrics: Any, rows: int) -> tuple[Array, Any]:
    """Returns each row's absolute TD error, for its priority, and the update's mean metrics."""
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


class Updated(NamedTuple):
    actor: Actor
    state: Any
    lagrangian: Any
    errors: Array
    """The absolute TD errors, with the shape `[batch, row]`."""
    sums: dict[str, Array]
    """Each metric, summed over the updates."""


@program
def replay_updates(
    policy: Policy,
    state: Any,
    algorithm: Algorithm,
    batches: Batch,
    count: Array,
    words: Array,
    updater: Updater,
    lagrangian: Any = None,
    observations: Observation = (),
) -> Updated:
    """Runs an update on each of the first `count` batches.

    If `observations` is given, the batches' views hold row numbers into it.
    """
    scale, state = policy.reward_scale(algorithm), state._replace(actor=policy.actor)

    @jax.jit  # Traces once for both `eval_shape` and the loop.
    def update(state: Any, lagrangian: Any, index: Array) -> Any:
        batch = jax.tree.map(lambda array: array[index], batches)
        if observations:
            batch = batch.with_views(partial(looked_up, observations))
        batch = batch.with_views(policy.normalized)
        reward = batch.reward / scale + batch.extras.get(BONUS, 0)
        batch, priced = batch._replace(reward=reward), algorithm
        if lagrangian is not None:
            lagrangian, priced, state = lagrangian.applied(algorithm, state, batch)
        state, metrics = updater(priced, state, batch, key_of(words, index))
        return (state, lagrangian), *summarized(algorithm, metrics, len(batch.reward))

    def body(index: Array, carry: Any) -> Any:
        trained, error, metrics = update(*carry[0], index)
        return trained, carry[1].at[index].set(error), jax.tree.map(jnp.add, carry[2], metrics)

    sums = dict.fromkeys(update.eval_shape(state, lagrangian, count)[2], jnp.zeros(()))
    start = (state, lagrangian), jnp.zeros_like(batches.reward), sums
    (state, lagrangian), errors, sums = jax.lax.fori_loop(jnp.zeros_like(count), count, body, start)
    diverged = has_diverged(sums["value"] / count, sums["value_loss"] / count, policy, algorithm)
    sums |= {
        "value": count * policy.raw_value(sums["value"] / count, algorithm),
        "diverged": diverged,
    }
    sums["finite"] = all_finite((state, lagrangian, sums))
    return Updated(state.actor, state._replace(actor=None), lagrangian, errors, sums)


def keep(learner: Learner[Any], count: int, updated: Updated) -> bool:
    """Stores the result of `replay_updates` if it is finite, and returns whether it was."""
    if (sums := learner.health.accepted(updated.sums)) is None:
        return False
    learner.policy, learner.state = changed(learner.policy, actor=updated.actor), updated.state
    if learner.limits is not None:
        learner.limits.lagrangian = updated.lagrangian
    learner.health.watch_values(bool(sums.pop("diverged")))
    learner.totals.add(sums, count)
    learner.totals.gradient_steps += count
    return True


def watch_step_size(learner: Learner[Any], rate: float) -> None:
    network = group(NetworkGroup, learner.settings)
    if learner.totals.updates and (network.weight_norm or network.value_atoms):
        widths = *learner.settings.hidden, *(network.critic_hidden or ())
        learner.health.watch_step_size(rate, max(widths, default=1))
