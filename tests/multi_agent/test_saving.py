from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenon
from tenon import RandomPlayer, SelfPlay, TenonError, TenonWarning
from tests.home_made import Relay, Unlike, sloppy
from tests.support import history, quick_only, small, small_ppo, weights


def fickle(observation, rng):
    return rng.integers(observation[1] + 1)


GAMES = {
    "two paces": ("tenon/Market-v0", {"A": small_ppo(rollout_steps=23), "B": small("DQN")}, {}),
    "a function": ("tenon/Market-v0", {"A": fickle, "B": small_ppo()}, {"A": fickle}),
    "self-play": ("classic/tictactoe-v3", SelfPlay(small_ppo(), pool_size=3, pool_interval=99), {}),
    "comings and goings": (
        Relay,
        {"A": RandomPlayer(), "B": small("DQN"), "C": small_ppo(centralized_critic=True)},
        {},
    ),
    "unlike spaces": (Unlike, small_ppo(), {}),
}


@pytest.mark.parametrize("name", quick_only([*GAMES], "self-play", "unlike spaces"))
def test_resuming_is_exact(name):
    env, players, parts = GAMES[name]
    unbroken = tenon.Agent(env, players, num_envs=3).learn(700)
    unbroken.save("game.tenon")
    loaded = partial(tenon.load, "game.tenon", env=None if isinstance(env, str) else env)
    loaded().save("game.tenon")
    resumed = loaded(parts=parts)
    expected, got = history(unbroken, 700), history(resumed, 700)
    assert_array_equal(weights(resumed), weights(unbroken))
    for metrics in (*expected, *got):
        del metrics["seconds"], metrics["steps_per_second"]
    assert got == expected


def test_a_pending_move_keeps_the_log_probability_of_the_policy_that_chose_it():
    agent = tenon.Agent("tenon/Market-v0", small_ppo(), num_envs=1).learn(1)
    agent.save("game.tenon")
    agent, handed = tenon.load("game.tenon"), []
    learner = agent._run.seating.learning[0].learner
    learn = learner.learn
    learner.learn = lambda trajectory, *rest: (handed.append(trajectory), learn(trajectory, *rest))
    agent.learn(1)
    chances = np.exp(handed[0].log_prob)
    # B's sixteenth move came before the first update, when the policy was uniform over six prices.
    assert chances[0, 1] == pytest.approx(1 / 6)
    assert chances[0, 0] != pytest.approx(1 / 6)


def test_a_game_that_ignores_its_seed_resumes_with_new_episodes():
    players = {"*one": small_ppo(), "*two": small("DQN")}
    tenon.Agent(sloppy, players).learn(1000).save("game.tenon")
    with pytest.warns(TenonWarning, match="Starting new episodes.*led somewhere else"):
        assert tenon.load("game.tenon", env=sloppy).learn(1000).steps >= 2000


def test_a_function_must_be_supplied_again_only_to_play():
    tenon.Agent("tenon/Market-v0", {"A": small_ppo(), "B": fickle}).save("game.tenon")
    agent = tenon.load("game.tenon")
    assert agent.act([1, 2]) == 0
    assert agent.evaluate(1, opponents={"B": RandomPlayer()}).mean > 0
    for use in (agent.learn, agent.evaluate):
        with pytest.raises(TenonError, match=r"function .*fickle.*parts=\{'B': function\}"):
            use(1)
    with pytest.raises(TenonError, match="each key that one played: B"):
        tenon.load("game.tenon", parts={"A": fickle})


def test_settings_change_for_all_learners_or_for_one():
    tenon.Agent(Relay, {"A": tenon.PPO(), "*": tenon.DQN()}).save("game.tenon", policy_only=True)
    changes = {"A": {"gamma": 0.5}, "gamma": 0.9, "epochs": 2}
    players = tenon.load("game.tenon", settings=changes).algorithm
    assert (players["A"].gamma, players["A"].epochs, players["*"].gamma) == (0.5, 2, 0.9)
    for wrong, message in [({"B": {}}, r"keys are: A, \*"), ({"gama": 1}, "Did you mean gamma")]:
        with pytest.raises(TenonError, match=message):
            tenon.load("game.tenon", settings=wrong)
    with pytest.raises(TenonError, match=r"made for A, B, C, but .* has picker, dial"):
        tenon.load("game.tenon", env=Unlike)
