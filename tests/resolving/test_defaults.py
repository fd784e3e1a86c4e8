"""Defaults that depend on the task give way to what the user gave, and to nothing else."""

from dataclasses import InitVar, dataclass, field, replace

import numpy as np
import pytest
from gymnasium import spaces

import tenon
from tenon import DQN, GAIL, PPO
from tests.environments import Scripted


def limbs():
    return Scripted(action_space=spaces.Box(-1, 1, (17,)))


def screen():
    picture = spaces.Box(0, 255, (64, 64), np.uint8)
    return Scripted(picture, observe=lambda _: np.zeros((64, 64), np.uint8))


def resolved(env, settings, **options):
    return tenon.Agent(env, settings, **options).algorithm


@dataclass(frozen=True, kw_only=True)
class Checked(tenon.extend.PolicyGradient):
    weight: float = 1.0

    def __post_init__(self):
        super().__post_init__()
        assert self.weight > 0

    def loss(self, batch):
        return batch.ppo_loss


@pytest.mark.parametrize("kind", [PPO, Checked])
@pytest.mark.parametrize("starts", [False, True])
def test_the_limit_on_the_kl_survives_start_from_and_replace(kind, starts):
    options = {"start_from": tenon.Agent(limbs, PPO())} if starts else {}
    for settings in kind(), replace(kind(), gamma=0.9), replace(replace(kind(), epochs=2)):
        assert resolved(limbs, settings, **options).max_kl == 0.05
    off = kind(max_kl=None)
    for settings in off, replace(off, gamma=0.9), replace(kind(), max_kl=None):
        assert resolved(limbs, settings, **options).max_kl is None


@pytest.mark.parametrize("starts", [False, True])
def test_the_defaults_of_screens_survive_too(starts):
    options = {"start_from": tenon.Agent(screen, PPO())} if starts else {}
    assert resolved(screen, replace(PPO(), gamma=0.9), **options).epochs == 3
    assert resolved(screen, replace(PPO(), epochs=10), **options).epochs == 10
    assert resolved(screen, replace(DQN(buffer_size=999), gamma=0.9), **options).batch_size == 32


def test_a_setting_that_is_given_as_its_default_is_kept():
    source = tenon.Agent(Scripted, PPO(hidden=(5,)))
    assert resolved(Scripted, replace(PPO(), gamma=0.9), start_from=source).hidden == (5,)
    with pytest.warns(tenon.TenonWarning, match="cloned"):
        assert resolved(Scripted, PPO(hidden=(64, 64)), start_from=source).hidden == (64, 64)
    assert resolved(screen, PPO(epochs=10)).epochs == 10


def test_an_agents_own_settings_remember_what_was_given_also_through_a_file():
    usual = tenon.Agent(Scripted, DQN()).algorithm.epsilon
    for given, epsilon in ({}, 0.05), ({"epsilon": usual}, usual):
        first = tenon.Agent(Scripted, DQN(**given))
        first.save("agent.tenon")
        for source in first, tenon.load("agent.tenon"):
            assert resolved(Scripted, source.algorithm, start_from=source).epsilon == epsilon


def test_a_subclass_may_use_all_that_a_dataclass_offers():
    class Checks:
        def __post_init__(self, scale):
            super().__post_init__()
            object.__setattr__(self, "scaled", scale * self.weight)

    @dataclass(frozen=True, kw_only=True)
    class Mine(Checks, Checked):
        scale: InitVar[float] = 3.0
        scaled: float = field(init=False, default=0.0)

    assert resolved(Scripted, Mine(weight=2.0)).scaled == 6


def test_it_holds_for_the_learner_inside_gail():
    expert = tenon.Demonstrations([{"observations": [0], "actions": [[0] * 17], "terminated": 1}])
    assert resolved(limbs, replace(GAIL(expert), gamma=0.9)).learner.max_kl == 0.05
    for off in GAIL(expert, max_kl=None), GAIL(expert, learner=PPO(max_kl=None)):
        assert resolved(limbs, replace(off, discriminator_interval=9)).learner.max_kl is None
