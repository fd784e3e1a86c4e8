"""A user's off-policy algorithm."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from jax import Array

from tenon.algorithms.algorithm import OffPolicyAlgorithm
from tenon.settings.declaring import OwnAlgorithm
from tenon.settings.off_policy import ActorCriticSettings


@dataclass(frozen=True, kw_only=True)
class OffPolicy(OwnAlgorithm, ActorCriticSettings, OffPolicyAlgorithm):
    """The base of an off-policy actor-critic algorithm of your own.

    A subclass is a frozen dataclass, whose fields are hyperparameters beside those that SAC and TD3
    share. Its methods may use `self.optimizer` and `self.follow`.
    """

    @abstractmethod
    def init(self, networks: Any) -> Any:
        """Returns the first state: a NamedTuple of arrays and networks, with a field `actor`."""

    @abstractmethod
    def update(self, state: Any, batch: Any, key: Array) -> tuple[Any, dict[str, Any]]:
        """One gradient step. Returns the next state, and each row's `value` and `td_error`."""
