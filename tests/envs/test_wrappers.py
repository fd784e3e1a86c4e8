from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.wrappers import TimeLimit, TransformReward

import tenon
from tenon import TenonError, TenonWarning
from tests.environments import Scripted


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
