"""Laws of the task that is played, over drawn environments, features and sequences of calls."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tenon
from tenon.envs import failures
from tests.environments import Drifting, Paying
from tests.support import history, small_ppo

SEEDED = {"derandomize": True, "database": None, "deadline": None}


@pytest.fixture(autouse=True, scope="module")
def without_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(failures, "_PAUSES", [0] * len(failures._PAUSES))
        yield


class Course(Paying):
    """It pays its level and its walls. A brittle one fails at its seventh step."""

    def __init__(self, level=0, is_brittle=False):
        super().__init__(level)
        self.walls, self.is_brittle = [], is_brittle

    def add_wall(self, height):
        self.walls.append(height)

    def total(self):
        return self.level + sum(self.walls)

    def step(self, action):
        assert not (self.is_brittle and self.steps == 6)
        observation, _, *rest = super().step(action)
        return observation, self.total(), *rest


MOVES = st.lists(
    st.tuples(
        st.sampled_from(
            ["set_level", "add_wall", "set_env", "anneal", "load", "policy", "close", "learn"]
        ),
        st.integers(1, 5),
    ),
    min_size=2,
    max_size=7,
)


def assert_one_task(moves, is_brittle, workers):
    """Beside a model of the task in two numbers."""
    level = walls = 0
    algorithm, kwargs = small_ppo(max_failure_rate=0.9), {"is_brittle": is_brittle}
    agent = tenon.Agent(Course, algorithm, env_kwargs=kwargs, workers=workers)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        for text in ("The environment failed", "Starting new episodes", "Only a policy"):
            warnings.filterwarnings("ignore", text)
        for move, number in moves:
            if move == "set_env":
                agent.set_env(env_kwargs={"level": number})
                level, walls = number, 0
            elif move == "add_wall":
                agent.call_env(move, number)
                walls += number
            elif move in ("set_level", "anneal"):
                for level in range(number - 40 * (move == "anneal"), number + 1):
                    agent.call_env("set_level", level)
            elif move in ("load", "policy"):
                agent.save(file := Path(folder, "agent.tenon"), policy_only=move == "policy")
                agent.close()
                agent = tenon.load(file, env=Course, workers=workers)
            elif move == "close":
                agent.close()
            else:
                assert history(agent, 1)[0]["episode_return"] == level + walls
            assert set(agent.call_env("total")) == {level + walls}
        assert agent.evaluate(9).returns == [level + walls] * 9
        assert history(agent, 1)[0]["episode_return"] == level + walls
        agent.close()


@settings(max_examples=20, **SEEDED)
@given(MOVES, st.booleans())
def test_failures_evaluation_and_loading_never_change_the_task(moves, is_brittle):
    assert_one_task(moves, is_brittle, workers=0)


@pytest.mark.slow
@settings(max_examples=15, **SEEDED)
@given(MOVES, st.booleans())
def test_workers_never_change_the_task(moves, is_brittle):
    assert_one_task(moves, is_brittle, workers=1)


class Weather(Drifting):
    """Its seed, the number of its resets, or both decide an episode, and some fail."""

    def __init__(self, walks, is_noisy, failing):
        super().__init__(end_chance=0.2)
        self.walks, self.is_noisy, self.failing, self.day = walks, is_noisy, failing, 0

    def reset(self, *, seed=None, options=None):
        self.day += self.walks
        self.is_doomed = self.failing == "by seed" and seed % 4 == 0
        return super().reset(seed=self.day + 1000 * seed * self.is_noisy)

    def step(self, action):
        assert not self.is_doomed
        assert not (self.failing == "by chance" and np.random.random() < 0.02)
        return super().step(np.zeros(1))


@pytest.mark.filterwarnings("ignore:The environment failed")
@settings(max_examples=25, **SEEDED)
@given(
    st.sampled_from([(True, True), (True, False), (False, True)]),
    st.sampled_from([None, "by seed", "by chance"]),
    st.sampled_from([1, 8]),
    st.integers(0, 99),
)
def test_players_that_act_alike_differ_by_zero_on_distinct_episodes(kind, failing, copies, seed):
    np.random.seed(seed)
    kwargs = {"walks": kind[0], "is_noisy": kind[1], "failing": failing}
    agent = tenon.Agent(
        Weather, small_ppo(max_failure_rate=0.9), env_kwargs=kwargs, num_envs=copies
    )
    result = tenon.compare(
        {"agent": agent, "rule": lambda _: [0], "again": agent}, episodes=8, seed=seed
    )
    assert result.is_paired
    assert result.difference("agent", "rule") == result.difference("agent", "again") == (0, 0, 0)
    assert len(set(result.evaluations["agent"][0].returns)) == 8
