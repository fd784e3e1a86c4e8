"""What the trainer asks of a learner, and what all learners share."""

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
"""The present value of each setting that may follow a schedule. After `start_from` it also has
`handover`: how much of an update the policy is to take, and perhaps `hold`."""


class Task(Protocol):
    """What a learner may ask about its environment."""

    @property
    def has_a_simulator(self) -> bool: ...

    def time_limit(self) -> int | None: ...

    def method(self, name: str) -> Callable[..., Any] | None: ...


class FusedUpdate(NamedTuple):
    """`learn` in two halves, so that the first can be compiled together with the rollout."""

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


def key_words(rng: np.random.Generator) -> np.ndarray:
    """For `key_of`. Drawing them leaves the generator's own numbers as they are."""
    return rng.spawn(1)[0].integers(2**32, size=2, dtype=np.uint32)


def key_of(words: Array, update: Array | int = 0) -> Array:
    return jax.random.fold_in(jax.random.wrap_key_data(words, impl="threefry2x32"), update)


class Learner(ABC, Generic[S]):
    policy: Policy
    state: Any
    """The algorithm's. Where its actor is the policy's, that field is None between updates."""
    limits: LimitKeeper | None = None
    offline_samples = 0
    """How many of the agent's steps were samples of a log, before any of its own play."""

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        self.settings, self.interface = settings, interface
        self.totals, self.health = MetricTotals(), Health()
        init = in_32_bits(algorithm_for(settings).init)
        # Also the weights that a user's own module draws.
        with computing_on(host()):
            self.state = init(networks_for(interface, core(settings), rng))

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The rows in a gradient step."""

    @property
    def data_has_masks(self) -> bool:
        """Whether it learns from a dataset under masks, and so can't act without."""
        return False

    @property
    def is_finished(self) -> bool:
        """Whether it has stopped early."""
        return False

    @property
    def can_learn_offline(self) -> bool:
        return True

    def learn_offline(self, scheduled: Scheduled, rng: np.random.Generator) -> int:
        """Does an iteration's work on a dataset, and returns the number of samples."""
        raise NotImplementedError

    def algorithm(self, scheduled: Scheduled) -> Algorithm:
        return algorithm_for(self.settings).at(scheduled)

    def prepare(self, task: Task) -> None:
        """Reads what it needs besides steps, before it first learns."""

    def prepare_to_play(self, at_first: Callable[[], Scheduled]) -> None:
        """Does what has to come before its next exploring action."""

    def reread(self) -> None:
        """Has the next `prepare` read again what a restored learner already holds."""

    def report(self) -> Metrics:
        """Ends an iteration."""
        totals, self.totals = self.totals, MetricTotals()
        means = {name: total / totals.updates for name, total in totals.sums.items()}
        return means | totals.latest | {"gradient_steps": totals.gradient_steps}

    def take_prepared(self, policy: Policy) -> None:
        """Takes its own policy back after `prepare`, which may have fitted the actor's prior."""
        if policy.actor is not self.policy.actor:
            self.adopt(policy)
        self.policy = policy

    def adopt(self, policy: Policy) -> None:
        """Takes a trained policy in place of its own, and of every copy such as a target."""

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
        """All state but the policy, as arrays and plain data."""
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
        """An update's results as numbers, unless it has to be dropped."""
        metrics = {name: np.asarray(value).item() for name, value in results.items()}
        return metrics if self.health.accepts(bool(metrics.pop("finite"))) else None


class OnlineLearner(Learner[S]):
    """One that learns from its own play."""

    iteration_steps: int
    """How many steps it learns from before it has something to report."""

    @property
    def can_learn_offline(self) -> bool:
        return False

    @property
    def intake(self) -> Intake:
        return Intake.of(self.policy, vars(core(self.settings))["reward_bounds"])

    def require_masks_to_agree(self, task_has_masks: bool) -> None:
        """With those of any data that its steps are to be mixed with."""

    def begin_a_new_task(self) -> None:
        """Forgets what held only for the last one."""
        self.health.returns = []

    def take_in(self, played: Trajectory) -> Trajectory:
        """The rollout as `learn` is to get it. It warns of numbers that look wrong."""
        watch_observations(played, self.interface.leaves, self.policy, self.health)
        return self.intake(played)

    @abstractmethod
    def learn(self, trajectory: Trajectory, scheduled: Scheduled, rng: np.random.Generator) -> None:
        """Updates as far as is due."""

    def fused_update(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> FusedUpdate | None:
        """For a rollout yet to be made, with these valid rows. None if it must be seen first."""
        return None

    @property
    def has_a_report(self) -> bool:
        return self.totals.steps >= self.iteration_steps


class RLLearner(OnlineLearner[S]):
    """One that learns from rewards, and keeps the statistics of what it sees."""

    least_period: int
    """About the fewest steps in which its policy can answer a change of the multipliers."""

    def __init__(self, settings: S, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        self.policy, self.state = self._first_policy(), self.state._replace(actor=None)
        self.returns_so_far = np.zeros(0, np.float32)
        """The totals of each slot's open episode, for the rewards' statistics."""
        own: Any = settings
        self._info_totals = InfoTotals(own.totalled_keys) if own.totalled_keys else None
        if own.limits:
            lagrangian = in_32_bits(self._lagrangian_kind().init)(Networks(interface, own, rng))
            self.limits = LimitKeeper(lagrangian, self.least_period)

    @abstractmethod
    def _lagrangian_kind(self) -> Any: ...

    @property
    def lagrangian(self) -> Any:
        """None without limits."""
        return self.limits and self.limits.lagrangian

    def begin_a_new_task(self) -> None:
        super().begin_a_new_task()
        self.policy = replace(self.policy, rewards=self.policy.rewards.loosened())
        if self._info_totals is not None:
            self._info_totals.recent = self._info_totals.recent[:0]
        if self.limits is not None:
            self.limits.begin_a_new_task()

    def count_costs(self, trajectory: Trajectory) -> None:
        """Before an update on it, which is to have the multipliers that it leads to."""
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
        """Whether its next rollout is to decide them, and so has to be seen on the host."""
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
