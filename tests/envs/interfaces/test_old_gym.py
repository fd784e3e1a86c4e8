"""With Gym 0.26, which still runs environments that were written for earlier releases."""

import copy
from pathlib import Path

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward

import tenon
from tenon import TenonError
from tenon.envs.adapters.spaces import from_gym
from tenon.envs.environment import Environment
from tenon.envs.kinds import checked, core_of
from tests.environments import Scripted
from tests.envs.interfaces import twins
from tests.envs.interfaces.twins import LIMIT, OldProtocol, Twin, Walk, declare
from tests.support import NAMES, collect, small


class Old(OldProtocol, gym.Env):
    def __init__(self, spaces=gym.spaces):
        super().__init__()
        declare(self, spaces)


class Limited(Old):
    """It does what the TimeLimit of Gym 0.21 does."""

    def step(self, action):
        observation, reward, done, info = super().step(action)
        if self.time == LIMIT:
            done, info = True, {"TimeLimit.truncated": not done}
        return observation, reward, done, info


class SeededByReset(Limited):
    """As from Gym 0.22 to 0.25"""

    seed = None

    def reset(self, *, seed=None, return_info=False, options=None):
        Walk.seed(self, seed)
        return (self.begin(), {}) if return_info else self.begin()


class New(Old):
    """As in Gym 0.26"""

    reset, step = Twin.reset, Twin.step


class Unmigrated(OldProtocol, gymnasium.Env):
    def __init__(self, spaces=spaces):
        super().__init__()
        declare(self, spaces)


class Passing(gym.Wrapper):
    def reset(self, **keywords):
        return self.env.reset(**keywords)


class Converting(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        self.env.seed(seed)
        return self.env.reset(), {}

    def step(self, action):
        observation, reward, done, info = self.env.step(action)
        return observation, reward, done, False, info


def with_old_spaces():
    declare(env := Twin(), gym.spaces)
    return env


FORMS = {
    "0.21": Limited,
    "0.21 in a wrapper that takes any keyword": lambda: Passing(Limited()),
    "0.21 with Gymnasium's spaces": lambda: Limited(spaces),
    "0.25": SeededByReset,
    "0.25 in a wrapper": lambda: Passing(SeededByReset()),
    "0.26": New,
    "0.26 by gym.make": lambda: gym.make(gym.envs.registration.EnvSpec("New-v0", New)),
    "a gymnasium.Env in Gymnasium's wrappers": lambda: TransformReward(
        TimeLimit(Unmigrated(), LIMIT), float
    ),
    "the same with Gym's spaces": lambda: TimeLimit(Unmigrated(gym.spaces), LIMIT),
    "the same by an id": gymnasium.envs.registration.EnvSpec(
        "Unmigrated-v0", Unmigrated, max_episode_steps=LIMIT
    ),
    "the same in the user's own adapter": lambda: TimeLimit(Converting(Unmigrated()), LIMIT),
    "only the spaces are old": with_old_spaces,
}


@pytest.mark.parametrize("env", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_transitions_of_its_gymnasium_twin(env):
    twins.assert_same_transitions(env)


def test_it_trains_resumes_and_evaluates_like_its_twin():
    twins.assert_trains_like(lambda: Limited)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_does_so_with_workers(name):
    twins.assert_trains_like(lambda: Limited, settings=small(name), workers=1)


def test_it_passes_the_check():
    twins.assert_passes_check(f"{__name__}:Limited")


def test_a_gymnasium_environment_is_left_as_it_is():
    env = TimeLimit(core := Twin(), LIMIT)
    assert checked(env, "env is") is env
    assert env.env is core


def test_the_adapter_stands_for_its_environment():
    class Shown(Old):
        metadata = {"render.modes": ["ansi"], "video.frames_per_second": 7}  # noqa: RUF012
        level = 1

        def render(self, mode="human"):
            return mode

        def close(self):
            self.level = None

    core = Shown()
    env = TimeLimit(checked(Passing(core), "env is"), 3)
    assert core_of(env) is core
    assert env.metadata["render_modes"] == ["ansi"]
    assert env.metadata["render_fps"] == 7
    core.render_mode = "ansi"
    assert env.render() == "ansi"
    env.set_wrapper_attr("level", 2)
    assert core.level == env.get_wrapper_attr("level") == 2
    assert not env.has_wrapper_attr("absent")
    assert core_of(copy.deepcopy(env)) is not core
    core.action_space = gym.spaces.Discrete(2)
    assert env.action_space == spaces.Discrete(2)
    env.close()
    assert core.level is None


def test_one_simulator_in_two_wrappers_is_noticed():
    one = Old()
    with pytest.raises(TenonError, match="the same environment twice"):
        tenon.Agent(lambda: Passing(one), tenon.PPO())


def test_gyms_time_limit_is_found():
    assert Environment(Passing(gym.wrappers.TimeLimit(New(), 50))).time_limit() == 50


@pytest.mark.parametrize("base", [gym.Env, gymnasium.Env])
def test_without_a_seed_method_the_generator_is_seeded(base):
    class Drawing(base):
        observation_space, action_space = spaces.Box(0, 1), spaces.Discrete(2)

        def reset(self):
            return self.np_random.random(1)

    env = checked(Drawing(), "env is")
    assert env.reset(seed=5)[0] == np.random.default_rng(5).random(1)


def test_an_observation_is_not_mistaken_for_one_with_info():
    class Pair(Scripted):
        def reset(self):
            return 1, {"a": 0}

    space = spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(2))])
    assert checked(Pair(space), "env is").reset() == ((1, {"a": 0}), {})


