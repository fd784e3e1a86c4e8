"""Simulators that raise, lose their numbers, hang or die."""

import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tenon.envs import failures
from tenon.envs.failures import FailureBudget
from tenon.tasks.market import Market
from tenon.training import watchdog
from tests.environments import Drifting, Factory, Scripted, Solver
from tests.support import (
    children,
    collect,
    history,
    learners,
    quick_only,
    small,
    small_ppo,
    weights,
)

RATE = {"max_failure_rate": 0.2}


def rollouts(agent, count, monkeypatch):
    """What its learner is given."""
    taken, (learner,) = [], learners(agent)
    monkeypatch.setattr(learner, "learn", lambda trajectory, *_: taken.append(trajectory))
    for _ in range(count):
        run, rng = agent._run, np.random.default_rng(0)
        run.trainer.take(*run.collector.collect(run.seating.players_by_seed(), rng), rng)
    return taken


def assert_only_good_steps(trajectory):
    valid, now, then = trajectory.valid, trajectory.view[0][0], trajectory.next_view[0][0]
    assert_array_equal(then[valid], now[valid] + 1)
    assert_array_equal(trajectory.reward[valid], then[valid][:, 0])
    assert_array_equal(trajectory.start[valid], now[valid][:, 0] == 0)
    assert_array_equal(trajectory.terminated[valid], then[valid][:, 0] == 5)
    assert np.isfinite([now, then]).all()


@pytest.mark.parametrize("fault", ["raises", "observation", "reward"])
def test_by_default_a_failure_is_an_error_that_names_the_setting(fault):
    with pytest.raises(TenonError, match=r"(?s)at step 3.*max_failure_rate"):
        tenon.Agent(Solver, small_ppo(), env_kwargs={"fault": fault}).learn(1)


@pytest.mark.parametrize("fault", ["raises", "observation", "reward", "raises in reset"])
def test_the_copy_is_made_again_and_no_bad_step_is_learnt_from(fault, monkeypatch, caplog):
    make = Factory(lambda _: Solver(fault))
    agent = tenon.Agent(make, small_ppo(**RATE))
    (trajectory,) = rollouts(agent, 1, monkeypatch)
    assert_only_good_steps(trajectory)
    broken, metrics = [env for env in make.made if env.is_broken], agent._run.collector.report()
    assert len(broken) == len(make.made) - 8 == metrics["env_failures"] == len(caplog.records) > 3
    assert all(env.closed for env in broken)
    assert (~trajectory.valid).sum() == (0 if "reset" in fault else len(broken))
    assert (metrics["episode_return"], metrics["episode_length"]) == (15, 5)
    assert ("Traceback" in caplog.text) == ("raises" in fault)


@pytest.mark.parametrize("fault", quick_only(["exits", "hangs", "exits in reset"], "exits"))
def test_a_lost_worker_is_replaced(fault, monkeypatch, caplog):
    before, timeout = children(), 3 if fault == "hangs" else None
    settings, kwargs = small_ppo(**RATE, step_timeout=timeout), {"fault": fault, "every": 11}
    with tenon.Agent(
        Solver, settings, env_kwargs=kwargs, num_envs=2, workers=2 - bool(timeout)
    ) as agent:
        for trajectory in rollouts(agent, 2, monkeypatch):
            assert_only_good_steps(trajectory)
        assert agent._run.collector.report()["env_failures"] == len(caplog.records) > 0
    assert ("step_timeout=3" if timeout else "exit code 3") in caplog.text
    assert set(children()) <= set(before)


@pytest.mark.slow
def test_a_worker_lost_in_one_copys_reset_ends_its_other_episodes(monkeypatch):
    class Uneven(Solver):
        def step(self, action):
            *rest, _, info = super().step(action)
            return *rest, self.time == 2 and self.is_short, info

        def reset(self, *, seed=None, options=None):
            self.is_short = seed % 2 == 0
            return super().reset(seed=seed)

    settings, kwargs = small_ppo(**RATE, step_timeout=99), {"fault": "exits in reset", "every": 11}
    with tenon.Agent(Uneven, settings, env_kwargs=kwargs, num_envs=2, workers=1) as agent:
        taken = rollouts(agent, 4, monkeypatch)
    assert not all(trajectory.valid.all() for trajectory in taken)
    for trajectory in taken:
        assert_only_good_steps(trajectory)


@pytest.mark.parametrize("name", quick_only(["PPO", "SAC", "DQN"], "PPO"))
def test_a_run_with_failures_logs_them_and_resumes_exactly(name):
    unbroken = tenon.Agent(Solver, small(name, **RATE), run_dir="run").learn(256)
    log = Path("run/failures.log").read_text()
    assert log.count("ArithmeticError: the solver diverged") > 10
    resumed = tenon.load("run", env=Solver)
    counts = [history(agent, 256)[-1]["env_failures"] for agent in (resumed, unbroken)]
    assert counts[0] == counts[1] > log.count("Traceback")
    assert_array_equal(weights(resumed), weights(unbroken))


