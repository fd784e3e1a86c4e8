"""The learners, one file each, and the mathematics that they share."""

from typing import Any

from tenon.algorithms.bc import BCLearner
from tenon.algorithms.reinforcement import reinforcement_learner
from tenon.learners.gail import GAILLearner
from tenon.learners.learner import Learner
from tenon.settings import BC, GAIL, Settings


def learner_for(settings: Settings) -> type[Learner[Any]]:
    if isinstance(settings, GAIL | BC):
        return GAILLearner if isinstance(settings, GAIL) else BCLearner
    return reinforcement_learner(settings)
