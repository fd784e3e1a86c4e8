from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecMonitor

import tenon
from tenon import TenonError
from tenon.envs.environment import Environment
from tests.environments import Masked, Scripted
from tests.envs.interfaces import twins
from tests.envs.interfaces.twins import Twin
from tests.support import NAMES, collect, small


def twin(make=Twin):
    return SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP)


def monitored(make=Twin):
    return VecMonitor(DummyVecEnv([make] * 3))


class Forgetful(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        *results, infos = self.venv.step_wait()
        for info in infos:
            info.pop("terminal_observation", None)
        return *results, infos


@pytest.mark.parametrize(
    "make", [monitored, lambda: make_vec_env(Twin, 3), lambda: SubprocVecEnv([Twin] * 3)]
)
def test_it_gives_the_transitions_of_its_gymnasium_twin(make):
    twins.assert_same_transitions(env := make(), twin)
    env.close()


@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_trains_resumes_and_evaluates_as_in_the_twin(name):
    twins.assert_trains_like(monitored, twin, small(name))


def test_it_passes_the_check():
    twins.assert_passes_check(f"{__name__}:monitored")


class MaskAsProperty(Masked):
    action_masks = property(lambda env: env.mask)


@pytest.mark.parametrize(
    "make", [*(partial(Masked, x) for x in ("info", "observation")), partial(MaskAsProperty, None)]
)
def test_masks_follow_their_states(make):
    def first_legal(view, rng):
        return np.repeat(view.mask.argmax(1, keepdims=True), 3, axis=1).astype(np.float32)

    ours, theirs = (collect(x(make), 12, behaviour=first_legal) for x in (monitored, twin))
    assert (ours.view.mask.sum(-1) == 2).all()
    assert_array_equal(ours.view.mask, theirs.view.mask)
    assert_array_equal(ours.next_view.mask, theirs.next_view.mask)


def test_each_copy_gets_its_own_part_of_a_dict_action():
    env = monitored(lambda: Scripted(action_space=spaces.Dict(a=spaces.Discrete(3))))
    collect(env, 1, behaviour=lambda view, rng: np.arange(3, dtype="f")[:, None].repeat(3, 1))
    assert env.get_attr("actions") == [[{"a": copy}] for copy in range(3)]


def test_the_time_limit_is_found():
    assert Environment(make_vec_env("CartPole-v1", 2)).time_limit() == 500


def test_only_a_truncation_needs_the_terminal_observation():
    assert collect(Forgetful(monitored(Scripted)), 5).terminated[-1].all()
    with pytest.raises(TenonError, match="truncated episode's last observation is None or missing"):
        collect(Forgetful(monitored(partial(Scripted, truncates=True))), 5)


def test_only_what_tenon_made_is_closed():
    made, given = monitored(Scripted), monitored(Scripted)
    for env in (lambda: made, given):
        tenon.Agent(env, tenon.PPO()).close()
    assert made.get_attr("closed") == [True] * 3
    assert given.get_attr("closed") == [False] * 3


def test_it_takes_gymnasiums_vector_wrappers():
    env = gymnasium.wrappers.vector.ClipReward(Environment(monitored(Scripted)).first(), 0, 0.5)
    assert (collect(env, 6).reward == 0.5).all()
