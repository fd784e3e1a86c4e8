"""The learners that take the rewards they are given, by their settings."""

from collections.abc import Mapping
from typing import Any

from tenon.algorithms.dqn import DQNLearner
from tenon.algorithms.policy_gradient import PolicyGradient
from tenon.algorithms.ppo import PPOLearner
from tenon.algorithms.sac import SACLearner
from tenon.algorithms.trpo import TRPOLearner
from tenon.learners.learner import OnlineLearner
from tenon.settings import DQN, PPO, SAC, TRPO, Settings

_LEARNERS: Mapping[type[Settings], type[OnlineLearner[Any]]] = {
    PPO: PPOLearner,
    TRPO: TRPOLearner,
    SAC: SACLearner,
    DQN: DQNLearner,
}


def reinforcement_learner(settings: Settings) -> type[OnlineLearner[Any]]:
    return _LEARNERS[PPO if isinstance(settings, PolicyGradient) else type(settings)]
