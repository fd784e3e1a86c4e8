"""Limits in a task whose episodes don't end."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import tenon
from examples.limits import Pump
from tenon import TenonWarning
from tenon.learners.limits import Controller, Window
from tenon.replay.episode_totals import InfoTotals
from tenon.replay.trajectory import Trajectory
from tests.support import learners, small

CUT, COPIES, STEPS = 1000, 2, 50


def play(window, totals, cost, ends=False):
    """Adds a rollout with this cost at each step, and returns the expected total and the period."""
    never = np.zeros((STEPS, COPIES), bool)
    ended, start = never.copy(), never.copy()
    ended[-1], start[0] = ends, ends
    costs = {"cost": np.full(never.shape, cost)}
    totals.add(Trajectory(*[None] * 6, start, never, ended, ~never, costs))
    rollout = np.array([cost * never.size, ended.sum(), never.size])
    (total,), period = window.add(rollout, totals, 512, CUT)
    return total, period


@pytest.mark.parametrize("earlier_episodes", [0, 30])
def test_the_total_is_that_of_the_cut_episode_and_the_window_levels_off(earlier_episodes):
    window, totals = Window(np.zeros((0, 3))), InfoTotals(["cost"])
    for _ in range(earlier_episodes):
        assert play(window, totals, 0.5, ends=True)[0] == pytest.approx(0.5 * STEPS)
    for _ in range(300):
        result = play(window, totals, 0.5)
    assert result == pytest.approx((0.5 * CUT, CUT * COPIES))
    assert len(window.rollouts) == 2 * CUT // STEPS


@pytest.mark.parametrize(("offset", "bound"), [(0, 250), (-1, -750)])
def test_the_multiplier_settles_where_the_limit_is_just_kept(offset, bound):
    window, totals, controller = Window(np.zeros((0, 3))), InfoTotals(["cost"]), Controller()
    multiplier, settings = 0.0, tenon.PPO()
    for _ in range(5000):
        total, period = play(window, totals, 1 / (1 + multiplier) + offset)
        multiplier = controller.step(total, bound, STEPS * COPIES / period, settings)
    # 1000 / (1 + 3) = 250
    assert multiplier == pytest.approx(3, rel=0.02)


def test_a_longer_time_limit_is_the_cut():
    agent = tenon.Agent(lambda: TimeLimit(Pump(), 50_000), small("PPO", limits={"water": 6}))
    assert learners(agent)[0].limits.time_limit == 50_000


@pytest.mark.filterwarnings("ignore:The limit on water", "ignore:.*critic has predicted")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_the_checkpoint_levels_off(name, monkeypatch):
    monkeypatch.setattr("tenon.learners.limits.UNLIMITED_EPISODE_STEPS", 100)
    monkeypatch.setattr("tenon.rollout.action_log.MAX_STEPS", 100)
    monkeypatch.setattr("tenon.spaces.familiarity._MOST_ROWS", 2000)
    sizes = {"buffer_size": 1000} if name == "DQN" else {}
    settings = small(name, limits={"water": 6}, **sizes)
    agent = tenon.Agent(Pump, settings, env_kwargs={"hours": -1})

    def size_after(steps):
        agent.learn(steps).save("agent.tenon")
        return Path("agent.tenon").stat().st_size

    with pytest.warns(TenonWarning, match="apply to each 100 steps"):
        early = size_after(6000)
    # The digits of counters and metrics vary a little. A row for each rollout would add 2,000.
    assert size_after(12_000) < early + 200


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The limit on water")
def test_an_endless_task_ends_at_its_bound_with_nearly_the_best_return(monkeypatch):
    monkeypatch.setattr("tenon.learners.limits.UNLIMITED_EPISODE_STEPS", CUT)
    settings = tenon.PPO(limits={"water": 300})
    agent = tenon.Agent(Pump, settings, env_kwargs={"hours": -1}, num_envs=2)
    with pytest.warns(TenonWarning, match="apply to each 1,000 steps"):
        agent.learn(100_000)
    result = agent.evaluate(10, deterministic=False, max_steps=CUT)
    assert np.mean(result.totals["water"]) == pytest.approx(300, rel=0.1)
    assert result.mean > 0.9 * CUT * (0.3 - 0.3**2 / 2)
