from collections import namedtuple

import dm_env
import numpy as np
import pytest
from dm_env import specs
from gymnasium import spaces

import tenon
from tenon import TenonError, TenonWarning
from tenon.envs.adapters.spaces import from_spec
from tenon.envs.kinds import checked
from tests.envs.interfaces import twins
from tests.envs.interfaces.twins import LIMIT, Walk
from tests.support import NAMES, collect, small

Pair = namedtuple("Pair", "gear pedals")


class TimeSteps(Walk, dm_env.Environment):
    def observation_spec(self):
        position = specs.BoundedArray((2,), np.float32, -9, 9)
        return {"position": position, "barred": specs.DiscreteArray(3)}

    def action_spec(self):
        return specs.DiscreteArray(3)

    def reset(self):
        return dm_env.restart(self.begin())

    def step(self, action):
        observation, reward, has_strayed = self.move(self.action_spec().validate(action))
        if has_strayed:
            return dm_env.termination(reward, observation)
        return (dm_env.truncation if self.time == LIMIT else dm_env.transition)(reward, observation)


class Fixed(dm_env.Environment):
    """Each step returns `result`."""

    def __init__(self, result=None, action=None, observation=None, first=0.0):
        self.result, self.first = result or dm_env.transition(0.0, first), first
        self.specs = observation or specs.Array((), float), action or specs.DiscreteArray(2)

    def observation_spec(self):
        return self.specs[0]

    def action_spec(self):
        return self.specs[1]

    def reset(self):
        return dm_env.restart(self.first)

    def step(self, action):
        self.action = action
        return self.result


class Wrapper(TimeSteps):
    def __init__(self, env):
        self._env = env


def test_it_gives_the_transitions_of_its_gymnasium_twin():
    twins.assert_same_transitions(TimeSteps)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_trains_resumes_and_evaluates_like_its_twin_with_workers(name):
    twins.assert_trains_like(lambda: TimeSteps, settings=small(name), workers=1)


def test_it_passes_the_check():
    twins.assert_passes_check(f"{__name__}:TimeSteps")


@pytest.mark.parametrize(("discount", "flags"), [(0.0, (True, False)), (0.5, (False, True))])
def test_only_a_last_step_with_discount_0_is_a_termination(discount, flags):
    env = checked(Fixed(dm_env.truncation(1.0, 0.0, discount)), "env is")
    assert env.step(0)[2:4] == flags


def test_a_discount_of_0_within_an_episode_is_warned_of_once():
    with pytest.warns(TenonWarning, match="discount of 0 in the middle") as caught:
        trajectory = collect(Fixed(dm_env.transition(1.0, 0.0, 0.0)), 3)
    assert len(caught) == 1
    assert not trajectory.terminated.any()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Fixed(dm_env.restart(0.0)), "began a new episode, though the last had not ended"),
        (Fixed((0.0, 1.0, False, {})), "returns a TimeStep"),
        (Fixed(observation={"a": specs.StringArray((2,))}), r"observation_spec\(\)\['a'\] is Str"),
    ],
)
def test_a_fault_is_explained(env, message):
    with pytest.raises(TenonError, match=message):
        collect(env, 1)


@pytest.mark.parametrize(
    ("spec", "space"),
    [
        (specs.Array((2,), float), spaces.Box(-np.inf, np.inf, (2,), np.float64)),
        (specs.Array((), np.int8), spaces.Box(-128, 127, (), np.int8)),
        (specs.Array((2,), bool), spaces.Box(0, 1, (2,), np.bool_)),
        (specs.BoundedArray((2,), "f", 0, [1, 2]), spaces.Box(0, np.float32([1, 2]))),
        (specs.BoundedArray((), int, -1, 1), spaces.Discrete(3, start=-1)),
        (specs.BoundedArray((), int, 0, 10**6), spaces.Box(0, 10**6, (), np.int64)),
        (specs.DiscreteArray(5000), spaces.Discrete(5000)),
        ([specs.DiscreteArray(2)], spaces.Tuple([spaces.Discrete(2)])),
    ],
)
def test_specs_become_spaces(spec, space):
    assert from_spec(spec, "it") == space
    assert from_spec(spec, "it").dtype == space.dtype


def test_a_string_may_be_observed():
    def seen(text):
        env = Fixed(observation=specs.StringArray(()), first=text)
        return collect(env, 1).view.observation[0].tolist()

    assert seen("go left") == seen(np.array("go left", object)) != seen("go right")


def test_an_action_comes_in_the_specs_own_containers_and_dtypes():
    spec = Pair(specs.DiscreteArray(3, np.int8), [specs.BoundedArray((), np.float64, 2, 4)])
    collect(env := Fixed(action=spec), 1, behaviour=lambda view, rng: np.zeros((1, 5), "f"))
    assert env.action == Pair(0, [3.0])
    spec.gear.validate(env.action.gear)
    spec.pedals[0].validate(env.action.pedals[0])


def test_the_generator_of_a_control_task_is_seeded():
    env = Fixed()
    env.task = namedtuple("Task", "random")(np.random.RandomState())
    checked(env, "env is").reset(seed=3)
    assert env.task.random.rand() == np.random.RandomState(3).rand()


def test_one_simulator_in_two_wrappers_is_noticed():
    one = TimeSteps()
    with pytest.raises(TenonError, match="the same environment twice"):
        tenon.Agent(lambda: Wrapper(one), tenon.PPO())
