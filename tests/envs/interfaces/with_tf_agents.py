import os

# TF-Agents needs Keras 2.
os.environ["TF_USE_LEGACY_KERAS"] = "1"

import gym
import numpy as np
import pytest
from tf_agents.environments import (
    BatchedPyEnvironment,
    PyEnvironment,
    TFPyEnvironment,
    TimeLimit,
    suite_gym,
)
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import time_step

import tenon
from tenon import TenonError
from tenon.envs.environment import Environment
from tests.envs.interfaces import twins
from tests.envs.interfaces.twins import LIMIT, OldProtocol, Walk, declare
from tests.support import NAMES, small


class Agents(Walk, PyEnvironment):
    def __init__(self):
        Walk.__init__(self)
        PyEnvironment.__init__(self)

    def observation_spec(self):
        position = BoundedArraySpec((2,), np.float32, -9, 9)
        return {"position": position, "barred": self.action_spec()}

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 0, 2)

    def _reset(self):
        return time_step.restart(self.begin())

    def _step(self, action):
        assert self.action_spec().check_array(action)
        observation, reward, has_strayed = self.move(action)
        if has_strayed:
            return time_step.termination(observation, reward)
        return time_step.transition(observation, reward, discount=0.9)


class Unseeded(Agents):
    seed = PyEnvironment.seed


class MaskInInfo(Agents):
    action_masks = property()

    def get_info(self):
        return {"action_mask": Walk.action_masks(self)}


class Old(OldProtocol, gym.Env):
    def __init__(self):
        super().__init__()
        declare(self, gym.spaces)


def limited():
    return TimeLimit(Agents(), LIMIT)


def from_gym():
    return suite_gym.wrap_env(Old(), max_episode_steps=LIMIT)


# Gym 0.23 comes with TF-Agents, so it is tested here too.
gym.register("Walk-v0", entry_point=Old, max_episode_steps=LIMIT)


def gym_0_23():
    return gym.make("Walk-v0")


@pytest.mark.parametrize("env", [limited, from_gym, gym_0_23, "Walk-v0"])
def test_it_gives_the_transitions_of_its_gymnasium_twin(env):
    twins.assert_same_transitions(env)


def test_a_mask_may_come_from_get_info():
    twins.assert_same_transitions(lambda: TimeLimit(MaskInInfo(), LIMIT))


@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_trains_resumes_and_evaluates_as_in_the_twin(name):
    twins.assert_trains_like(lambda: limited, settings=small(name))


def test_it_does_so_with_workers():
    twins.assert_trains_like(lambda: limited, workers=1)


@pytest.mark.parametrize("name", ["limited", "gym_0_23"])
def test_it_passes_the_check(name):
    twins.assert_passes_check(f"{__name__}:{name}")


def test_it_need_not_seed_or_render():
    env = Environment(Unseeded).first()
    assert env.reset(seed=0)[1] == {}
    assert env.render() is None


def test_one_simulator_in_two_wrappers_is_noticed():
    one = Agents()
    with pytest.raises(TenonError, match="the same environment twice"):
        tenon.Agent(lambda: TimeLimit(one, LIMIT), tenon.PPO())


@pytest.mark.parametrize("batch", [BatchedPyEnvironment, lambda envs: TFPyEnvironment(envs[0])])
def test_a_batched_one_is_refused_with_a_remedy(batch):
    with pytest.raises(TenonError, match="makes one PyEnvironment, and set num_envs"):
        Environment(batch([Agents(), Agents()]))
