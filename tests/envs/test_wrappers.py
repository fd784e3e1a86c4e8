from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    TimeLimit,
    TransformObservation,
    TransformReward,
    vector,
)

import tenon
from tenon import TenonError, TenonWarning
from tests.environments import Scripted
from tests.support import history, small_ppo


def doubled(env):
    return TransformReward(env, lambda reward: 2 * reward)


def plus_one(env):
    return TransformReward(env, lambda reward: reward + 1)


def left(observation):
    return 0


@pytest.mark.parametrize(
    ("env", "options"), [(Scripted, {"num_envs": 2}), (Scripted(), {}), (Scripted, {"workers": 1})]
)
def test_they_apply_to_each_copy_in_order(env, options):
    Path("mine.py").write_text(
        "import gymnasium\ndef plus_one(env):\n"
        "    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)\n"
    )
    wrappers = [doubled, "mine.py:plus_one", partial(TimeLimit, max_episode_steps=4)]
    with tenon.Agent(env, left, wrappers=wrappers, **options) as agent:
        assert agent.evaluate(2).returns == [12, 12]


def test_they_are_given_again_on_loading():
    tenon.Agent("CartPole-v1", tenon.RandomPlayer(), wrappers=[doubled]).save("agent.tenon")
    with pytest.raises(TenonError, match=r"wrapped in .*doubled.*wrappers="):
        tenon.load("agent.tenon").evaluate(1)
    agent = tenon.load("agent.tenon", wrappers=[doubled])
    for result in (agent.evaluate(1), agent.evaluate(1, env="CartPole-v1")):
        assert result.mean == 2 * result.lengths[0]
    result = agent.evaluate(1, env=gym.make("CartPole-v1"))
    assert result.mean == result.lengths[0]
    with pytest.warns(TenonWarning, match=r"doubled.*plus_one"):
        tenon.load("agent.tenon", wrappers=[plus_one]).evaluate(1)


def test_a_checkpoint_never_runs_the_file_that_it_names():
    Path("mine.py").write_text("open('ran', 'w').close()\ndef same(env):\n    return env\n")
    tenon.Agent("CartPole-v1", tenon.RandomPlayer(), wrappers=["mine.py:same"]).save("agent.tenon")
    Path("ran").unlink()
    with pytest.raises(TenonError, match=r"mine\.py:same"):
        tenon.load("agent.tenon").evaluate(1)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("env", "wrappers", "message"),
    [
        (Scripted, doubled, "takes a list"),
        (Scripted, ["TimeLimit"], "Write module:Name"),
        (Scripted, ["gymnasium.wrappers:TimeLimit"], "TimeLimit raised TypeError.*max_episode"),
        (Scripted, [doubled(Scripted())], "is no wrapper"),
        (Scripted, [lambda env: None], "returned None, which is no environment"),
        ("ALE/Pong-v5", [doubled], "obs_type=rgb"),
    ],
)
def test_what_cannot_wrap_is_refused(env, wrappers, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(env, left, wrappers=wrappers)


def frozen(env):
    env = NormalizeObservation(env)
    env.update_running_mean = False
    return env


def in_degrees(env):
    return TransformObservation(env, np.degrees, env.observation_space)


def make_in_degrees():
    return in_degrees(gym.make("CartPole-v1"))


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: NormalizeObservation(Scripted()), "NormalizeObservation"),
        (lambda: TimeLimit(NormalizeReward(Scripted()), 3), "NormalizeReward"),
        (lambda: SyncVectorEnv([lambda: NormalizeObservation(Scripted())]), "NormalizeObservation"),
        (lambda: vector.NormalizeReward(SyncVectorEnv([Scripted])), "NormalizeReward"),
    ],
)
def test_statistics_that_a_checkpoint_would_lose_are_refused_wherever_they_come_in(make, name):
    agent = tenon.Agent(Scripted, small_ppo())
    agent.save("agent.tenon")
    for attempt in (
        lambda: tenon.Agent(make, small_ppo()),
        lambda: agent.evaluate(env=make()),
        lambda: agent.set_env(make),
        lambda: tenon.load("agent.tenon", env=make),
    ):
        with pytest.raises(TenonError, match=f"wrapper {name} .*Tenon normalizes"):
            attempt()


def test_frozen_statistics_are_a_wrapper_like_any_other():
    assert tenon.Agent(Scripted, left, wrappers=[frozen]).evaluate(1).mean == 5


@pytest.mark.parametrize(
    ("env", "wrappers"), [("CartPole-v1", [in_degrees, doubled]), (make_in_degrees, [])]
)
def test_a_policy_says_which_wrappers_it_expects(env, wrappers):
    agent = tenon.Agent(env, small_ppo(), wrappers=wrappers)
    agent.save("agent.tenon")
    loaded, observation = tenon.load("agent.tenon"), np.zeros(4)
    for attempt in (
        lambda: loaded.act(observation),
        lambda: agent.evaluate(1, env=gym.make("CartPole-v1")),
        lambda: tenon.load("agent.tenon", env=gym.make("CartPole-v1")),
        lambda: tenon.compare({"agent": agent}, env=gym.make("CartPole-v1"), episodes=2),
    ):
        with pytest.warns(TenonWarning, match="inside the wrapper TransformObservation[ ,]"):
            attempt()
    loaded.act(observation)
    tenon.load("agent.tenon", wrappers=[in_degrees]).act(observation)
    agent.evaluate(1, env=make_in_degrees())


class Costly(Scripted):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward, 2.0, *rest


@pytest.mark.parametrize("wrappers", [[], [doubled, partial(TimeLimit, max_episode_steps=9)]])
def test_a_third_of_six_values_is_the_cost(wrappers):
    agent = tenon.Agent(Costly, small_ppo(limits={"cost": 20}), wrappers=wrappers)
    assert history(agent, 1)[0]["total/cost"] == agent.evaluate(1).totals["cost"][0] == 10
