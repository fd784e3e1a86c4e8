import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import tenon
from benchmarks.building import RANGES, mean_losses
from tenon.tasks.building import Building, conditions, plant, schedule, thermal
from tenon.tasks.building.timetable import SEASONS
from tests.support import command

CAPACITIES = np.repeat([126e3, 5.78e6], 5)


def moment(outdoors, gains=0.0, ventilated=False):
    anything = conditions.drawn(1, np.random.default_rng(0)).at(0)
    return anything._replace(
        outdoors=np.array([outdoors], float),
        gains=np.full(5, gains),
        ventilated=np.array([ventilated]),
    )


def integrated(temperatures, now, given):
    """The same network written out flow by flow, and the joules that leave it."""

    def slopes(_, y):
        air, mass = y[:5], y[5:10]
        into_mass, into_core = 303 * (air - mass), 30 * (air[:4] - air[4])
        lost = np.r_[[43, 43, 43, 43, 10] * (air - now.outdoors), 2.2 * (mass - now.outdoors)]
        to_air = given + now.gains / 2 - into_mass - np.r_[into_core, -into_core.sum()]
        return np.r_[(np.r_[to_air, now.gains / 2 + into_mass] - lost) / CAPACITIES, lost.sum()]

    end = solve_ivp(slopes, (0, 900), np.r_[temperatures, 0], rtol=1e-10, atol=1e-10).y[:, -1]
    return end[:10], end[10]


@pytest.mark.parametrize("seed", range(3))
def test_the_heat_that_is_stored_is_what_came_in_less_what_left(seed):
    rng = np.random.default_rng(seed)
    week, temperatures = conditions.drawn(7, rng), rng.uniform(288, 301, 10)
    for now in map(week.at, range(0, 7 * 96, 29)):
        after, given, _ = plant.stepped(temperatures, rng.uniform(plant.LOWEST, plant.HIGHEST), now)
        expected, lost = integrated(temperatures, now, given)
        assert_allclose(after, expected, atol=1e-6, rtol=0)
        came_in = 900 * (given + now.gains).sum()
        assert CAPACITIES @ (after - temperatures) == pytest.approx(came_in - lost, abs=5)
        temperatures = after


@pytest.mark.parametrize("ventilated", [False, True])
def test_in_a_steady_frost_the_gas_makes_up_for_every_loss(ventilated):
    temperatures, now = np.full(10, 294.0), moment(273.15, ventilated=ventilated)
    for _ in range(600):
        temperatures, _, meters = plant.stepped(temperatures, np.array([355.0, 293.0]), now)
    assert_allclose(temperatures[:5], 294.15, atol=0.6)
    warmer = temperatures - 273.15
    walls, pipes = thermal.TO_OUTDOORS @ warmer, 15 * 81.85
    fresh_air = 50 * warmer[:5].sum() * ventilated
    assert 4000 * 0.8 * meters.gas == pytest.approx([walls + fresh_air + pipes], rel=1e-3)


def test_on_a_hot_day_the_chiller_takes_out_what_comes_in():
    temperatures, now = np.full(10, 297.0), moment(303.0, gains=800.0, ventilated=True)
    for _ in range(900):
        temperatures, given, meters = plant.stepped(temperatures, np.array([310.0, 287.0]), now)
    assert_allclose(temperatures[:5], 297.15, atol=0.6)
    load = 5 * 800 + thermal.TO_OUTDOORS @ (303 - temperatures)
    assert given.sum() == pytest.approx(-load, rel=0.01)
    share = load / (temperatures[:5].mean() - 287) / 1250
    chiller, fan = (load + 250 * (303 - 297.15)) / 3.36, 1200 * (0.2 * share + 0.8 * share**3)
    assert 4000 * meters.electricity == pytest.approx([chiller + fan], rel=0.02)


def test_a_seed_decides_an_episode_whose_observations_are_in_their_space():
    def episode(seed):
        env = gym.make("tenon.tasks:tenon/Building-v0", days=2, disable_env_checker=True)
        env.action_space.seed(0)
        steps = [env.reset(seed=seed), *(env.step(env.action_space.sample()) for _ in range(192))]
        assert all(env.observation_space.contains(step[0]) for step in steps)
        assert [step[3] for step in steps[1:]] == [False] * 191 + [True]
        return steps

    assert data_equivalence(episode(1), episode(1))
    assert not data_equivalence(episode(1)[9], episode(2)[9])


@pytest.mark.slow
@pytest.mark.parametrize("season", range(4))
def test_no_one_change_makes_the_schedule_much_better(season):
    tuned = np.array(SEASONS[season], float)
    changed = [
        np.where(np.arange(len(tuned)) == index, value, tuned)
        for index, ends in enumerate(RANGES)
        for value in np.linspace(*ends, 5)
    ]
    usual, *others = mean_losses(season)(np.array([tuned, *changed]).T)
    assert min(others) > 0.995 * usual


def test_a_rule_is_scored_on_the_episodes_that_an_agent_plays(capsys):
    def middle(observation):
        return [332.5, 292.5]

    untrained = tenon.Agent(Building, tenon.PPO(), seed=5).evaluate(3, seed=1)
    assert tenon.Agent(Building, middle).evaluate(3, seed=1).returns == pytest.approx(
        untrained.returns
    )

    rule = tenon.Agent("tenon/Building-v0", schedule)
    (episode,) = rule.record(1)
    assert_allclose(episode["actions"][40], schedule(episode["observations"][40]))
    assert (
        command(
            "evaluate tenon.tasks.building:schedule --env tenon/Building-v0 --seed 1 --episodes 3"
        )
        == 0
    )
    assert str(result := rule.evaluate(3, seed=1)) in capsys.readouterr().out
    assert result.mean > untrained.mean
