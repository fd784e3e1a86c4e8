"""The off-policy learner, which manages replay around an algorithm's gradient step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.algorithms.algorithm import algorithm_for
from tenon.algorithms.lagrangian import ActorCriticLagrangian, GreedyLagrangian
from tenon.errors import TenonError, warn
from tenon.learners.additions import Scheduled, Task
from tenon.learners.device_replay import DeviceObservations, belongs_on_the_device
from tenon.learners.learner import key_words
from tenon.learners.logged_data import LoggedData
from tenon.learners.offline import fitted_to
from tenon.learners.offline_rl import offline_iteration
from tenon.learners.online import FusedUpdate, OnlineLearner
from tenon.learners.replaying import (
    Updated,
    batches_of,
    keep,
    most_batches,
    replay_updates,
    watch_step_size,
    with_transforms,
)
from tenon.learners.statistics import fold_statistics, folded_statistics
from tenon.nn.items import mlps_in
from tenon.policy.policy import Policy, changed
from tenon.replay.buffer import ReplayBuffer, frames_in_a_stack
from tenon.replay.priorities import PrioritizedSampler, UniformSampler
from tenon.replay.sources import Draw, SampleSource, shares_of
from tenon.replay.trajectory import Trajectory
from tenon.settings import Settings
from tenon.settings.declaring import decided
from tenon.settings.groups import RewardGroup, group
from tenon.settings.off_policy import OffPolicySettings
from tenon.spaces.interface import Interface

# A short log is cloned in fewer rounds.
_ROWS_A_ROUND = 128


def _fold_and_update(
    policy: Policy, state: Any, returns_so_far: Array, drawn: Any, trajectory: Trajectory
) -> tuple[Any, Any]:
    policy, returns_so_far = fold_statistics(policy, trajectory, returns_so_far, drawn[0].gamma)
    updated = replay_updates.__wrapped__(policy, state, *drawn)
    return (changed(policy, actor=None), returns_so_far), updated


class OffPolicyLearner(OnlineLearner[OffPolicySettings]):
    iteration_steps = 512
    least_period = 512

    def __init__(self, whole: Settings, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(whole, interface, rng)
        settings = self.settings
        if settings.value_atoms and not settings.normalize_rewards:
            warn(
                "The critics' atoms suit returns of about 1 to 10, and clip those past 1,000. With "
                "normalize_rewards off, scale the rewards yourself, or train a new agent with "
                "value_atoms=None."
            )
        frames = frames_in_a_stack(interface) if settings.stacked_frames else 1
        self.replay = ReplayBuffer(interface, decided(settings.buffer_size), frames)
        self._sampler = (PrioritizedSampler if settings.prioritized else UniformSampler)(
            self.replay
        )
        self._on_device = DeviceObservations(self.replay)
        self._most_at_once = most_batches(algorithm_for(settings), interface)
        self.data = LoggedData(interface)
        self.sources: list[SampleSource] = [] if settings.data is None else [self.data]
        """What is mixed into every batch, beside steps from `replay`."""
        self._steps, self._is_in_a_later_task, self._has_played = 0, False, False
        self._owed = 0.0
        """Gradient steps that `updates_per_step` has asked for, and that are yet to be taken."""

    def _lagrangian_kind(self) -> Any:
        return GreedyLagrangian if self.settings.acts_on_values else ActorCriticLagrangian

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size

    @property
    def stored_steps(self) -> ReplayBuffer | None:
        return self.replay or None

    @property
    def data_has_masks(self) -> bool:
        return self.data.has_masks

    @property
    def can_learn_offline(self) -> bool:
        return group(RewardGroup, self.settings).cloning_weight is not None

    def require_masks_to_agree(self, task_has_masks: bool) -> None:
        self.data.require_masks_to_agree(task_has_masks)

    def begin_a_new_task(self) -> None:
        """Clears replay, whose steps may not fit the new task, and warms up with the policy."""
        super().begin_a_new_task()
        self.replay.clear()
        self._on_device = DeviceObservations(self.replay)
        self._is_in_a_later_task |= self._steps > 0
        self._sampler, self._steps, self._owed = type(self._sampler)(self.replay), 0, 0.0

    def rescale_choices(self, factors: np.ndarray) -> None:
        super().rescale_choices(factors)
        self.replay.rescale_actions(factors)
        self.data.rescale_choices(factors)

    def reread(self) -> None:
        super().reread()
        self.data.is_due = True

    def learn_offline(self, scheduled: Scheduled, rng: np.random.Generator) -> int:
        if self.limits is not None:
            raise TenonError(
                "limits can't apply to learning from data alone, which has no costs. Make steps "
                "with explore and observe, or leave limits out and put the costs into the reward."
            )
        if self.settings.addition:
            raise TenonError(
                "addition can't apply to learning from data alone, since it is trained as steps "
                "come in. Make steps with explore and observe, or leave it out."
            )
        samples = offline_iteration(self, self.data, scheduled, rng)
        if not (self._steps or self._is_in_a_later_task):
            # Any online training that follows begins with a handover, as after `start_from`.
            self.offline_samples += samples
            for addition in self.additions:
                addition.adopt(self.policy)
        return samples

    def prepare_to_play(self, at_first: Callable[[], Scheduled]) -> None:
        """Clones the logged actions into an untrained actor, so that it never acts at random."""
        if self._has_played or self.data.log is None or not self.settings.handover_steps:
            return
        self._has_played = True
        if self._steps or any(np.any(x.output.weight) for x in mlps_in(self.policy.actor.torso)):
            return
        self.begin_with(self.policy, at_first())
        rounds = min(max(int(self.data.log.acted.sum()) // _ROWS_A_ROUND, 8), 64)
        # A fixed seed is enough, since the initial weights already depend on the run's seed.
        rng = np.random.default_rng(0)
        self.adopt(fitted_to(self.data.replay, self.policy, self.settings.span, rng, rounds))

    def prepare(self, task: Task) -> None:
        is_offline = self.can_learn_offline and not (self._steps or self._is_in_a_later_task)
        policy = self.data.prepare(self.settings, self.policy, task, self.health, is_offline)
        self.take_prepared(policy)
        super().prepare(task)

    def _learn(
        self,
        original: Trajectory,
        changed: Trajectory,
        scheduled: Scheduled,
        rng: np.random.Generator,
    ) -> None:
        before, gamma = self._returns_so_far(original.valid.shape[1]), self.settings.gamma
        pretrains = not (self._steps or self._is_in_a_later_task)
        self.require_masks_to_agree(original.view.mask is not None)
        self._store(original, *folded_statistics(self.policy, changed, before, gamma))
        most = self._batches_at_once(original.valid)
        for left in range((self.settings.pretrain_updates or 0) * pretrains, 0, -most):
            _, drawn = self._draw(most, count := min(left, most), scheduled, rng, only_data=True)
            keep(self, count, replay_updates(self.policy, self.state, *drawn))
        while self._owed >= 1:
            rows, drawn = self._draw(most, count := min(int(self._owed), most), scheduled, rng)
            self._keep(rows[:count], replay_updates(self.policy, self.state, *drawn))
        self._note(scheduled)

    def _fused_update(
        self, valid: np.ndarray, scheduled: Scheduled, rng: np.random.Generator
    ) -> FusedUpdate | None:
        """Returns an update whose batches are sampled before the rollout is in replay.

        The rollout's steps are therefore first replayed one round later.
        """
        count, most = int(self._owed + self._earned(int(valid.sum()))), self._batches_at_once(valid)
        if not (len(self.replay) and 0 < count <= most):
            return None
        rows, drawn = self._draw(most, count, scheduled, rng)

        def adopt(trajectory: Trajectory, results: Any) -> None:
            folded, updated = results
            # Set the priorities first, since storing may overwrite the rows that they belong to.
            try:
                self._keep(rows[:count], updated)
            finally:
                self._store(trajectory, *folded)
            self._note(scheduled)

        arrays = self.policy, self.state, self._returns_so_far(valid.shape[1]), drawn
        return FusedUpdate(Partial(_fold_and_update, *arrays), adopt)

    def _store(self, trajectory: Trajectory, statistics: Policy, returns_so_far: Array) -> None:
        self._sampler.add(trajectory)
        self.policy = changed(statistics, actor=self.policy.actor)
        self.returns_so_far = np.asarray(returns_so_far)
        steps = int(trajectory.valid.sum())
        self._owed += self._earned(steps)
        self._steps += steps
        self.totals.steps += steps

    def _earned(self, steps: int) -> float:
        """Returns the number of gradient steps that `steps` more environment steps call for."""
        past_warmup = min(steps, max(self._steps + steps - self.settings.warmup_steps, 0))
        return decided(self.settings.updates_per_step) * past_warmup

    def _batches_at_once(self, valid: np.ndarray) -> int:
        """Returns the number of batches per call. It is fixed, to avoid recompilation."""
        usual = math.ceil(decided(self.settings.updates_per_step) * valid.size)
        return min(usual, self._most_at_once)

    def _draw(
        self,
        most: int,
        count: int,
        scheduled: Scheduled,
        rng: np.random.Generator,
        only_data: bool = False,
    ) -> tuple[np.ndarray, tuple[Any, ...]]:
        """Samples `most` batches, of which `count` will be used.

        Returns the sampled replay rows, and the arguments for `replay_updates`.
        """
        settings, span = self.settings, self.settings.span
        collected = 0 if only_data else self._steps / span.length
        own, *others = shares_of(span.count_for(settings.batch_size), self.sources, collected)
        rows, draws = np.zeros((most, 0), int), []
        observations = self._on_device.up_to_date() if self._draws_on_the_device else ()
        if own:
            correction = scheduled["importance_exponent"] if settings.prioritized else 1.0
            rows, weights = self._sampler.draw((most, own), correction, rng)
            source = self.replay.by_row_number() if observations else self.replay
            draws.append(Draw(source, rows, weights))
        draws += [
            x.draw((most, size), rng) for x, size in zip(self.sources, others, strict=True) if size
        ]
        draws = [with_transforms(self, draw, rng) for draw in draws]
        algorithm = self._unscheduled
        batches = batches_of(draws, algorithm, self.policy, rng), np.int32(count), key_words(rng)
        updater = self.updater(scheduled)
        return rows, (algorithm.at(scheduled), *batches, updater, self.lagrangian, observations)

    @property
    def _draws_on_the_device(self) -> bool:
        """Whether observations are looked up on the device. Transforms and sources use the host."""
        if self.sources or any(addition.needs_rollouts for addition in self.additions):
            return False
        return belongs_on_the_device(self.replay.observations)

    def _note(self, scheduled: Scheduled) -> None:
        watch_step_size(self, rate := scheduled["learning_rate"])
        self.totals.latest = {"learning_rate": rate, "replay_size": len(self.replay)}

    def _keep(self, rows: np.ndarray, updated: Updated) -> None:
        self._owed -= (count := len(rows))
        if keep(self, count, updated) and rows.size:
            by_time = np.asarray(updated.errors)[:count].reshape(
                count, self.settings.span.length, -1
            )
            own = by_time[..., : rows.shape[1]]
            self._sampler.reprioritize(rows, own, self.settings.priority_exponent)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "replay": self._sampler.snapshot(),
            "data": self.data.snapshot(),
            "steps": self._steps,
            "offline_samples": self.offline_samples,
            "owed": self._owed,
            "is_in_a_later_task": self._is_in_a_later_task,
        }

    def restore(self, snapshot: dict[str, Any], saved_settings: Any) -> None:
        super().restore(snapshot, saved_settings)
        self._sampler.restore(snapshot["replay"])
        self.data.restore(snapshot["data"], self.settings)
        self._steps, self._owed = int(snapshot["steps"]), float(snapshot["owed"])
        self.offline_samples = int(snapshot["offline_samples"])
        self._is_in_a_later_task = snapshot["is_in_a_later_task"]
