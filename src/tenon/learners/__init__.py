"""Learners, which hold an algorithm's state and decide when to update and on which data."""

from typing import Any

from tenon.learners.gail import GAILLearner, rl_learner_for
from tenon.learners.learner import Learner
from tenon.learners.offline import CloningLearner
from tenon.learners.offline_rl import OfflineRLLearner
from tenon.settings import Settings
from tenon.settings.algorithm import RLSettings
from tenon.settings.imitation import OfflineSettings
from tenon.settings.offline import IQL


def learner_for(settings: Settings) -> type[Learner[Any]]:
    if isinstance(settings, RLSettings):
        return rl_learner_for(settings)
    if isinstance(settings, IQL):
        return OfflineRLLearner
    return CloningLearner if isinstance(settings, OfflineSettings) else GAILLearner
