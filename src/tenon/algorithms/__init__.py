"""The learners, one file each, and the mathematics that they share."""

from collections.abc import Mapping
from typing import Any

from tenon.algorithms.dqn import DQNLearner
from tenon.algorithms.learner import Learner
from tenon.algorithms.ppo import PPOLearner
from tenon.algorithms.sac import SACLearner
from tenon.algorithms.trpo import TRPOLearner
from tenon.settings import DQN, PPO, SAC, TRPO, Algorithm

LEARNERS: Mapping[type[Algorithm], type[Learner[Any]]] = {
    PPO: PPOLearner,
    TRPO: TRPOLearner,
    SAC: SACLearner,
    DQN: DQNLearner,
}
