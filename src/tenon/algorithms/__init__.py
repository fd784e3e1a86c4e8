"""The learners, one file each, and the mathematics that they share."""

from collections.abc import Mapping
from typing import Any

from tenon.algorithms.learner import Learner
from tenon.algorithms.ppo import PPOLearner
from tenon.settings import PPO, Algorithm

LEARNERS: Mapping[type[Algorithm], type[Learner[Any]]] = {PPO: PPOLearner}
