"""The bundled reactor and its PI."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import tenon
from tenon.tasks.reactor import PI, Reactor, tank


def test_a_sample_follows_the_equations():
    def slopes(_, state):
        c, hot, jacket = state
        rate = 0.12 * np.exp(4500 * (1 / 348.15 - 1 / (hot + 273.15))) * c
        return [
            0.1 * (1.02 - c) - rate,
            0.1 * (47 - hot) + 110 * rate - 0.15 * (hot - jacket),
            0.45 * (hot - jacket) - 2 * 0.55 * 20 ** (0.6 - 1) * (jacket - 20),
        ]

    before = np.array([0.5, 74, 55])
    after = tank.stepped(tank.Tank(*before), tank.Feed(47, 1.02), 60)
    exact = solve_ivp(slopes, (0, 0.5), before, rtol=1e-9).y[:, -1]
    assert_allclose(after - before, exact - before, rtol=0.1)


@pytest.mark.parametrize("setpoint", [70, 81])
def test_the_state_that_an_episode_begins_in_is_steady(setpoint):
    state, valve = tank.at_rest(setpoint, feed := tank.Feed(49, 1))
    assert_allclose(tank.stepped(state, feed, valve), state)


def test_the_valve_moves_by_at_most_five_and_acts_three_samples_later():
    still, opened = Reactor(action="move"), Reactor()
    (first, _), _ = still.reset(seed=0), opened.reset(seed=0)
    differ = []
    for step in range(1, 5):
        still.step(np.zeros(1))
        seen, reward, *_, info = opened.step(np.array([100.0]))
        assert seen["valve"] == pytest.approx(first["valve"] + 5 * step)
        assert (info["travel"], reward) == (pytest.approx(5), -info["error"])
        differ.append(still.tank != opened.tank)
    assert differ == [False, False, False, True]


@pytest.mark.filterwarnings("ignore:.*we recommend using a symmetric")
def test_it_keeps_gymnasiums_rules():
    check_env(gymnasium.make("tenon/Reactor-v0", hours=1).unwrapped)


def test_the_pi_holds_it_within_about_a_kelvin_in_either_form():
    scores = [
        tenon.Agent("tenon/Reactor-v0", PI(form), env_kwargs={"action": form}).evaluate(1, seed=0)
        for form in ("position", "move")
    ]
    assert scores[0].mean == pytest.approx(scores[1].mean, rel=1e-3)
    assert -scores[0].mean / 2880 == pytest.approx(1.0, abs=0.3)
