import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_array_equal

import tenon
from examples.curriculum import ALGORITHM, LAST_LEVEL, Maze, learn_level_by_level
from tenon import TenonError, TenonWarning
from tenon.settings.config import read_config
from tests.environments import Drifting, Paying
from tests.home_made import Script
from tests.support import command, history, learners, quick_only, small, small_ppo, weights


class PayingGame(Script):
    def __init__(self, level=9):
        super().__init__([("A", {}, {})])
        self.set_level(level)

    def set_level(self, level):
        self.steps = [("A", {"A": level}, {"A": "die"})]


def test_the_folder_and_the_returns_belong_to_the_new_task():
    agent = tenon.Agent(first := partial(Paying, level=5), small_ppo(), run_dir="run").learn(256)
    agent.set_env(env_kwargs={"level": 2})
    assert read_config(Path("run/settings.toml"))["env_kwargs"] == {"level": 2}
    assert not Path("run/best.tenon").exists()
    (metrics,) = history(agent, 1)
    assert (metrics["episode_return"], metrics["stage"], agent.evaluate(1).mean) == (2, 1, 2)
    best, earlier = (tenon.load(f"run/best{x}.tenon", env=first) for x in ("", "-stage-0"))
    assert [(x.steps, x.evaluate(1).mean) for x in (best, earlier)] == [(384, 2), (128, 5)]
    assert command("train --config run/settings.toml --steps 1 --out again") == 0
    with pytest.warns(TenonWarning, match="set_env had moved this run"):
        tenon.load("run", env=Paying)

    agent.set_env(lambda: Paying(1))
    assert command("train --config run/settings.toml --out third") == 1
    for wrong, message in (("CartPole-v1", "start_from"), (None, "needs another env")):
        with pytest.raises(TenonError, match=message):
            agent.set_env(wrong)
    assert history(agent, 1)[0]["episode_return"] == 1


@pytest.mark.parametrize("name", quick_only(["PPO", "DQN", "SAC"], "PPO"))
def test_a_run_that_is_killed_in_its_second_stage_resumes_to_the_same_weights(name):
    def promote(metrics):
        if metrics["steps"] == 512:
            whole.set_env(env_kwargs={"end_chance": 0.2})
            shutil.copytree("run", "killed")

    whole = tenon.Agent(Drifting, small(name), run_dir="run")
    whole.learn(1536, callback=promote)
    resumed = tenon.load("killed", env=Drifting, run_dir="killed").learn(1024)
    assert_array_equal(weights(resumed), weights(whole))


def test_replay_is_of_the_new_task_alone():
    agent = tenon.Agent(Paying, small("DQN", prioritized=True, warmup_steps=10**6)).learn(1)
    agent.set_env(env_kwargs={"level": 2})
    (learner,) = learners(agent.learn(1))
    assert set(learner.replay.snapshot()["columns"]["reward"]) == {0, 2}


PLACES = {
    "copies": (Paying, 0),
    "a game": (PayingGame, 0),
    "a vector": (lambda: SyncVectorEnv([Paying] * 8), 0),
    "a worker": (Paying, 1),
    "a game in a worker": (PayingGame, 1),
}


@pytest.mark.parametrize("place", quick_only(PLACES, "copies", "a game", "a vector", "a worker"))
def test_a_call_reaches_every_copy_and_those_made_later(place):
    env, workers = place
    with tenon.Agent(env, small("DQN", warmup_steps=10**6), workers=workers) as agent:
        assert agent.evaluate(2).mean == 9
        assert agent.call_env("set_level", 2) == [None if env is PayingGame else 9] * 8
        assert history(agent, 1)[0]["episode_return"] == agent.evaluate(2).mean == 2
        agent.call_env("set_level", level=3)
        assert agent.evaluate(2).mean == 3
        with pytest.raises(TenonError, match="no method 'set_levle'"):
            agent.call_env("set_levle")
        agent.save("agent.tenon")
    assert tenon.load("agent.tenon", env=env).evaluate(1).mean == 3


def test_a_partials_keywords_stay_its_own_and_a_call_may_need_an_episode():
    class Reading(Paying):
        def where(self):
            return self.position

    agent = tenon.Agent(partial(Reading, level=3), small_ppo())
    assert agent.evaluate(1, env=Reading).mean == 9
    assert len(agent.call_env("where")) == len(agent.call_env("set_level", 2)) == 8
    assert agent.evaluate(1).mean == agent.evaluate(1, env=partial(Reading)).mean == 2
    agent.set_env(env_kwargs={"level": 5})
    assert agent.evaluate(1).mean == 5
    with pytest.raises(TenonError, match="trains on 8 environments"):
        agent.set_env(Reading())


def test_a_jax_environment_is_changed_by_its_arguments():
    with pytest.raises(TenonError, match="set_env"):
        tenon.Agent("tenon/JaxCartPole-v0", small_ppo()).call_env("reset")


def test_other_bounds_of_a_standardized_observation_change_nothing():
    def make(high):
        env = Drifting()
        env.observation_space = spaces.Box(0, high, (2,))
        return env

    agent = tenon.Agent(partial(make, 2000), small_ppo()).learn(1)
    agent.save("agent.tenon")
    wider = tenon.load("agent.tenon", env=partial(make, 4000))
    assert wider.evaluate(2) == agent.evaluate(2) == agent.evaluate(2, env=partial(make, 4000))
    assert_array_equal(weights(wider.learn(1)), weights(agent.learn(1)))
    assert wider.observation_space.high[0] == 4000
    with pytest.raises(TenonError, match="The agent knows observation as"):
        tenon.Agent(make(2000), tenon.PPO(normalize_observations=False)).evaluate(env=make(4000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The run has stalled")
@pytest.mark.parametrize("seed", range(3))
def test_a_curriculum_solves_a_maze_that_its_last_level_alone_does_not(seed):
    pupil = tenon.Agent(Maze, ALGORITHM, env_kwargs={"level": 1}, seed=seed)
    assert learn_level_by_level(pupil, 1e5).evaluate(env=partial(Maze, LAST_LEVEL)).mean == 1
    unhelped = tenon.Agent(Maze, replace(ALGORITHM, curiosity=None), seed=seed)
    with pytest.warns(tenon.TenonWarning, match="only learn to do nothing"):
        assert unhelped.learn(1e5).evaluate().mean == 0
