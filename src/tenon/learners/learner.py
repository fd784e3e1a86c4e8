"""The interface between the trainer and a learner, and the code that all learners share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.algorithms.algorithm import Algorithm, algorithm_for
from tenon.errors import TenonError, brief
from tenon.learners.additions import Addition, Metrics, Scheduled, Task, Updater
from tenon.learners.feedback import Feedback
from tenon.learners.health import Health
from tenon.learners.intake import Intake, anchored, watch_observations, with_choices
from tenon.learners.limits import LimitKeeper
from tenon.learners.rare_rewards import watch_rewards
from tenon.learners.statistics import running_totals_at_first
from tenon.policy.builder import Networks
from tenon.policy.calm import rescaled
from tenon.policy.linear_prior import networks_for
from tenon.policy.policy import Actor, Policy
from tenon.replay.batch import Source, sample
from tenon.replay.episode_totals import InfoTotals
from tenon.replay.trajectory import ThroughUpdate, Trajectory, Update
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.runtime.devices import computing_on, host
from tenon.runtime.precision import in_32_bits
from tenon.settings import PolicySettings, Settings, core
from tenon.settings.algorithm import RLSettings
from tenon.settings.control import ACTION_CHANGE, UNREPORTED
from tenon.settings.declaring import choices_in
from tenon.settings.groups import RewardGroup, group
from tenon.spaces.interface import Interface
from tenon.spaces.item_watch import ItemWatch

S = TypeVar("S", bound=PolicySettings)
R = TypeVar("R", bound=RLSettings)

_STEPS_TO_RESCALE_BY = 1024


class FusedUpdate(NamedTuple):
    """`learn` split in two, so that `update` can be compiled together with the rollout."""

    update: Update | ThroughUpdate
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

    @in_32_bits
    def rescale_choices(self, factors: np.ndarray) -> None:
        """Keeps what was learnt when a choice comes to mean `1 / factors` times as much."""
        if self.settings is not self.all_settings or not isinstance(self, OnlineLearner):
            raise TenonError(
                f"authority can't change for {type(self.all_settings).__name__}, whose data were "
                "converted with the old one. Pass this agent as start_from to a new one."
            )
        seen = None
        if (source := self.stored_steps) is not None:
            batches = sample(
                source, 1, _STEPS_TO_RESCALE_BY, self.settings.span, np.random.default_rng(0)
            )
            seen = self.policy.normalized(jax.tree.map(lambda x: x[0], batches.view))
        self._replace_the_policy(
            replace(self.policy, actor=rescaled(self.policy.actor, factors, seen))
        )
        for addition in self.additions:
            addition.rescale_choices(factors)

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


class OnlineLearner(Learner[R]):
    """A learner that learns from the rewards of steps that it collects itself."""

    iteration_steps: int
    """The number of steps that it learns from between reports."""
    least_period: int
    """Roughly the fewest steps that the policy needs to respond to new Lagrange multipliers."""

    def __init__(self, settings: Settings, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        self.policy, self.state = self._first_policy(), self.state._replace(actor=None)
        self.returns_so_far = np.zeros(0, np.float32)
        """The running totals of each slot's open episode, for the reward statistics."""
        self.has_rare_rewards = False
        """Whether any reward has been an outlier within its rollout."""
        self.feedback = Feedback(interface.actions)
        self._info_has_changes = False
        """Whether `info` has ever had `action_change`, which then replaces Tenon's own count."""
        self._choices = Partial(partial(with_choices, interface)) if interface.signals else None
        own = self.settings
        self._item_watch = ItemWatch(
            interface, own.items is None, "max_elements" in choices_in(own)
        )
        self._info_totals = InfoTotals(own.totalled_keys) if own.totalled_keys else None
        if own.limits:
            lagrangian = in_32_bits(self._lagrangian_kind().init)(Networks(interface, own, rng))
            self.limits = LimitKeeper(lagrangian, self.least_period)

    @property
    def can_learn_offline(self) -> bool:
        return False

    @property
    def has_a_report(self) -> bool:
        return self.totals.steps >= self.iteration_steps

    @property
    def intake(self) -> Intake:
        return Intake.of(self.policy, self.settings.reward_bounds, self._choices)

    def require_masks_to_agree(self, task_has_masks: bool) -> None:
        """Checks that the task and any logged data both have action masks, or both lack them."""

    def learn(self, played: Trajectory, scheduled: Scheduled, rng: np.random.Generator) -> None:
        """Takes in a rollout, and runs the updates that are due."""
        original = changed = self.take_in(played)
        for addition in self.additions:
            addition.learn(self, original, scheduled, rng)
            changed = addition.changed(changed, rng)
        self._count_costs(original)
        self._learn(original, changed, scheduled, rng)

    def fused_update(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> FusedUpdate | None:
        """Returns an update to compile with the next rollout, whose valid rows are `valid`.

        Returns None if the host must see the rollout before the update.
        """
        is_watched = self._info_totals or any(each.needs_rollouts for each in self.additions)
        if is_watched or self._awaits_origins or self.interface.baseline:
            return None
        return self._fused_update(valid, scheduled, rng)

    @abstractmethod
    def _learn(
        self,
        original: Trajectory,
        changed: Trajectory,
        scheduled: Scheduled,
        rng: np.random.Generator,
    ) -> None:
        """Learns from a rollout, which is given before and after the additions' changes."""

    @abstractmethod
    def _fused_update(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> FusedUpdate | None: ...

    @abstractmethod
    def _lagrangian_kind(self) -> Any: ...

    @property
    def lagrangian(self) -> Any:
        """The Lagrangian terms for `limits`, or None if there are no limits."""
        return self.limits and self.limits.lagrangian

    def begin_a_new_task(self) -> None:
        """Resets the state that applied only to the previous task."""
        self.health.returns = []
        self.feedback.begin_a_new_task()
        for addition in self.additions:
            addition.begin_a_new_task()
        self.policy = replace(self.policy, rewards=self.policy.rewards.loosened())
        if self._info_totals is not None:
            self._info_totals.recent = self._info_totals.recent[:0]
        if self.limits is not None:
            self.limits.begin_a_new_task()

    def _count_costs(self, trajectory: Trajectory) -> None:
        """Updates the `info` totals and the multipliers, ahead of the update on the rollout."""
        if self._info_totals is not None:
            self._info_totals.add(trajectory)
            if self.limits is not None:
                self.limits.add(trajectory, self._info_totals, self.settings, self.health)

    def report(self) -> Metrics:
        metrics = super().report() | (self._info_totals.metrics() if self._info_totals else {})
        if self.limits is not None:
            metrics |= in_32_bits(self.limits.metrics)(self.policy, self.settings)
        return metrics

    @property
    def _awaits_origins(self) -> bool:
        """True until the observation offsets are estimated, which needs a rollout on the host."""
        if len(self.returns_so_far) or any(each.has_set_offsets for each in self.additions):
            return False
        return self.intake.has_origins

    def take_in(self, played: Trajectory) -> Trajectory:
        """Returns the rollout prepared for learning, and warns of numbers that look wrong."""
        if self._awaits_origins:
            self.policy = anchored(self.policy, played)
        if not any(each.replaces_rewards for each in self.additions):
            self._watch_rewards(played)
        watch_observations(played, self.interface.leaves, self.policy, self.health)
        if (changes := played.extras.get(ACTION_CHANGE)) is not None:
            is_reported = changes != UNREPORTED
            self._info_has_changes |= bool(is_reported[played.valid].any())
            if self._info_has_changes:
                played = played._replace(
                    extras={**played.extras, ACTION_CHANGE: changes * is_reported}
                )
        seen = tuple(x.reshape(played.valid.size, *x.shape[2:]) for x in played.view.observation)
        for complaint in self._item_watch.complaints(seen):
            self.health.warn_once("items", complaint)
        self.interface.note(seen, np.flatnonzero(played.valid))
        return self.intake(played)

    def _watch_rewards(self, played: Trajectory) -> None:
        if not self.settings.reward_bounds:
            self.has_rare_rewards |= watch_rewards(played.reward[played.valid], self.health)
        self.feedback.add(played)
        is_helped = group(RewardGroup, self.settings).hindsight
        if not (is_helped or any(each.is_searching for each in self.additions)):
            self.feedback.warn_if_absent(self.health)

    def snapshot(self) -> dict[str, Any]:
        parts = {name: part.snapshot() for name, part in self._parts_of_info.items()}
        own = {
            "returns_so_far": self.returns_so_far,
            "has_rare_rewards": self.has_rare_rewards,
            "info_has_changes": self._info_has_changes,
            "feedback": self.feedback.snapshot(),
        }
        return super().snapshot() | parts | own

    def restore(self, snapshot: dict[str, Any], saved_settings: R) -> None:
        super().restore(snapshot, saved_settings)
        self.returns_so_far = snapshot["returns_so_far"]
        self.has_rare_rewards = snapshot["has_rare_rewards"]
        self._info_has_changes = snapshot["info_has_changes"]
        self.feedback.restore(snapshot["feedback"])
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
