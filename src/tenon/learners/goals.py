"""Hindsight replay as an addition to an off-policy learner."""

from typing import Any

import numpy as np

from tenon.errors import TenonError
from tenon.learners.additions import Addition, Owner, Scheduled, Task
from tenon.policy.policy import Policy
from tenon.replay.hindsight import Hindsight
from tenon.replay.sources import Draw
from tenon.replay.trajectory import Trajectory
from tenon.replay.transforms import Transform
from tenon.spaces.goals import GoalSpace
from tenon.spaces.interface import Interface


class Relabelling(Addition):
    """Gives a share of the sampled steps a goal that their episode achieved later."""

    name = "hindsight"
    needs_rollouts = True

    _hindsight: Hindsight

    def __init__(self, settings: Any, interface: Interface) -> None:
        if interface.control.setpoints or interface.control.authority:
            raise TenonError(
                "hindsight can't go with setpoints or baseline, since the inputs that those add "
                "would still be of the old goal. Leave one out."
            )
        self._goals, self._share = GoalSpace(interface), settings.hindsight_share
        self._reward_bounds = settings.reward_bounds

    def prepare(self, owner: Owner, task: Task) -> Policy:
        hindsight = Hindsight.of(self._goals, task.method, self._reward_bounds)
        self._hindsight = hindsight._replace(origins=owner.policy.observations.origins())
        return owner.policy

    def learn(
        self, owner: Owner, rollout: Trajectory, scheduled: Scheduled, rng: np.random.Generator
    ) -> None:
        self._hindsight = self._hindsight._replace(origins=owner.policy.observations.origins())
        owner.health.watch_goal_rewards(self._hindsight.disagreement(rollout))

    def changed(self, rollout: Trajectory, rng: np.random.Generator) -> Trajectory:
        return self._hindsight.for_statistics(rollout, rng)

    def transform(self, draw: Draw, rng: np.random.Generator) -> Transform:
        return self._hindsight.transform(draw.source, draw.rows, self._share, rng)