def test_a_forgotten_info_is_not_taken_for_the_old_interface():
    class Forgetful(New):
        def step(self, action):
            return super().step(action)[:4]

    with pytest.raises(TenonError, match="step returned 4 values"):
        collect(Forgetful, 1, behaviour=twins.last_legal)


def test_gyms_vector_environment_is_refused_with_a_remedy():
    with pytest.raises(TenonError, match=r"old Gym\. Pass the class or function that makes one"):
        Environment(gym.vector.SyncVectorEnv([New] * 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.Box(np.float32([0, -np.inf]), np.float32([1, 2])),
        lambda x: x.Box(0, 255, (4, 4, 3), np.uint8),
        lambda x: x.Box(-1, 1, (), np.float64),
        lambda x: x.Discrete(3, start=-1),
        lambda x: x.MultiDiscrete([[2, 3], [4, 5]]),
        lambda x: x.MultiBinary([2, 3]),
        lambda x: x.Dict([("b", x.Tuple([x.Discrete(2)])), ("a", x.MultiBinary(2))]),
        lambda x: x.Text(5, min_length=2, charset="abc"),
        lambda x: x.Sequence(x.Discrete(2)),
        lambda x: x.Graph(x.Box(0, 1, (2,)), None),
        lambda x: x.Graph(x.Box(0, 1, (2,)), x.Discrete(2)),
    ],
)
def test_spaces_are_converted(make):
    converted, expected = from_gym(make(gym.spaces)), make(spaces)
    assert converted == expected
    assert converted.dtype == expected.dtype
    assert not isinstance(expected, spaces.Dict) or list(converted) == ["b", "a"]


def test_a_subclass_of_a_space_is_converted():
    assert from_gym(type("Moves", (gym.spaces.Discrete,), {})(4)) == spaces.Discrete(4)


def test_an_id_that_a_file_registers_with_gym(monkeypatch):
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.envs.registry))
    monkeypatch.syspath_prepend("nowhere")
    Path("walks.py").write_text(
        f"import gym\ngym.register('Walk-v2', '{__name__}:Old', max_episode_steps={LIMIT})"
    )
    twins.assert_same_transitions("walks.py:Walk-v2")
    assert Environment("Walk-v2").registered_id == "Walk-v2"
    assert Environment("Walk-v2", {"max_episode_steps": 9, "spaces": spaces}).time_limit() == 9
    with pytest.raises(TenonError, match="Use Walk-v2"):
        Environment("Walk-v1")


def test_gyms_own_ids_do_not_replace_gymnasiums():
    assert type(core_of(Environment("CartPole-v1").first())).__module__.startswith("gymnasium.")
    with pytest.raises(TenonError, match="Use Humanoid-v5"):
        Environment("Humanoid-v2")
