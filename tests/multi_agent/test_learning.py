import numpy as np
import pytest

import tenon
from benchmarks.games import chance_of_losing
from benchmarks.rivals import best_profit, matcher, share_of_best
from tenon.tasks.market import Market
from tests.home_made import Secret, SecretInState, Unlike, sloppy
from tests.support import NAMES, history, small


def test_the_markets_levels_are_the_published_ones():
    market = Market()
    # Calvano et al. (2020) give 1.47 and 1.92, with profits of 0.22 and 0.34.
    assert market.prices[[1, -2]] == pytest.approx([1.473, 1.925], abs=1e-3)
    assert market.profits(market.nash_price) == pytest.approx([0.223] * 2, abs=1e-3)
    assert market.profits(market.monopoly_price) == pytest.approx([0.337] * 2, abs=1e-3)


def test_no_seller_gains_by_leaving_the_nash_price_nor_all_by_leaving_the_monopoly_one():
    market = Market(sellers=3, cost=0.5, differentiation=0.4)
    nash, monopoly, shifts = market.nash_price, market.monopoly_price, np.linspace(-0.2, 0.2, 41)
    assert np.argmax([market.profits([nash + x, nash, nash])[0] for x in shifts]) == 20
    assert np.argmax([market.profits(monopoly + x).sum() for x in shifts]) == 20


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_market_passes_pettingzoos_own_check():
    from pettingzoo.test import api_test

    with pytest.warns(UserWarning, match="."):
        api_test(Market(), num_cycles=200)


def test_the_best_policy_is_beyond_a_myopic_seller():
    market = Market()

    def myopic(seen):
        return np.argmax([market.profits(market.prices[[a, seen[1]]])[0] for a in range(6)])

    assert (
        best_profit(market, matcher)[4, 4] > 100 * market.profits(market.monopoly_price)[0] - 1e-6
    )
    assert share_of_best(myopic, matcher) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_earns_nearly_the_best_against_a_rival_that_reacts(name):
    agent = tenon.Agent("tenon/Market-v0", {"A": small(name, gamma=0.9), "B": matcher})
    agent.learn(20_000)
    assert share_of_best(agent.act, matcher) >= 0.98


@pytest.mark.slow
def test_ppo_and_dqn_both_learn_in_a_sloppy_game():
    players = {"seller one": small("PPO", gamma=0.5), "seller two": small("DQN", gamma=0.5)}
    result = tenon.Agent(sloppy, players).learn(12_000).evaluate(4, max_steps=100)
    assert [own.mean for own in result.by_agent.values()] == [50 * 1.125] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("picker", "dial"), [("PPO", "SAC"), ("DQN", "TRPO")])
def test_agents_with_unlike_spaces_learn_side_by_side(picker, dial):
    agent = tenon.Agent(Unlike, {"picker": small(picker), "dial": small(dial)}).learn(4000)
    assert all(own.mean > 0.93 for own in agent.evaluate().by_agent.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "game", "centralized"),
    [
        ("PPO", Secret, False),
        ("PPO", Secret, True),
        ("PPO", SecretInState, True),
        ("TRPO", SecretInState, True),
    ],
)
def test_a_centralized_critic_sees_what_its_agent_cannot(name, game, centralized):
    players = {"blind": small(name, centralized_critic=centralized), "seer": tenon.RandomPlayer()}
    agent = tenon.Agent(game, players)
    explained = history(agent, 1500)[-1]["blind/explained_variance"]
    assert explained > 0.9 if centralized else explained < 0.1
    assert agent.act([1000]) in (0, 1)


@pytest.mark.slow
def test_self_play_learns_tic_tac_toe_from_both_seats():
    algorithm = tenon.PPO(rollout_steps=64, epochs=4, learning_rate=3e-3)
    agent = tenon.Agent("classic/tictactoe-v3", tenon.SelfPlay(algorithm)).learn(40_000)
    # Random play scores 0.29 as the first player and -0.29 as the second.
    for name, other, least in [("player_1", "player_2", 0.8), ("player_2", "player_1", 0.3)]:
        result = agent.evaluate(200, opponents={other: tenon.RandomPlayer()})
        assert result.by_agent[name].mean > least


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_default_ppo_in_self_play_never_loses_at_tic_tac_toe(seed):
    with tenon.Agent("classic/tictactoe-v3", tenon.SelfPlay(tenon.PPO()), seed=seed) as agent:
        assert chance_of_losing(agent.learn(400_000)) == 0
