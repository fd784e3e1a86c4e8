"""The learners, one file each, and the mathematics that they share."""

from collections.abc import Mapping
from typing import Any

from tenon.algorithms.bc import BCLearner
from tenon.algorithms.gail import GAILLearner
from tenon.algorithms.learner import Learner
from tenon.algorithms.reinforcement import REINFORCEMENT_LEARNERS
from tenon.settings import BC, GAIL, Settings

LEARNERS: Mapping[type[Settings], type[Learner[Any]]] = {
    **REINFORCEMENT_LEARNERS,
    GAIL: GAILLearner,
    BC: BCLearner,
}
