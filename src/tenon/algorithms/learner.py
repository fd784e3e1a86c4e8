"""What the training loop asks of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from tenon.algorithms.health import Health
from tenon.experience.trajectory import Trajectory
from tenon.policy.policy import CompiledPolicy, Policy
from tenon.settings import Algorithm
from tenon.spaces.interface import Interface

S = TypeVar("S", bound=Algorithm)

Metrics = dict[str, float]


class Learner(ABC, Generic[S]):
    """The stateful shell around an algorithm's pure update."""

    policy: Policy

    period: int
    """How many steps in each slot to collect before each call of `learn`."""

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        self.settings = settings
        self.health = Health()

    @classmethod
    @abstractmethod
    def resolve(cls, settings: S, interface: Interface, slots: int) -> S:
        """Decides each setting that is "auto", and refuses one that can't apply."""

    def behaviour(self) -> CompiledPolicy:
        """The policy to collect with."""
        return CompiledPolicy(self.policy)

    @abstractmethod
    def learn(
        self, trajectory: Trajectory, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> Metrics | None:
        """Takes a period's experience in, and returns metrics if that ends an iteration.

        `scheduled` has the present value of each setting that may follow a schedule.
        """

    @abstractmethod
    def snapshot(self) -> dict[str, Any]:
        """All state but the policy, as arrays and plain data."""

    @abstractmethod
    def restore(self, snapshot: dict[str, Any]) -> None: ...
