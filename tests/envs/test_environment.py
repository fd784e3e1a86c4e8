from pathlib import Path

import gymnasium as gym
import pytest

import tenon
from tenon import TenonError
from tenon.envs.environment import Environment
from tests.environments import Factory, Scripted

SOURCE = """
from dataclasses import dataclass
import gymnasium
from beside_it import ID

@dataclass
class Unused:
    size: "int"

def make(**kwargs):
    return gymnasium.make(ID, **kwargs)
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.syspath_prepend("nowhere")


@pytest.mark.parametrize("path", ["my envs/random.py", r"C:\Users\me\envs.py"])
def test_a_file_is_run_for_its_environment(path):
    # Elsewhere than on Windows, the second is an odd name for a file in this folder.
    if Path(path).is_absolute():
        path = Path("envs.py").absolute()
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(SOURCE)
    Path(path).with_name("beside_it.py").write_text("ID = 'Pendulum-v1'")
    assert Environment(f"{path}:make", {"max_episode_steps": 7}).time_limit() == 7
    with pytest.raises(TenonError, match="Did you mean make"):
        Environment(f"{path}:mkae")


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("Humanoid-v2", {}, "Use Humanoid-v5"),
        ("Pendulum-v0", {}, "Use Pendulum-v1"),
        ("absent.py:Env", {}, "no file absent.py"),
        ("absent.py", {}, "absent.py:Name"),
        ("absent_module:Env-v0", {}, "Importing absent_module"),
        ("CartPole-v1", {"env_kwargs": {"gravity": 1}}, "Making CartPole-v1.*gravity"),
        (42, {}, "no environment"),
        (lambda: None, {}, "returned None"),
        (gym.Env, {}, "has no observation_space"),
        (Scripted(), {"num_envs": 4}, "num_envs=4 can't apply"),
        (Scripted(), {"env_kwargs": {"length": 1}}, "env_kwargs can't apply"),
        ((lambda one: lambda: one)(Scripted()), {}, "the same environment twice"),
    ],
)
def test_a_mistake_about_the_environment_has_a_remedy(env, options, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(env, tenon.PPO(), **options)


def test_only_what_tenon_made_is_closed():
    factory, instance = Factory(lambda _: Scripted()), Scripted()
    with tenon.Agent(factory, tenon.PPO(), num_envs=2) as agent:
        agent.evaluate(2)
        agent.evaluate(1, env=instance)
    tenon.Agent(instance, tenon.PPO()).close()
    # The evaluation has tried two copies out, and then made a new one.
    assert [env.closed for env in factory.made] == [True] * 5
    assert not instance.closed


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("CartPole-v1", max_episode_steps=50),
        lambda: gym.wrappers.TimeLimit(gym.make("CartPole-v1").unwrapped, 50),
        lambda: gym.make_vec("CartPole-v1", 2, "sync", max_episode_steps=50),
    ],
)
def test_the_time_limit_is_found(make):
    assert Environment(make).time_limit() == 50
