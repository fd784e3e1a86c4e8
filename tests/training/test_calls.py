"""What `call_env` and `set_env` ask for holds in every copy, at a cost that doesn't grow."""

import threading
from pathlib import Path

import numpy as np
import pytest

import tenon
from tenon import TenonError, TenonWarning
from tests.environments import Paying
from tests.support import history, learners, quick_only, small, small_ppo


class Tunable(Paying):
    """It pays the level, the gains and the walls together, and fails at its tenth step."""

    calls = 0

    def __init__(self, level=9, fails=False):
        super().__init__(level)
        self.gains, self.walls, self.sign, self.fails = {}, 0, 1, fails

    def step(self, action):
        assert not (self.fails and self.steps == 10)
        observation, level, *rest = super().step(action)
        return observation, self.sign * (level + sum(self.gains.values()) + self.walls), *rest

    def read(self, offset=0):
        Tunable.calls += 1
        return self.level + offset

    def set_gain(self, name, value):
        Tunable.calls += 1
        self.gains[name] = 2 * value

    def set_gains(self, gains):
        self.gains = gains

    def add_wall(self):
        self.walls += 1

    def flip(self):
        self.sign = -self.sign


def rest(observation):
    return [0.0]


PLACES = {
    "here": ({}, {}),
    "in a worker": ({"workers": 1}, {}),
    "under a timeout": ({"workers": 1}, {"step_timeout": 60}),
}


@pytest.mark.parametrize("place", quick_only(PLACES, "here", "in a worker"))
def test_a_copy_that_has_failed_comes_back_at_the_level(place):
    options, settings = place
    algorithm = small_ppo(max_failure_rate=0.5, **settings)
    with tenon.Agent(Tunable, algorithm, env_kwargs={"fails": True}, **options) as agent:
        agent.call_env("set_level", 3)
        metrics = history(agent, 256)[-1]
    assert (metrics["episode_return"], metrics["env_failures"] > 8) == (3, True)


def test_arguments_and_results_are_taken_as_they_are_at_the_call():
    agent, gains = tenon.Agent(Tunable, small_ppo()), {"a": 1}
    agent.call_env("set_gains", gains)
    gains["a"] = 100
    agent.call_env("gains")[0]["a"] = 100
    assert history(agent, 1)[0]["episode_return"] == agent.evaluate(2).mean == 10
    with pytest.raises(TenonError, match=r"level is an attribute.*set_wrapper_attr"):
        agent.call_env("level", 3)
    agent.call_env("set_wrapper_attr", "level", 0)
    assert agent.call_env("level") == [0] * 8


@pytest.mark.parametrize("copies", [1, 2])
def test_new_copies_get_few_of_many_calls_that_read_or_overwrite(copies):
    agent = tenon.Agent(Tunable, rest, num_envs=copies)
    for number in range(1000):
        assert agent.call_env("read")[0] + number == agent.call_env("read", number)[0]
        agent.call_env("set_gain", "ab"[number % 2], number)
    assert agent.evaluate(2).mean == 9 + 2 * (998 + 999)
    agent.close()
    Tunable.calls = 0
    assert agent.evaluate(2).mean == 9 + 2 * (998 + 999)
    assert Tunable.calls < 200


@pytest.mark.parametrize(("name", "expected"), [("add_wall", 9 + 96), ("flip", 9)])
def test_calls_that_add_up_are_all_kept(name, expected):
    agent = tenon.Agent(Tunable, rest, num_envs=2)
    for _ in range(96):
        agent.call_env(name)
    assert agent.evaluate(2).mean == expected


def test_calls_whose_effect_lies_outside_the_environment_are_all_kept():
    class Remote(Paying):
        def heat(self, amount):
            servers[id(self)] = servers.get(id(self), 0) + amount
            alive.append(self)

        def step(self, action):
            self.level = servers[id(self)]
            return super().step(action)

    servers, alive, agent = {}, [], tenon.Agent(Remote, rest, num_envs=2)
    for _ in range(100):
        agent.call_env("heat", 1)
    assert agent.evaluate(2).mean == 100


def test_a_call_that_cannot_be_saved_or_might_undo_an_argument_is_said_to_be_lost():
    agent = tenon.Agent(Tunable, small_ppo())
    agent.call_env("set_level", 3)
    agent.save("agent.tenon")
    with pytest.warns(TenonWarning, match="had call_env with set_level"):
        assert tenon.load("agent.tenon", env=Tunable, env_kwargs={"level": 1}).evaluate(1).mean == 1
    agent.call_env("set_wrapper_attr", "lock", threading.Lock())
    agent.save("agent.tenon")
    with pytest.warns(TenonWarning, match="had call_env with set_level, set_wrapper_attr"):
        assert tenon.load("agent.tenon", env=Tunable).evaluate(1).mean == 9


def test_set_env_with_the_task_that_it_has_changes_nothing():
    def make(config):
        return Paying(config["level"])

    config, settings = {"level": 2, "table": np.arange(3)}, small("DQN", warmup_steps=10**6)
    agent = tenon.Agent(make, settings, env_kwargs={"config": config}, run_dir="run").learn(1)
    (learner,), before = learners(agent), Path("run/latest.tenon").read_bytes()
    rows = len(learner.replay)
    agent.set_env(env_kwargs={"config": {"table": np.arange(3), "level": 2.0}})
    agent.set_env(make, env_kwargs={"config": config})
    assert len(learner.replay) == rows > 0
    assert Path("run/latest.tenon").read_bytes() == before

    config["level"] = 5
    agent.set_env(env_kwargs={"config": config})
    assert (len(learner.replay), agent.evaluate(1).mean) == (0, 5)
    earlier = tenon.load("run/latest-stage-0.tenon", env=make)
    assert len(learners(earlier)[0].replay) == rows


def test_a_function_that_reads_the_scripts_level_is_another_task_when_that_changes():
    def make():
        return Paying(level)

    level = 1
    agent = tenon.Agent(make, small_ppo())
    level = 2
    agent.set_env(make)
    assert history(agent, 1)[0]["episode_return"] == 2
