"""The interface between the trainer and a learner, and the code that all learners share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Algorithm, algorithm_for
from tenon.errors import TenonError, brief
from tenon.learners.health import Health
from tenon.learners.intake import Intake, anchored, watch_observations, watch_rewards
from tenon.learners.limits import LimitKeeper
from tenon.learners.statistics import running_totals_at_first
from tenon.policy.builder import Networks
from tenon.policy.linear_prior import networks_for
from tenon.policy.policy import Actor, Policy
from tenon.replay.episode_totals import InfoTotals
from tenon.replay.trajectory import Trajectory, Update
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.runtime.devices import computing_on, host
from tenon.runtime.precision import in_32_bits
from tenon.settings import Settings, core
from tenon.spaces.interface import Interface

S = TypeVar("S", bound=Settings)
Metrics = dict[str, float]
Scheduled = Mapping[str, float]
"""The current value of each setting that may follow a schedule.

After `start_from` it also has `handover`, the fraction of each update that is applied to the
policy, and sometimes `hold`.
"""


class Task(Protocol):
    """The questions that a learner may ask about its environment."""

    @property
    def has_a_simulator(self) -> bool: ...

    def time_limit(self) -> int | None: ...

    def method(self, name: str) -> Callable[..., Any] | None: ...


class FusedUpdate(NamedTuple):
    """`learn` split in two, so that `update` can be compiled together with the rollout."""

    update: Update
    adopt: Callable[[Trajectory, Any], None]
    """Stores the update's results. It is called with the trajectory once that has been checked."""


@dataclass
class MetricTotals:
    """A learner's counters and metrics for the current iteration."""

    steps: int = 0
    gradient_steps: int = 0
    updates: int = 0
    sums: Counter[str] = field(default_factory=Counter)
    """Each metric, summed over the updates."""
    latest: Metrics = field(default_factory=dict)
    """The metrics that are reported by their latest value rather than their mean."""


def key_words(rng: np.random.Generator) -> np.ndarray:
    """Draws the seed words for `key_of`, without advancing `rng`'s own stream."""
    return rng.spawn(1)[0].integers(2**32, size=2, dtype=np.uint32)


def key_of(words: Array, update: Array | int = 0) -> Array:
    return jax.random.fold_in(jax.random.wrap_key_data(words, impl="threefry2x32"), update)


class Learner(ABC, Generic[S]):
    policy: Policy
    state: Any
    """The algorithm's state. If the policy holds the actor, `actor` is None between updates."""
    limits: LimitKeeper | None = None
    offline_samples = 0
    """The number of the agent's steps that were offline samples, before it first acted."""

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        self.settings, self.interface = settings, interface
        self.totals, self.health = MetricTotals(), Health()
        init = in_32_bits(algorithm_for(settings).init)
        # This also covers the weights that a user's own module initializes.
        with computing_on(host()):
            self.state = init(networks_for(interface, core(settings), rng))

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The number of rows in a gradient step."""

    @property
    def data_has_masks(self) -> bool:
        """Whether the learner's dataset has action masks, so that the policy needs them to act."""
        return False

    @property
    def is_finished(self) -> bool:
        """Whether the learner has stopped early."""
        return False

    @property
    def can_learn_offline(self) -> bool:
        return True

    def learn_offline(self, scheduled: Scheduled, rng: np.random.Generator) -> int:
        """Trains on the dataset for one iteration, and returns the number of samples used."""
        raise NotImplementedError

    def algorithm(self, scheduled: Scheduled) -> Algorithm:
        return algorithm_for(self.settings).at(scheduled)

    def prepare(self, task: Task) -> None:
        """Loads whatever the learner needs besides steps, such as a dataset, before learning."""

    def prepare_to_play(self, at_first: Callable[[], Scheduled]) -> None:
        """Does any work that must come before the next exploring action."""

    def reread(self) -> None:
        """Makes the next `prepare` reload the data that a restored learner already holds."""

    def report(self) -> Metrics:
        """Ends the iteration, and returns its metrics."""
        totals, self.totals = self.totals, MetricTotals()
        means = {name: total / totals.updates for name, total in totals.sums.items()}
        return means | totals.latest | {"gradient_steps": totals.gradient_steps}

    def take_prepared(self, policy: Policy) -> None:
        """Stores the policy that `prepare` produced, whose linear prior may have been fitted."""
        if policy.actor is not self.policy.actor:
            self.adopt(policy)
        self.policy = policy

    def adopt(self, policy: Policy) -> None:
        """Replaces the policy, and every actor in the state, such as a target network."""

        def is_actor(node: Any) -> bool:
            return isinstance(node, Actor)

        self.policy = policy
        self.state = jax.tree.map(
            lambda node: policy.actor if is_actor(node) else node, self.state, is_leaf=is_actor
        )

    @in_32_bits
    def begin_with(self, policy: Policy, scheduled: Scheduled) -> None:
        """Adopts a policy that was carried over from another agent."""
        self.adopt(replace(policy, actor=self.algorithm(scheduled).explore(policy.actor)))

    def snapshot(self) -> dict[str, Any]:
        """Returns all state except the policy, as arrays and plain data."""
        totals = vars(self.totals) | {"sums": dict(self.totals.sums)}
        return {"state": to_arrays(self.state), "health": asdict(self.health), "totals": totals}

    def restore(self, snapshot: dict[str, Any], saved_settings: S) -> None:
        afresh = {
            field: getattr(self.state, field)
            for name, field in algorithm_for(self.settings).adapted_fields.items()
            if getattr(self.settings, name) != getattr(saved_settings, name)
        }
        self.state = from_arrays(self.state, snapshot["state"])._replace(**afresh)
        self.health, self.totals = Health(**snapshot["health"]), MetricTotals(**snapshot["totals"])
        self.totals.sums = Counter(self.totals.sums)

    def _first_policy(self) -> Policy:
        if not (
            hasattr(self.state, "_replace") and isinstance(getattr(self.state, "actor", 0), Actor)
        ):
            raise TenonError(
                f"{type(self.settings).__name__}.init returned {brief(self.state)}. Return a "
                "NamedTuple whose field `actor` is what networks.actor() gave."
            )
        return Policy.around(self.state.actor, self.interface, core(self.settings))

    def accepted(self, results: Mapping[str, Any]) -> Metrics | None:
        """Returns an update's metrics as Python numbers, or None if it must be dropped."""
        metrics = {name: np.asarray(value).item() for name, value in results.items()}
        return metrics if self.health.accepts(bool(metrics.pop("finite"))) else None


