"""What the training loop asks of an algorithm."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import numpy as np

from tenon.data.replay import ReplayBuffer
from tenon.data.trajectory import Trajectory, Update
from tenon.learners.health import Health
from tenon.networks.arrays import from_arrays, to_arrays
from tenon.networks.policy import Policy
from tenon.settings import Settings
from tenon.spaces.interface import Interface

S = TypeVar("S", bound=Settings)

Metrics = dict[str, float]


def as_numbers(results: Mapping[str, Any]) -> Metrics:
    return {name: np.asarray(value).item() for name, value in results.items()}


def as_inputs(scheduled: Mapping[str, float]) -> dict[str, np.float32]:
    return {name: np.float32(value) for name, value in scheduled.items()}


class PartialUpdate(eqx.Module):
    """An update: `function(trajectory, *arrays, *constants)`, with only the trajectory to come."""

    function: Callable[..., Any] = eqx.field(static=True)
    arrays: tuple[Any, ...]
    constants: tuple[Any, ...] = eqx.field(static=True)

    def __call__(self, trajectory: Trajectory) -> Any:
        return self.function(trajectory, *self.arrays, *self.constants)


class FusedUpdate(NamedTuple):
    """`learn` in two halves, so that the first can be compiled together with the collection."""

    update: Update
    adopt: Callable[[Trajectory, Any], None]
    """Takes the trajectory, once it has been checked, and the update's results."""


@dataclass
class MetricTotals:
    """What a learner has done in this iteration."""

    steps: int = 0
    gradient_steps: int = 0
    updates: int = 0
    sums: Counter[str] = field(default_factory=Counter)
    """Each metric, summed over the updates."""
    latest: Metrics = field(default_factory=dict)
    """The metrics that are reported as they last stood."""


class Learner(ABC, Generic[S]):
    """The stateful shell around an algorithm's pure update.

    Where a method takes `scheduled`, it has the present value of each setting that may follow a
    schedule, and after `start_from` also `handover`: how much of an update the policy is to take.
    """

    policy: Policy

    state: Any
    """The tree of arrays that an update carries besides the policy: critics and optimizers."""

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        self.settings = settings
        self.totals = MetricTotals()
        self.health = Health()

    @classmethod
    @abstractmethod
    def resolve(cls, settings: S, interface: Interface, slots: int) -> S:
        """Decides each setting that is "auto", and refuses one that can't apply."""

    def prepare(self, time_limit: int | None) -> None:
        """Reads what it needs besides the environment, before it first learns."""

    def reread(self) -> None:
        """Has the next `prepare` read again what a restored learner already holds."""

    def report(self) -> Metrics:
        """Ends an iteration."""
        totals, self.totals = self.totals, MetricTotals()
        means = {name: total / totals.updates for name, total in totals.sums.items()}
        return means | totals.latest | {"gradient_steps": totals.gradient_steps}

    def adopt(self, policy: Policy) -> None:
        """Takes a trained policy in place of its own."""
        self.policy = policy

    def begin_with(self, policy: Policy) -> None:
        """Adopts a policy that was carried over from another agent."""
        self.adopt(policy)

    def reconsider(self, earlier: S) -> None:
        """Drops what restored state had adapted from a setting that has since been changed."""

    def snapshot(self) -> dict[str, Any]:
        """All state but the policy, as arrays and plain data."""
        return {"state": to_arrays(self.state), "health": asdict(self.health)}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.state = from_arrays(self.state, snapshot["state"])
        self.health = Health(**snapshot["health"])


class OnlineLearner(Learner[S]):
    """One that learns from its own play."""

    iteration_steps = 1
    """How many steps it learns from before it has something to report."""

    replay: ReplayBuffer | None = None

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        self.returns_so_far = np.zeros(0, np.float32)
        """The discounted return of each slot's open episode, for the rewards' statistics."""

    @abstractmethod
    def learn(
        self, trajectory: Trajectory, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> None:
        """Takes a rollout's experience in, and adds to the tally."""

    def fused_update(
        self, valid: np.ndarray, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> FusedUpdate | None:
        """For a rollout yet to be made, with these valid rows. None if it must be seen first."""
        return None

    @property
    def has_a_report(self) -> bool:
        return self.totals.steps >= self.iteration_steps

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"returns_so_far": self.returns_so_far}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self.returns_so_far = snapshot["returns_so_far"]

    def _returns_so_far(self, slots: int) -> np.ndarray:
        return self.returns_so_far if len(self.returns_so_far) == slots else np.zeros(slots, "f")


class OfflineLearner(Learner[S]):
    """One that learns from what it has read, and never plays."""

    @abstractmethod
    def study(self, scheduled: Mapping[str, float], rng: np.random.Generator) -> int:
        """Does an iteration's work, adds to the tally, and returns the number of samples."""

    @property
    @abstractmethod
    def has_masks(self) -> bool:
        """Whether it learns under masks, and so can't act without."""

    @property
    @abstractmethod
    def is_finished(self) -> bool:
        """Whether more study would do no good."""
