"""Proximal policy optimization (Schulman et al., 2017)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from tenon.algorithms.policy_gradient import Minibatch, Nesting, PolicyGradient, one_for_each_step
from tenon.algorithms.rollout_buffer import RolloutBuffer, Samples, mean
from tenon.data.trajectory import View
from tenon.learners.on_policy import OnPolicyLearner
from tenon.networks.distributions import Distribution
from tenon.networks.encoders import Encoder
from tenon.networks.layers import MLP, on_device
from tenon.networks.optimizer import descend, new_optimizer, number_of
from tenon.networks.policy import Actor
from tenon.networks.trunk import Purpose, Trunk, encoder_for
from tenon.settings import PPO
from tenon.spaces.interface import Interface


class SharingCritic(NamedTuple):
    """It takes the actor's features, so that the two share what encoders and memory learn."""

    context: Encoder
    """Of what the actor doesn't see."""
    torso: MLP

    def __call__(self, features: Array, view: View) -> Array:
        return self.torso(self.context(view.context + view.observation, features))[:, 0]


class SeparateCritic(NamedTuple):
    encoder: Trunk
    torso: MLP

    def __call__(self, features: Array, view: View) -> Array:
        return self.torso(self.encoder(view))[:, 0]


Critic = SharingCritic | SeparateCritic


class ActorCritic(NamedTuple):
    actor: Actor
    critic: Critic

    def __call__(self, view: View) -> tuple[Distribution, Array]:
        features = self.actor.encoder(view)
        return self.actor.from_features(features, view.mask), self.critic(features, view)


class State(NamedTuple):
    critic: Critic
    optimizer: Any
    penalty_factor: Array
    """How far the KL penalty's coefficient has adapted from the one in the settings."""
    nesting: Nesting | None
    """For a user's own loss."""


def clipped_objective(ratio: Array, advantage: Array, clip: Array) -> Array:
    """Equation 7 of the paper."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def adapted(penalty_factor: Array, kl: Array, target: float) -> Array:
    """Section 4 of the paper. The limits let it come back after a long time on one side."""
    change = jnp.where(kl > 1.5 * target, 2.0, jnp.where(kl < target / 1.5, 0.5, 1.0))
    return jnp.clip(penalty_factor * change, 2.0**-10, 2.0**16)


def _terms(
    networks: ActorCritic, batch: Samples, now: Mapping[str, Array], settings: PPO, state: State
) -> Minibatch:
    """Compiling drops those that go unused."""
    distribution, values = networks(batch.view)
    ratio = batch.ratio(distribution)
    kl, entropy = batch.distribution.kl(distribution), distribution.entropy()
    if settings.clip is None:
        objective = ratio * batch.advantage
    else:
        objective = clipped_objective(ratio, batch.advantage, now["clip"])
    if settings.kl_penalty is not None:
        objective -= now["kl_penalty"] * kl
    if settings.entropy_bonus:
        objective += now["entropy_bonus"] * entropy
    loss = settings.value_weight * (values - batch.target) ** 2 - objective
    return Minibatch(
        observation=state.nesting and state.nesting(batch.raw),
        advantage=batch.advantage,
        target=batch.target,
        value=values,
        log_prob=distribution.log_prob(batch.draw),
        ratio=ratio,
        entropy=entropy,
        kl=kl,
        mode=distribution.action(distribution.mode()),
        ppo_loss=loss,
    )


def _loss(
    networks: ActorCritic, batch: Samples, now: Mapping[str, Array], settings: PPO, state: State
) -> tuple[Array, Array]:
    """The loss, and the KL from the policy before the update."""
    terms = _terms(networks, batch, now, settings, state)
    loss = terms.ppo_loss
    if isinstance(settings, PolicyGradient):
        loss = one_for_each_step(f"{type(settings).__name__}.loss", settings.loss(terms), terms)
    return mean(loss, batch.valid), mean(terms.kl, batch.valid)


class PPOLearner(OnPolicyLearner[PPO]):
    default_minibatch = 64
    minibatches_train_the_policy = True

    def __init__(self, settings: PPO, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)

        def torso(features: int) -> MLP:
            return MLP(features, settings.hidden, 1, settings.activation, rng, output_gain=1.0)

        critic: Critic
        if settings.shared_features:
            context, sees = interface.context_leaves, interface.actor_inputs.sees
            unseen = [True] * len(context) + [not each for each in sees]
            rest = encoder_for(context + interface.leaves, settings, rng, unseen)
            critic = SharingCritic(rest, torso(self.policy.actor.encoder.size + rest.size))
        else:
            trunk = Trunk(Purpose.STATE_VALUE, interface, settings, rng)
            critic = SeparateCritic(trunk, torso(trunk.size))
        optimizer = new_optimizer(ActorCritic(self.policy.actor, critic))
        nesting = Nesting(interface) if isinstance(settings, PolicyGradient) else None
        self.state = State(critic, optimizer, on_device(np.ones(())), nesting)

    def reconsider(self, earlier: PPO) -> None:
        if self.settings.kl_penalty != earlier.kl_penalty:
            self.state = self.state._replace(penalty_factor=on_device(np.ones(())))

    @staticmethod
    def predict(actor: Actor, state: State, view: View) -> tuple[Distribution, Array]:
        return ActorCritic(actor, state.critic)(view)

    @staticmethod
    def improve(
        rollout: RolloutBuffer, state: State, now: Mapping[str, Array], settings: PPO
    ) -> tuple[Actor, State, dict[str, Array]]:
        metrics = {}
        if settings.kl_penalty is not None:
            metrics["kl_penalty"] = settings.kl_penalty * state.penalty_factor
        now = {**now, **metrics}

        # As one vector, the weights take one kernel to update instead of one for each array.
        first_weights, unravel = ravel_pytree(ActorCritic(rollout.policy.actor, state.critic))

        def step(carry: Any) -> Any:
            taken, stop, weights, optimizer = carry
            gradient, kl = jax.grad(_loss, has_aux=True)(
                unravel(weights), rollout.minibatch(taken), now, settings, state
            )
            if settings.max_kl is not None:
                stop = kl > settings.max_kl
            rate = jnp.where(stop, 0, now["learning_rate"])
            weights, optimizer = descend(
                weights, ravel_pytree(gradient)[0], optimizer, rate, settings.max_grad_norm
            )
            return taken + ~stop, stop, weights, optimizer

        most = number_of(rollout.minibatches)
        taken, _, weights, optimizer = jax.lax.while_loop(
            lambda carry: (carry[0] < most) & ~carry[1],
            step,
            (jnp.array(0), jnp.array(False), first_weights, state.optimizer),
        )
        actor, critic = networks = unravel(weights)
        if isinstance(settings, PolicyGradient):
            terms = _terms(networks, batch := rollout.minibatch(0), now, settings, state)
            for name, values in settings.metrics(terms).items():
                values = one_for_each_step(f"The metric {name}", values, terms)
                metrics[f"own/{name}"] = mean(values, batch.valid)

        samples, after = rollout.under(actor)
        clipped = jnp.abs(samples.ratio(after) - 1) > now.get("clip", jnp.inf)
        kl = mean(samples.distribution.kl(after), samples.valid)
        factor = adapted(state.penalty_factor, kl, settings.kl_target)
        state = State(critic, optimizer, factor, state.nesting)
        metrics |= {"clip_fraction": mean(clipped, samples.valid), "gradient_steps": taken}
        return actor, state, metrics
