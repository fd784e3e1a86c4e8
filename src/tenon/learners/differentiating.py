"""The learner that takes a policy's gradient through the environment, for APG."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.errors import TenonError
from tenon.learners.additions import Scheduled
from tenon.learners.intake import Intake
from tenon.learners.on_policy import OnPolicyLearner, fold_and_update
from tenon.learners.online import FusedUpdate
from tenon.learners.statistics import flattened
from tenon.policy.policy import Actor, Policy
from tenon.replay.trajectory import Roll, ThroughUpdate, Trajectory, View
from tenon.runtime.precision import in_32_bits
from tenon.settings import Settings
from tenon.spaces.interface import Interface

_ENDS_IN_A_SLOT = 3


@in_32_bits
def _loss(algorithm: Any, policy: Policy, critic: Any, lagrangian: Any, steps: Trajectory) -> Array:
    """Returns the algorithm's loss on scaled rewards, less any costs at their multipliers."""
    reward = (steps.reward - policy.reward_offset(algorithm)) / policy.reward_scale(algorithm)
    if lagrangian is not None:
        reward -= jnp.tensordot(lagrangian.multipliers, lagrangian.costs(steps), 1)

    def value(view: View) -> Array:
        values = critic(view := policy.normalized(view))
        return values - lagrangian.values(view) @ lagrangian.multipliers if lagrangian else values

    values = _where_needed(value, flattened(steps.next_view), steps.truncated.at[-1].set(True))
    loss = algorithm.loss(steps._replace(reward=reward), values)
    return loss / (1 + lagrangian.multipliers.sum()) if lagrangian else loss


def _where_needed(value: Callable[[View], Array], view: View, is_needed: Array) -> Array:
    """Returns `[time, slot]` values, of which only those needed may be right. Few usually are."""
    most = min(_ENDS_IN_A_SLOT * is_needed.shape[1], is_needed.size)
    (rows,) = jnp.nonzero(is_needed.ravel(), size=most, fill_value=is_needed.size)

    def of_a_few(view: View) -> Array:
        own = value(jax.tree.map(lambda x: x.at[rows].get(mode="clip"), view))
        return jnp.zeros(is_needed.size).at[rows].set(own, mode="drop")

    values = jax.lax.cond(is_needed.sum() <= most, of_a_few, jax.checkpoint(value), view)
    return values.reshape(is_needed.shape)


def _through(
    intake: Intake, algorithm: Any, policy: Policy, state: Any, *others: Any
) -> tuple[Any, Any]:
    """Rolls out once, and updates with the gradient through that rollout.

    `others` are the remaining arguments of `fold_and_update`, with a `Roll` for its trajectory.
    """
    *rest, lagrangian, roll = others

    def loss(actor: Actor, roll: Roll) -> tuple[Array, Any]:
        played, rolled = roll(replace(policy, actor=actor))
        steps = intake(played)
        return _loss(algorithm, policy, state.critic, lagrangian, steps), (steps, rolled)

    gradient, (steps, rolled) = jax.grad(loss, has_aux=True)(policy.actor, roll)
    update = in_32_bits(fold_and_update)
    state = state._replace(gradient=gradient)
    return rolled, update(algorithm, policy, state, *rest, lagrangian, steps)


class DifferentiatingLearner(OnPolicyLearner):
    """An on-policy learner that also gives its algorithm the gradient through each rollout.

    The first rollout sets the observations' offsets on the host, so only the critics learn from it.
    """

    needs_gradients = True

    def __init__(self, settings: Settings, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        actions = interface.actions
        if actions.has_discrete or actions.has_alternatives or interface.has_whole_actions:
            raise TenonError(
                "APG needs actions that are all floats, since a choice has no gradient, and the "
                f"action space is {actions.declared}. Use PPO or SAC."
            )
        if interface.control.authority:
            raise TenonError(
                "APG can't go with baseline, since no gradient passes through a rule. Use PPO, SAC "
                "or TD3, or leave baseline out."
            )

    def fused_update(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> FusedUpdate | None:
        if not len(self.returns_so_far):
            return None
        update = Partial(_through, self.intake, *self._arguments(valid, scheduled, rng))
        return FusedUpdate(ThroughUpdate(update), partial(self._adopt_and_count, scheduled))

    def _adopt_and_count(self, scheduled: Scheduled, trajectory: Trajectory, results: Any) -> None:
        self._adopt(scheduled, trajectory, results)
        self._count_costs(trajectory)

    def _watch_the_policy(self, metrics: dict[str, float], width: int) -> None:
        """Drops the KL, which says nothing of a policy whose spread is meant to shrink to zero."""
        del metrics["entropy_before"], metrics["kl"]
