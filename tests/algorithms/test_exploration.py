"""Noise that is held for several steps, and DQN's search for a first reward."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from benchmarks.scores import sparse_mountain_car
from tenon.policy.state import noise_to_hold
from tests.environments import Scripted
from tests.support import history, learners, quick_only, small, weights

RANDOM = {"warmup_steps": 10**6, "rollout_steps": 16}
PLACES = {
    "Python": lambda settings: ("CartPole-v1", settings),
    "JAX": lambda settings: ("tenon/JaxCartPole-v0", settings),
    "a game": lambda settings: ("tenon/Market-v0", {"A": settings, "B": tenon.RandomPlayer()}),
    "self-play": lambda settings: ("tenon/Market-v0", tenon.SelfPlay(settings, pool_interval=64)),
}


def runs_in(actions):
    return np.array([len(list(run)) for _, run in itertools.groupby(map(float, actions))])


def share_repeated(agent):
    """Of the steps in replay, those whose episode's next step takes the same action."""
    columns = learners(agent)[0].replay.snapshot()["columns"]
    (rows,) = np.nonzero(link := columns["link"])
    rows = rows[link[rows + link[rows]] > 0]
    return np.mean(columns["action"][rows] == columns["action"][rows + link[rows]])


def test_one_draw_in_n_lasts_n_steps_or_more():
    lengths = noise_to_hold((100_000, 2), 20, np.random.default_rng(0))[:, 0]
    shares = [np.mean(lengths >= n) for n in (1, 2, 5, 20, 21)]
    assert_allclose(shares, [1, 1 / 2, 1 / 5, 1 / 20, 0], atol=0.005)


def test_noise_outlasts_a_rollout_but_not_an_episode_and_is_for_training_alone():
    env, other = (Scripted(action_space=spaces.Box(-1, 1, ()), length=100) for _ in range(2))
    agent = tenon.Agent(env, small("SAC", noise_hold=40, **RANDOM)).learn(4000)
    episodes = np.reshape(env.actions[:4000], (40, 100))
    assert runs_in(episodes.ravel()).max() == 40
    assert (episodes[1:, 0] != episodes[:-1, -1]).all()
    assert runs_in(agent.act([0], deterministic=False) for _ in range(50)).max() == 1
    assert runs_in(agent.record(1, env=other, deterministic=False)[0]["actions"]).max() == 1


@pytest.mark.parametrize("place", quick_only(PLACES, "Python", "a game"))
def test_it_is_held_everywhere_resumes_exactly_and_can_be_changed_on_loading(place):
    settings = small("DQN", noise_hold=50, epsilon=1.0)
    (unbroken := tenon.Agent(*place(settings))).learn(512).save("agent.tenon")
    assert share_repeated(unbroken.learn(512)) > 0.7
    assert_array_equal(weights(tenon.load("agent.tenon").learn(512)), weights(unbroken))

    plain = tenon.load("agent.tenon", settings={"noise_hold": None}).learn(512)
    assert share_repeated(plain) < share_repeated(unbroken) - 0.1
    plain.save("agent.tenon")
    assert tenon.load("agent.tenon", settings={"noise_hold": 9}).learn(512).steps >= 1536


@pytest.mark.parametrize(
    ("first_paid", "on", "origin"), [(2000, True, 1920), (100, True, 0), (2000, False, 0)]
)
def test_dqn_searches_only_if_the_warm_up_has_brought_no_reward(first_paid, on, origin):
    env = Scripted(length=500, reward=lambda env, _: float(env.steps >= first_paid))
    settings = small("DQN", epsilon=tenon.Linear(1, 0, 10_000), search_for_reward=on)
    last = history(agent := tenon.Agent(env, settings), 3072)[-1]
    # An iteration's four rounds begin 512, 384, 256 and 128 steps before its end.
    assert last["epsilon"] == pytest.approx(1 - (3072 - 320 - origin) / 10_000, abs=1e-3)
    assert (runs_in(env.actions).mean() > 4) == bool(origin)
    agent.save("agent.tenon")
    for changes, holds in [({}, bool(origin)), ({"search_for_reward": False}, False)]:
        seat = tenon.load("agent.tenon", env=env, settings=changes)._run.seating.learning[0]
        seat.advance_from(3072)
        assert seat.explorer().noise_hold == (100 if holds else None)
        seat.advance_from(origin + 10_000)
        assert seat.explorer().noise_hold is None


@pytest.mark.slow
def test_default_dqn_finds_a_reward_that_random_play_never_does():
    assert tenon.Agent(sparse_mountain_car, tenon.DQN()).learn(50_000).evaluate(20).mean > 90
