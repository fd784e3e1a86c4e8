"""Trust region policy optimization (Schulman et al., 2015)."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from tenon.algorithms.rollout_buffer import RolloutBuffer, Samples, mean
from tenon.data.trajectory import View
from tenon.learners.on_policy import OnPolicyLearner
from tenon.networks.critic import Critic
from tenon.networks.distributions import Distribution
from tenon.networks.layers import MLP
from tenon.networks.optimizer import descend, new_optimizer, number_of
from tenon.networks.policy import Actor
from tenon.networks.trunk import Purpose, Trunk
from tenon.settings import TRPO
from tenon.spaces.interface import Interface

_BACKTRACK = 0.8
_MOST_BACKTRACKS = 30


class State(NamedTuple):
    critic: Critic
    """With its own encoder. Training a shared one would move the policy past the KL limit."""
    optimizer: Any


def _values(critic: Critic, view: View) -> Array:
    return critic(view)[0, :, 0]


def conjugate_gradient(multiply: Callable[[Array], Array], b: Array, iterations: int) -> Array:
    """Solves Ax = b for a positive definite A, which is known only by its products."""

    def iterate(carry: Any) -> Any:
        count, x, residual, direction = carry
        product, size = multiply(direction), residual @ residual
        length = size / (direction @ product)
        residual -= length * product
        return (
            count + 1,
            x + length * direction,
            residual,
            residual + (residual @ residual) / size * direction,
        )

    def unsolved(carry: Any) -> Array:
        return (carry[0] < iterations) & (carry[2] @ carry[2] > 1e-10 * (b @ b))

    return jax.lax.while_loop(unsolved, iterate, (0, jnp.zeros_like(b), b, b))[1]


def fisher_product(actor: Actor, view: View, valid: Array) -> Callable[[Array], Array]:
    """v -> Fv, where F is the Hessian of the mean KL from `actor`, over its flattened weights.

    The KL's gradient vanishes there, so F = JᵀHJ, with J the Jacobian of what the head is given and
    H the KL's Hessian in that. The network is then differentiated once instead of twice.
    """
    weights, unravel = ravel_pytree(actor)

    def to_head(weights: Array) -> Any:
        moved = unravel(weights)
        return moved.head, moved.torso(moved.encoder(view))

    def kl(moved: Any) -> Array:
        return mean(here[0](here[1], view.mask).kl(moved[0](moved[1], view.mask)), valid)

    here, forward = jax.linearize(to_head, weights)
    backward = jax.linear_transpose(forward, weights)
    _, curvature = jax.linearize(jax.grad(kl), here)
    return lambda vector: backward(curvature(forward(vector)))[0]


def _natural_step(
    actor: Actor, samples: Samples, now: Mapping[str, Array], settings: TRPO
) -> tuple[Actor, Array]:
    """The improved actor, and the share of the full step that it took; 0 if none would do."""
    weights, unravel = ravel_pytree(actor)

    def objective(weights: Array) -> tuple[Array, Array]:
        distribution = unravel(weights)(samples.view)
        gain = samples.ratio(distribution) * samples.advantage
        if settings.entropy_bonus:
            gain += now["entropy_bonus"] * distribution.entropy()
        return mean(gain, samples.valid), mean(samples.distribution.kl(distribution), samples.valid)

    (before, _), gradient = jax.value_and_grad(objective, has_aux=True)(weights)
    fisher = fisher_product(actor, samples.view, samples.valid)
    direction = conjugate_gradient(
        lambda vector: fisher(vector) + settings.cg_damping * vector,
        gradient,
        settings.cg_iterations,
    )
    # The step at which the KL's quadratic model, ½ xᵀAx = ½ xᵀg, meets the limit.
    curvature = direction @ gradient
    full_step = jnp.where(curvature > 0, jnp.sqrt(2 * now["max_kl"] / curvature), 0) * direction

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, _ = carry
        share = _BACKTRACK**tries
        after, kl = objective(weights + share * full_step)
        return tries + 1, jnp.where((kl <= now["max_kl"]) & (after > before), share, 0)

    _, share = jax.lax.while_loop(
        lambda carry: (carry[0] < _MOST_BACKTRACKS) & (carry[1] == 0),
        attempt,
        (jnp.zeros(()), jnp.zeros(())),
    )
    return unravel(weights + share * full_step), share


class TRPOLearner(OnPolicyLearner[TRPO]):
    default_minibatch = 128
    minibatches_train_the_policy = False

    def __init__(self, settings: TRPO, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        encoder = Trunk(Purpose.STATE_VALUE, interface, settings, rng)
        torso = MLP(encoder.size, settings.hidden, 1, settings.activation, rng, output_gain=1.0)
        critic = Critic(encoder, [torso])
        self.state = State(critic, new_optimizer(critic))

    @staticmethod
    def predict(actor: Actor, state: State, view: View) -> tuple[Distribution, Array]:
        return actor(view), _values(state.critic, view)

    @staticmethod
    def improve(
        rollout: RolloutBuffer, state: State, now: Mapping[str, Array], settings: TRPO
    ) -> tuple[Actor, State, dict[str, Array]]:
        actor, share = _natural_step(rollout.policy.actor, rollout.whole(), now, settings)

        def fit(index: Array, state: State) -> State:
            batch = rollout.minibatch(index)

            def loss(critic: Critic) -> Array:
                return mean((_values(critic, batch.view) - batch.target) ** 2, batch.valid)

            gradient = jax.grad(loss)(state.critic)
            rate, max_norm = now["learning_rate"], settings.max_grad_norm
            return State(*descend(state.critic, gradient, state.optimizer, rate, max_norm))

        count = number_of(rollout.minibatches)
        state = jax.lax.fori_loop(0, count, fit, state)
        return actor, state, {"step_share": share, "gradient_steps": count}
