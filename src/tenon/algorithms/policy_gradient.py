"""A user's algorithm: PPO's collection, critic and minibatches, under a loss of its own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from tenon.errors import TenonError
from tenon.settings import PPO
from tenon.settings.code import OWN
from tenon.spaces import tree, varying
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation


class Minibatch(NamedTuple):
    """Steps of a rollout. Every array's first axis has a row for each."""

    observation: Any
    """Nested as the space is, and not normalized. Choices count from 0."""
    advantage: Array
    """Standardized over the rollout."""
    target: Array
    """For the critic, in the units of scaled rewards."""
    value: Array
    log_prob: Array
    """Of the action that was taken, under the policy as it is now."""
    ratio: Array
    """That probability over the one that the action was taken with."""
    entropy: Array
    kl: Array
    """From the policy before the update."""
    mode: Array
    """`[step, element]`: the deterministic action, with bounded elements scaled to [-1, 1]."""
    ppo_loss: Array
    """PPO's whole loss, as the settings make it."""


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(PPO, ABC):
    """A subclass is a frozen dataclass, whose fields are settings beside PPO's."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = OWN + cls.__name__

    def __post_init__(self) -> None:
        kind = type(self)
        if "__dataclass_fields__" not in vars(kind) and vars(kind).get("__annotations__"):
            raise TenonError(
                f"The fields of {kind.__name__} would be no settings. Put "
                "@dataclass(frozen=True, kw_only=True) above it."
            )
        super().__post_init__()

    @abstractmethod
    def loss(self, batch: Minibatch) -> Array:
        """One value for each step. The policy and the critic descend on their mean."""

    def metrics(self, batch: Minibatch) -> Mapping[str, Array]:
        """Values for each step, whose means are reported as `own/NAME` after each update."""
        return {}


class Nesting(eqx.Module):
    """The observation's, for a compiled update."""

    interface: Interface = eqx.field(static=True)

    def __call__(self, raw: Observation) -> Any:
        space = self.interface.observations
        pairs = zip(space.leaves, raw, strict=True)
        return tree.join(
            space.declared, (None if isinstance(leaf, varying.Varying) else x for leaf, x in pairs)
        )


def one_for_each_step(what: str, values: Any, batch: Minibatch) -> Array:
    if jnp.shape(values) != batch.ratio.shape:
        raise TenonError(
            f"{what} has the shape {jnp.shape(values)}. Return one value for each step, here "
            f"{batch.ratio.shape}: Tenon takes the mean, and leaves padding out of it."
        )
    return values
