"""The base class of learners that collect their own steps, and learn from their rewards."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.tree_util import Partial

from tenon.learners.additions import Metrics, Scheduled
from tenon.learners.feedback import Feedback
from tenon.learners.intake import Intake, anchored, watch_observations, with_choices
from tenon.learners.learner import Learner
from tenon.learners.limits import LimitKeeper
from tenon.learners.rare_rewards import watch_rewards
from tenon.learners.statistics import running_totals_at_first
from tenon.policy.builder import Networks
from tenon.policy.calm import rescaled
from tenon.replay.batch import sample
from tenon.replay.episode_totals import InfoTotals
from tenon.replay.trajectory import ThroughUpdate, Trajectory, Update
from tenon.runtime.precision import in_32_bits
from tenon.settings import Settings
from tenon.settings.algorithm import RLSettings
from tenon.settings.control import ACTION_CHANGE, UNREPORTED
from tenon.settings.groups import RewardGroup, group
from tenon.spaces.interface import Interface
from tenon.spaces.item_watch import ItemWatch

R = TypeVar("R", bound=RLSettings)

_STEPS_TO_RESCALE_BY = 1024


class FusedUpdate(NamedTuple):
    """`learn` split in two, so that `update` can be compiled together with the rollout."""

    update: Update | ThroughUpdate
    adopt: Callable[[Trajectory, Any], None]
    """Stores the update's results. It is called with the trajectory once that has been checked."""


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
        self._item_watch, self._is_resumed = ItemWatch(interface, own), False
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

    @in_32_bits
    def rescale_choices(self, factors: np.ndarray) -> None:
        if self.settings is not self.all_settings:
            super().rescale_choices(factors)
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
        # A resumed run is never stopped, since it may have seen more items than this watch has.
        for complaint in self._item_watch.complaints(seen, may_refuse=not self._is_resumed):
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
        self.returns_so_far, self._is_resumed = snapshot["returns_so_far"], True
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
