"""An intrinsic reward for reaching rarely seen observations, for any learner that explores.

An observation's novelty is one over its visits, relative to the mean over recent steps. The bonus
is added to rewards after they are scaled, so its weight means the same in every task.
"""

from typing import Any

import numpy as np

from tenon.learners.additions import CALL_LEFT, Addition, Metrics, Owner, Scheduled, with_bonus
from tenon.learners.feedback import FIRST_STEPS, Feedback
from tenon.learners.visits import Grids, Visits
from tenon.normalization.observations import ObservationNormalizer
from tenon.policy.policy import Policy, changed
from tenon.policy.trunk import encoder_for
from tenon.replay.batch import Batch, sample
from tenon.replay.sources import Draw
from tenon.replay.trajectory import Trajectory, View
from tenon.replay.transforms import Transform
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.runtime.devices import computing_on, host
from tenon.settings.algorithm import RLSettings, SequenceSpec
from tenon.settings.exploration import WHEN_NEEDED
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation

_STEPS_FOR_A_SCALE, _ROWS_FOR_A_SCALE = 1024, 256
_RECENT_STEPS = 2048
_MOST_NOVELTY = 20.0

_MEAN_BONUS = 0.01
"""The mean bonus at a weight of 1. Once scaled, a dense reward is several times as large."""
# While a task has no other reward, scaling magnifies even its tiniest costs and prizes. The bonus
# must then outweigh them.
_TIMES_A_REWARD, _LARGEST_MEAN_BONUS = 3.0, 1.0

_LEAST_FADE = 20_000
_LAST_SHARE = 0.1
"""The share of a call that trains on the task alone, however late a search succeeds."""


class Curiosity(Addition):
    name = "curiosity"

    def __init__(
        self, interface: Interface, settings: RLSettings, policy: Policy, feedback: Feedback
    ) -> None:
        self._interface, self._settings, self._feedback = interface, settings, feedback
        self._waits, self._blank = settings.curiosity == WHEN_NEEDED, policy.observations
        self.begin_a_new_task()

    @property
    def needs_rollouts(self) -> bool:  # type: ignore[override]
        return not self._waits or self._weight_of_a_search() > 0

    @property
    def moves_the_target(self) -> bool:
        return bool(self._weight and self.needs_rollouts)

    def begin_a_new_task(self) -> None:
        self._visits: Visits | None = None
        """None until the bonus is first needed."""
        self._usual_novelty = 1.0
        self._weight = self._mean_bonus = 0.0
        self._before: dict[str, np.ndarray] | None = None
        """The learner's networks from before a search that may have to be undone."""
        self.is_searching = True

    def learn(
        self, owner: Owner, rollout: Trajectory, scheduled: Scheduled, rng: np.random.Generator
    ) -> None:
        steps = int(rollout.valid.sum())
        if self._feedback.steps - steps < _STEPS_FOR_A_SCALE:
            return
        self._weight = (
            self._searching(owner, scheduled[CALL_LEFT]) if self._waits else scheduled["curiosity"]
        )
        self.is_searching = self._weight > 0
        if not self._weight:
            return
        is_first = self._visits is None
        if self._visits is None:
            grids = self._grids(owner.policy.observations, rng)
            self._visits = Visits(grids.fitted_to(_some_observations(owner, rollout, rng)))
        novelty = np.mean(1 / self._visits.add(rollout.next_view, rollout.valid))
        change = float(novelty) - self._usual_novelty
        # The bonus otherwise rises slowly from nothing, and a policy settles on a decoy by then.
        is_urgent = is_first and self._feedback.may_pay_a_decoy
        self._usual_novelty += change * (is_urgent or -float(np.expm1(-steps / _RECENT_STEPS)))
        self._mean_bonus = self._weight * self._unit(owner.policy)

    def changed(self, rollout: Trajectory, rng: np.random.Generator) -> Trajectory:
        if not self._weight:
            return rollout
        return with_bonus(rollout, self._bonus(rollout.next_view) * ~rollout.terminated)

    def transform(self, draw: Draw, rng: np.random.Generator) -> Transform | None:
        def rewarded(steps: Batch) -> Batch:
            return with_bonus(steps, self._bonus(steps.next_view) * steps.discount)

        return rewarded if self._weight and self.needs_rollouts else None

    def report(self) -> Metrics:
        if self._visits is None:
            return {}
        return {"curiosity": self._weight * self.needs_rollouts}

    def snapshot(self) -> Any:
        own = {"usual_novelty": self._usual_novelty, "before": self._before}
        return self._visits and self._visits.snapshot() | own

    def restore(self, snapshot: Any) -> None:
        if snapshot:
            self._visits = Visits(self._grids(self._blank, np.random.default_rng(0)))
            self._visits.restore(snapshot)
            self._usual_novelty = snapshot["usual_novelty"]
            self._before = snapshot["before"]

    def _grids(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> Grids:
        with computing_on(host()):
            encoder = encoder_for(self._interface.leaves, self._settings, rng)
            return Grids.new(normalizer, encoder, rng)

    def _bonus(self, reached: View) -> np.ndarray:
        assert self._visits is not None
        novelty = 1 / (np.maximum(self._visits.counts(reached), 1) * self._usual_novelty)
        return (self._mean_bonus * np.minimum(novelty, _MOST_NOVELTY)).astype(np.float32)

    def _unit(self, policy: Policy) -> float:
        """Returns the mean bonus at a weight of 1."""
        if not (self._feedback.pays_only_costs or self._feedback.may_pay_a_decoy):
            return _MEAN_BONUS
        largest = policy.rewards.largest_reward / policy.reward_scale(self._settings)
        return float(np.clip(_TIMES_A_REWARD * largest, _MEAN_BONUS, _LARGEST_MEAN_BONUS))

    def _searching(self, owner: Owner, call_left: float) -> float:
        """Returns a search's weight. One that has found nothing by halfway is undone.

        Doing nothing may really be best, and networks that have learnt to roam hardly unlearn it.
        """
        weight = self._weight_of_a_search()
        if self._feedback.came_at is not None:
            self._before = None
            return min(weight, max(call_left / _LAST_SHARE - 1, 0))
        # While every policy earns the same, searching to the very end costs nothing.
        if not (weight and self._feedback.rewards_differ):
            return weight
        networks = owner.policy.actor, owner.state
        if call_left > 0.5:
            self._before = self._before or to_arrays(networks)
            return weight
        if self._before:
            actor, owner.state = from_arrays(networks, self._before)
            owner.policy, self._before = changed(owner.policy, actor=actor), None
        return 0.0

    def _weight_of_a_search(self) -> float:
        """Returns 1 until the rewards give feedback. It then fades over as many steps again."""
        steps, came_at = self._feedback.steps, self._feedback.came_at
        if came_at is None:
            return float(steps >= FIRST_STEPS)
        if came_at < FIRST_STEPS:
            return 0.0
        return max(1 - (steps - came_at) / max(came_at, _LEAST_FADE), 0.0)


def _some_observations(owner: Owner, rollout: Trajectory, rng: np.random.Generator) -> Observation:
    """Returns a sample of what the learner has seen, with the leading axes `[1, row]`."""
    if (replay := owner.stored_steps) is not None:
        return sample(replay, 1, _ROWS_FOR_A_SCALE, SequenceSpec(), rng).view.observation
    times, slots = rng.choice(np.argwhere(rollout.valid), _ROWS_FOR_A_SCALE).T
    return tuple(leaf[times, slots][None] for leaf in rollout.view.observation)
