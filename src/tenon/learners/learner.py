"""The interface between the trainer and a learner, and the code that all learners share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Generic, TypeVar, cast

import jax
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import Algorithm, algorithm_for
from tenon.errors import TenonError, brief
from tenon.learners.additions import Addition, Metrics, Scheduled, Task, Updater
from tenon.learners.health import Health
from tenon.learners.limits import LimitKeeper
from tenon.policy.linear_prior import networks_for
from tenon.policy.policy import Actor, Policy
from tenon.replay.batch import Source
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.runtime.devices import computing_on, host
from tenon.runtime.precision import in_32_bits
from tenon.settings import PolicySettings, Settings, core
from tenon.spaces.interface import Interface

S = TypeVar("S", bound=PolicySettings)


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

    def add(self, sums: Metrics, updates: int = 1) -> None:
        self.sums.update(sums)
        self.updates += updates

    def metrics(self) -> Metrics:
        return {name: total / self.updates for name, total in self.sums.items()} | self.latest

    def snapshot(self) -> dict[str, Any]:
        return vars(self) | {"sums": dict(self.sums)}

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> "MetricTotals":
        return replace(cls(**snapshot), sums=Counter(snapshot["sums"]))


def key_words(rng: np.random.Generator) -> np.ndarray:
    """Draws the seed words for `key_of`, without advancing `rng`'s own stream."""
    return rng.spawn(1)[0].integers(2**32, size=2, dtype=np.uint32)


def key_of(words: Array, update: Array | int = 0) -> Array:
    return jax.random.fold_in(jax.random.wrap_key_data(words, impl="threefry2x32"), update)


@in_32_bits
def first_state(settings: Settings, interface: Interface, rng: np.random.Generator) -> Any:
    """Returns the initial state of the algorithm with these settings."""
    # This also covers the weights that a user's own module initializes.
    with computing_on(host()):
        return algorithm_for(settings).init(networks_for(interface, core(settings), rng))


class Learner(ABC, Generic[S]):
    policy: Policy
    state: Any
    """The algorithm's state. If the policy holds the actor, `actor` is None between updates."""
    limits: LimitKeeper | None = None
    needs_gradients = False
    """Whether it learns only in an environment that JAX can differentiate."""
    offline_samples = 0
    """The number of the agent's steps that were offline samples, before it first acted."""

    def __init__(self, settings: Settings, interface: Interface, rng: np.random.Generator) -> None:
        self.all_settings, self.interface = settings, interface
        self.totals, self.health = MetricTotals(), Health()
        self.additions: list[Addition] = []
        self._algorithm: tuple[Settings | None, Any] = None, None
        self.state = first_state(self.settings, interface, rng)

    @property
    def settings(self) -> S:
        """The algorithm's own settings. Under GAIL, they are only part of `all_settings`."""
        return cast(S, core(self.all_settings))

    @property
    def stored_steps(self) -> Source | None:
        return None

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
        return self._unscheduled.at(scheduled)

    @property
    def _unscheduled(self) -> Any:
        """The algorithm with the settings as they are written. It is kept until they change."""
        if self._algorithm[0] is not self.all_settings:
            self._algorithm = self.all_settings, algorithm_for(self.settings)
        return self._algorithm[1]

    def updater(self, scheduled: Scheduled) -> Updater:
        terms = (addition.loss_term(scheduled) for addition in self.additions)
        share = np.float32(scheduled["handover"]) if "handover" in scheduled else None
        return Updater(tuple(filter(None, terms)), share)

    def prepare(self, task: Task) -> None:
        """Loads whatever the learner needs besides steps, such as a dataset, before learning."""
        for addition in self.additions:
            self.policy = addition.prepare(self, task)

    def prepare_to_play(self, at_first: Callable[[], Scheduled]) -> None:
        """Does any work that must come before the next exploring action."""

    def reread(self) -> None:
        """Makes the next `prepare` reload the data that a restored learner already holds."""
        for addition in self.additions:
            addition.reread()

    def report(self) -> Metrics:
        """Ends the iteration, and returns its metrics."""
        totals, self.totals = self.totals, MetricTotals()
        added = {name: x for each in self.additions for name, x in each.report().items()}
        return added | totals.metrics() | {"gradient_steps": totals.gradient_steps}

    def take_prepared(self, policy: Policy) -> None:
        """Stores the policy that `prepare` produced, whose linear prior may have been fitted."""
        if policy.actor is not self.policy.actor:
            self.adopt(policy)
        self.policy = policy

    def adopt(self, policy: Policy) -> None:
        """Replaces the policy, and every actor in the state, such as a target network."""
        self._replace_the_policy(policy)
        for addition in self.additions:
            addition.adopt(policy)

    def _replace_the_policy(self, policy: Policy) -> None:
        def is_actor(node: Any) -> bool:
            return isinstance(node, Actor)

        self.policy = policy
        self.state = jax.tree.map(
            lambda node: policy.actor if is_actor(node) else node, self.state, is_leaf=is_actor
        )

    def rescale_choices(self, factors: np.ndarray) -> None:
        """Keeps what was learnt when a choice comes to mean `1 / factors` times as much."""
        raise TenonError(
            f"authority can't change for {type(self.all_settings).__name__}, whose data were "
            "converted with the old one. Pass this agent as start_from to a new one."
        )

    @in_32_bits
    def begin_with(self, policy: Policy, scheduled: Scheduled) -> None:
        """Adopts a policy that was carried over from another agent."""
        self.adopt(replace(policy, actor=self.algorithm(scheduled).explore(policy.actor)))

    def snapshot(self) -> dict[str, Any]:
        """Returns all state except the policy, as arrays and plain data."""
        return {
            "state": to_arrays(self.state),
            "health": asdict(self.health),
            "totals": self.totals.snapshot(),
            "additions": {each.name: each.snapshot() for each in self.additions},
        }

    def restore(self, snapshot: dict[str, Any], saved_settings: S) -> None:
        afresh = {
            field: getattr(self.state, field)
            for name, field in algorithm_for(self.settings).adapted_fields.items()
            if vars(self.settings)[name] != vars(saved_settings)[name]
        }
        self.state = from_arrays(self.state, snapshot["state"])._replace(**afresh)
        self.health = Health(**snapshot["health"])
        self.totals = MetricTotals.restore(snapshot["totals"])
        # A load may turn on an addition that has no state.
        for addition in (x for x in self.additions if x.name in snapshot["additions"]):
            addition.restore(snapshot["additions"][addition.name])

    def _first_policy(self) -> Policy:
        if not (
            hasattr(self.state, "_replace") and isinstance(getattr(self.state, "actor", 0), Actor)
        ):
            raise TenonError(
                f"{type(self.settings).__name__}.init returned {brief(self.state)}. Return a "
                "NamedTuple whose field `actor` is what networks.actor() gave."
            )
        return Policy.around(self.state.actor, self.interface, self.settings)