def test_failures_past_the_rate_end_the_run_even_after_a_long_calm():
    budget = FailureBudget(0.001)
    for _ in range(100):
        budget.earn(1000)
        budget.spend("a rare one")
    budget.earn(10**9)
    for _ in range(20):
        budget.spend("one of a burst")
    with pytest.raises(TenonError, match=r"max_failure_rate=0.001 allows: 121 times.*: the last"):
        budget.spend("the last")


def test_a_breach_of_the_interface_stays_an_error():
    class Shapeless(Solver):
        def step(self, action):
            return np.zeros(3), *super().step(action)[1:]

    with pytest.raises(TenonError, match=r"shape \(3,\) came.$"):
        tenon.Agent(Shapeless, small_ppo(**RATE)).learn(1)


def test_an_evaluation_plays_a_failed_episode_again_and_counts_it_apart():
    agent = tenon.Agent(Solver, small_ppo(**RATE))
    with pytest.warns(TenonWarning, match="failed in [345] of 1[234] episodes"):
        result, recorded = agent.evaluate(9), agent.record(9)
    assert (result.returns, result.lengths) == ([15] * 9, [5] * 9)
    assert result.failures >= 3
    assert recorded.returns == result.returns


@pytest.mark.parametrize("place", ["making", "reset", "step"])
def test_a_simulator_that_is_down_is_waited_for_up_to_a_minute(place, monkeypatch):
    class Remote(Drifting):
        def __init__(self):
            super().__init__()
            require_it_up("making")

        def reset(self, **options):
            require_it_up("reset")
            return super().reset(**options)

        def step(self, action):
            if self.steps == 3 and outages:
                clock["down until"] = clock["now"] + outages.pop()
            require_it_up(place)
            return super().step(action)

    def require_it_up(where):
        if where == place and clock["now"] < clock["down until"]:
            raise ConnectionRefusedError

    def sleep(seconds):
        pauses.append(seconds)
        clock["now"] += seconds

    clock, outages, pauses = {"now": 0, "down until": 0}, [3], []
    monkeypatch.setattr(failures.time, "sleep", sleep)
    settings = small_ppo(max_failure_rate=0.001, rollout_steps=4)
    agent = tenon.Agent(Remote, settings, num_envs=32).learn(1024)
    assert (agent.steps >= 1024, pauses == sorted(pauses), 3 <= sum(pauses) < 7) == (True,) * 3
    outages.append(1000)
    with pytest.raises(TenonError, match="with 60 seconds of waiting"):
        tenon.Agent(Remote, settings, num_envs=32).learn(1024)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_terminal_observation_may_be_anything(mode):
    def make():
        return Scripted(
            observe=lambda env: [np.nan if env.time == 5 else env.time],
            reward=lambda env, _: -100.0 * (env.time == 4),
        )

    env = make if mode is None else lambda: SyncVectorEnv([make] * 2, autoreset_mode=mode)
    trajectory = collect(env, 12)
    assert set(trajectory.reward[trajectory.terminated]) == {-100}
    assert np.isfinite([trajectory.view[0][0], trajectory.next_view[0][0]]).all()


def test_without_a_timeout_a_long_wait_is_warned_of(monkeypatch):
    def until_warned(env, action):
        assert said.wait(60)
        return 0.0

    said, messages = threading.Event(), []
    monkeypatch.setattr(watchdog, "SECONDS", 0.01)
    monkeypatch.setattr(watchdog, "warn", lambda text: (messages.append(text), said.set()))
    tenon.Agent(lambda: Scripted(reward=until_warned), small_ppo()).learn(1)
    (message,) = messages
    assert "set step_timeout" in message


def test_an_evaluation_has_the_timeout():
    agent = tenon.Agent(Drifting, small_ppo(step_timeout=1), workers=1)
    with agent, pytest.raises(TenonError, match="step_timeout=1"):
        agent.evaluate(1, env=lambda: Solver("hangs", every=1))


def test_a_game_drops_the_moves_that_were_open(monkeypatch):
    class Shaky(Market):
        def step(self, action):
            self.moves += 1
            assert self.moves != self.last_move
            super().step(action)

        def reset(self, seed=None, options=None):
            self.moves, self.last_move = 0, 7 + seed % 3
            super().reset(seed, options)

    agent = tenon.Agent(Shaky, small_ppo(**RATE), num_envs=1)
    (trajectory,) = rollouts(agent, 1, monkeypatch)
    assert agent._run.collector.report()["env_failures"] > 2
    assert not (trajectory.terminated | trajectory.truncated).any()
    goes_on = trajectory.valid[1:] & ~trajectory.start[1:]
    for now, then in zip(trajectory.view[0], trajectory.next_view[0], strict=True):
        assert_array_equal(then[:-1][goes_on], now[1:][goes_on])
    assert trajectory.start[1:].sum() > 4


@pytest.mark.parametrize("env", ["tenon/JaxCartPole-v0", lambda: gym.make_vec("CartPole-v1", 2)])
def test_copies_that_cannot_be_made_again_refuse_the_setting(env):
    with pytest.raises(TenonError, match="max_failure_rate can't apply"):
        tenon.Agent(env, tenon.PPO(**RATE))