class OnlineLearner(Learner[S]):
    """A learner that learns from steps that it collects itself."""

    iteration_steps: int
    """The number of steps that it learns from between reports."""

    @property
    def can_learn_offline(self) -> bool:
        return False

    @property
    def intake(self) -> Intake:
        return Intake.of(self.policy, vars(core(self.settings))["reward_bounds"])

    def require_masks_to_agree(self, task_has_masks: bool) -> None:
        """Checks that the task and any logged data both have action masks, or both lack them."""

    def begin_a_new_task(self) -> None:
        """Resets the state that applied only to the previous task."""
        self.health.returns = []

    def take_in(self, played: Trajectory) -> Trajectory:
        """Returns the rollout prepared for `learn`, and warns of numbers that look wrong."""
        watch_observations(played, self.interface.leaves, self.policy, self.health)
        return self.intake(played)

    @abstractmethod
    def learn(self, trajectory: Trajectory, scheduled: Scheduled, rng: np.random.Generator) -> None:
        """Takes in a trajectory, and runs the updates that are due."""

    def fused_update(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> FusedUpdate | None:
        """Returns an update to compile with the next rollout, whose valid rows are `valid`.

        Returns None if the host must see the rollout before the update.
        """
        return None

    @property
    def has_a_report(self) -> bool:
        return self.totals.steps >= self.iteration_steps


class RLLearner(OnlineLearner[S]):
    """A learner that learns from rewards, and keeps running statistics for normalization."""

    least_period: int
    """Roughly the fewest steps that the policy needs to respond to new Lagrange multipliers."""

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        self.policy, self.state = self._first_policy(), self.state._replace(actor=None)
        self.returns_so_far = np.zeros(0, np.float32)
        """The running totals of each slot's open episode, for the reward statistics."""
        own: Any = settings
        self._info_totals = InfoTotals(own.totalled_keys) if own.totalled_keys else None
        if own.limits:
            lagrangian = in_32_bits(self._lagrangian_kind().init)(Networks(interface, own, rng))
            self.limits = LimitKeeper(lagrangian, self.least_period)

    @abstractmethod
    def _lagrangian_kind(self) -> Any: ...

    @property
    def lagrangian(self) -> Any:
        """The Lagrangian terms for `limits`, or None if there are no limits."""
        return self.limits and self.limits.lagrangian

    def begin_a_new_task(self) -> None:
        super().begin_a_new_task()
        self.policy = replace(self.policy, rewards=self.policy.rewards.loosened())
        if self._info_totals is not None:
            self._info_totals.recent = self._info_totals.recent[:0]
        if self.limits is not None:
            self.limits.begin_a_new_task()

    def count_costs(self, trajectory: Trajectory) -> None:
        """Updates the `info` totals and the multipliers. Call it before updating on the rollout."""
        if self._info_totals is not None:
            self._info_totals.add(trajectory)
            if self.limits is not None:
                settings: Any = self.settings
                self.limits.add(trajectory, self._info_totals, settings, self.health)

    def report(self) -> Metrics:
        metrics = super().report() | (self._info_totals.metrics() if self._info_totals else {})
        if self.limits is not None:
            metrics |= in_32_bits(self.limits.metrics)(self.policy, self.settings)
        return metrics

    @property
    def awaits_origins(self) -> bool:
        """True until the observation offsets are estimated, which needs a rollout on the host."""
        return not len(self.returns_so_far) and self.intake.has_origins

    def take_in(self, played: Trajectory) -> Trajectory:
        if self.awaits_origins:
            self.policy = anchored(self.policy, played)
        if vars(self.settings)["reward_bounds"] is None:
            watch_rewards(played.reward, played.valid, self.health)
        return super().take_in(played)

    def snapshot(self) -> dict[str, Any]:
        parts = {name: part.snapshot() for name, part in self._parts_of_info.items()}
        return super().snapshot() | parts | {"returns_so_far": self.returns_so_far}

    def restore(self, snapshot: dict[str, Any], saved_settings: S) -> None:
        super().restore(snapshot, saved_settings)
        self.returns_so_far = snapshot["returns_so_far"]
        for name, part in self._parts_of_info.items():
            part.restore(snapshot[name])

    @property
    def _parts_of_info(self) -> dict[str, InfoTotals | LimitKeeper]:
        parts = {"info_totals": self._info_totals, "limits": self.limits}
        return {name: part for name, part in parts.items() if part is not None}

    def _returns_so_far(self, slots: int) -> np.ndarray:
        if len(self.returns_so_far) == slots:
            return self.returns_so_far
        return running_totals_at_first(self.policy, slots)
