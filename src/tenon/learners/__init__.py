"""Learners, which hold an algorithm's state and decide when to update and on which data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tenon.algorithms.algorithm import algorithm_for
from tenon.learners.additions import Addition
from tenon.learners.curiosity import Curiosity
from tenon.learners.differentiating import DifferentiatingLearner
from tenon.learners.gail import Imitator
from tenon.learners.goals import Relabelling
from tenon.learners.handover import Hold
from tenon.learners.learner import Learner
from tenon.learners.magnet import Magnet
from tenon.learners.off_policy import OffPolicyLearner
from tenon.learners.offline import CloningLearner
from tenon.learners.offline_rl import OfflineRLLearner
from tenon.learners.on_policy import OnPolicyLearner
from tenon.learners.online import OnlineLearner
from tenon.learners.own_addition import AbsentAddition, OwnAddition
from tenon.runtime.precision import in_32_bits
from tenon.settings import Settings, core
from tenon.settings.groups import GameGroup, group
from tenon.settings.imitation import GAIL
from tenon.settings.off_policy import OffPolicySettings
from tenon.spaces.interface import Interface

_LEARNERS: dict[str, type[Learner[Any]]] = {
    "on_policy": OnPolicyLearner,
    "differentiating": DifferentiatingLearner,
    "off_policy": OffPolicyLearner,
    "offline_rl": OfflineRLLearner,
    "cloning": CloningLearner,
}


def learner_for(settings: Settings, interface: Interface, rng: np.random.Generator) -> Learner[Any]:
    """Returns a new learner of the kind that the algorithm names, with its additions."""
    learner = _LEARNERS[algorithm_for(core(settings)).learner_name](settings, interface, rng)
    learner.additions += _additions(learner, rng)
    return learner


def _additions(learner: Learner[Any], rng: np.random.Generator) -> Iterator[Addition]:
    """Yields the additions that the settings call for, in the order in which they change steps."""
    settings, interface = learner.settings, learner.interface
    if isinstance(settings, OffPolicySettings) and settings.hindsight:
        yield Relabelling(settings, interface)
    if isinstance(learner.all_settings, GAIL):
        yield Imitator(learner.all_settings, interface, rng)
    if isinstance(settings, OffPolicySettings) and settings.handover_steps:
        yield Hold(learner.policy)
    if group(GameGroup, settings).magnet:
        yield Magnet(learner.policy)
    if isinstance(learner, OnlineLearner) and settings.curiosity:
        yield Curiosity(interface, settings, learner.policy, learner.feedback)
    if isinstance(learner, OnlineLearner) and settings.addition:
        is_given = settings.addition.value is not None
        yield (
            in_32_bits(OwnAddition)(interface, settings, learner.policy, rng)
            if is_given
            else AbsentAddition(settings)
        )
