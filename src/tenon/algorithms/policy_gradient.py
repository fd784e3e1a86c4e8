"""The base class for user-defined on-policy algorithms, which replace PPO's loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from tenon.algorithms.algorithm import Metrics
from tenon.algorithms.ppo import PPO, State
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.distributions.basic import Distribution
from tenon.errors import TenonError
from tenon.losses.policy_gradient import probability_ratio, weighted_mean
from tenon.policy.builder import Networks
from tenon.policy.critic import ActorCritic
from tenon.replay.batch import Batch
from tenon.settings import on_policy
from tenon.settings.declaring import OwnAlgorithm
from tenon.spaces import tree
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation
from tenon.spaces.varying import Varying


class Minibatch(NamedTuple):
    """The steps that a custom loss receives. Every array's first axis has one row per step."""

    observation: Any
    """The observations, nested like their space and not normalized. Choices count from 0."""
    advantage: Array
    """The advantages, standardized over the rollout."""
    target: Array
    """The critic's regression targets, in the units of scaled rewards."""
    value: Array
    log_prob: Array
    """The log-probability of the action taken, under the current policy."""
    ratio: Array
    """The action's current probability divided by its probability before the update."""
    entropy: Array
    kl: Array
    """The KL divergence between the policy before the update and the current policy."""
    mode: Array
    """`[step, element]`: the deterministic action, with bounded elements scaled to [-1, 1]."""
    ppo_loss: Array
    """PPO's complete loss under the current settings."""


class OwnLoss(PPO):
    own: "PolicyGradient"
    """The user's algorithm. Its numbers aren't traced, so the loss may branch on them."""

    @classmethod
    def of(cls, settings: Any) -> Self:
        return cls.made_of(vars(super().of(settings)) | {"own": settings})

    def init(self, networks: Networks) -> State:
        return super().init(networks)._replace(nesting=_Nesting(networks.interface))

    def update(self, state: State, batch: RolloutBuffer, key: Array) -> tuple[State, Metrics]:
        if self.overlap:
            rows = batch.rows._replace(importance=batch.importance)
            batch = batch._replace(rows=rows, importance=1.0)
        updated, metrics = super().update(state, batch, key)
        first = batch.with_standardized_advantages().minibatch(0)
        terms = self._terms(*ActorCritic(updated.actor, updated.critic)(first.view), first, state)
        for name, values in self.own.metrics(terms).items():
            values = _one_for_each_step(f"The metric {name}", values, terms)
            metrics[f"own/{name}"] = weighted_mean(values, first.weight)
        return updated, metrics

    def over_minibatch(self, rollout: RolloutBuffer, index: Array, of: Callable[..., Any]) -> Any:
        """Applies `of` to the whole minibatch at once, since a custom loss may compare steps."""
        return of(rollout.minibatch(index))

    def losses(self, policy: Distribution, value: Array, batch: Batch, state: State) -> Array:
        terms = self._terms(policy, value, batch, state)
        losses = _one_for_each_step(f"{type(self.own).__name__}.loss", self.own.loss(terms), terms)
        return losses * batch.importance if self.overlap else losses

    def _terms(self, policy: Distribution, value: Array, batch: Batch, state: State) -> Minibatch:
        """Builds the input of the custom loss. The compiler drops the terms that go unused."""
        log_prob = policy.log_prob(batch.draw)
        return Minibatch(
            observation=state.nesting(batch.raw_observation),
            advantage=batch.advantage,
            target=batch.target,
            value=value,
            log_prob=log_prob,
            ratio=probability_ratio(log_prob, batch.log_prob),
            entropy=policy.entropy(),
            kl=batch.old_policy.kl(policy),
            mode=policy.action(policy.mode()),
            ppo_loss=super().losses(policy, value, batch, state),
        )


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(OwnAlgorithm, on_policy.PPO, ABC):
    """The base class for your own on-policy algorithm, which is PPO with a different loss.

    Write the subclass as a frozen dataclass. Its fields become settings, in addition to PPO's.
    """

    _algorithm: ClassVar[type[OwnLoss]] = OwnLoss

    @abstractmethod
    def loss(self, batch: Minibatch) -> Array:
        """Returns one loss per step. The policy and the critic are trained on the mean."""

    def metrics(self, batch: Minibatch) -> Mapping[str, Array]:
        """Returns per-step values by name. Their means are reported as `own/NAME` after updates."""
        return {}


class _Nesting(eqx.Module):
    """Restores an observation's nested structure inside a compiled update."""

    interface: Interface = eqx.field(static=True)

    def __call__(self, raw: Observation) -> Any:
        space = self.interface.observations
        pairs = zip(space.leaves, raw, strict=False)
        return tree.join(space.declared, (None if isinstance(a, Varying) else x for a, x in pairs))


def _one_for_each_step(what: str, values: Any, batch: Minibatch) -> Array:
    if jnp.shape(values) != batch.ratio.shape:
        raise TenonError(
            f"{what} has the shape {jnp.shape(values)}. Return one value for each step, here "
            f"{batch.ratio.shape}: Tenon takes the mean, and leaves padding out of it."
        )
    return values
