"""The base class for user-defined off-policy algorithms."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from jax import Array

from tenon.algorithms.algorithm import OffPolicyAlgorithm
from tenon.settings.declaring import OwnAlgorithm
from tenon.settings.off_policy import ActorCriticSettings


@dataclass(frozen=True, kw_only=True)
class OffPolicy(OwnAlgorithm, ActorCriticSettings, OffPolicyAlgorithm):
    """The base class for your own off-policy actor-critic algorithm.

    Write the subclass as a frozen dataclass. Its fields become hyperparameters, in addition to
    those that SAC and TD3 share. Its methods may use `self.optimizer` and `self.follow`.
    """

    @abstractmethod
    def init(self, networks: Any) -> Any:
        """Returns the first state: a NamedTuple of arrays and networks, with a field `actor`."""

    @abstractmethod
    def update(self, state: Any, batch: Any, key: Array) -> tuple[Any, dict[str, Any]]:
        """Takes one gradient step, and returns the next state and a dictionary of metrics.

        The metrics must include each row's `value` and `td_error`.
        """
