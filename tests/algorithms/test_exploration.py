"""Exploration noise that is correlated in time."""

import itertools

import numpy as np
import pytest
import scipy.special
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon.policy.noise import ColoredNoise, HeldNoise
from tests.environments import Scripted
from tests.support import learners, quick_only, small, weights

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
    lengths = HeldNoise(20).draw((100_000, 2), np.random.default_rng(0))[:, 0]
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


@pytest.mark.parametrize("exponent", [0.5, 1, 1.5])
def test_colored_noise_is_uniform_at_each_step_and_its_power_follows_the_law(exponent):
    noise, rng, steps = ColoredNoise(exponent), np.random.default_rng(0), []
    state = np.zeros((64, noise.width(2)), np.float32)
    for step in range(1024):
        fresh = noise.draw(state.shape, rng)
        state, uniform = noise.advanced(state, fresh, np.full(64, step == 0))
        steps.append(uniform.ravel())
    assert_allclose(np.quantile(steps, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.04)
    assert_allclose(np.std(steps[0]), 12**-0.5, atol=0.04)
    power = (np.abs(np.fft.rfft(scipy.special.ndtri(steps), axis=0)) ** 2).mean(1)
    frequencies = np.arange(4, 128)
    slope = np.polyfit(np.log(frequencies), np.log(power[frequencies]), 1)[0]
    assert slope == pytest.approx(-exponent, abs=0.15)


@pytest.mark.parametrize("env", ["Pendulum-v1", "tenon/JaxPendulum-v0"])
def test_pink_noise_reaches_the_actions_and_resumes_exactly(env):
    def correlation(agent):
        columns = learners(agent)[0].replay.snapshot()["columns"]
        (rows,) = np.nonzero(link := columns["link"])
        rows = rows[link[rows + link[rows]] > 0]
        return np.corrcoef(*columns["action"][[rows, rows + link[rows]], 0])[0, 1]

    (pink := tenon.Agent(env, small("SAC", noise_color="pink", **RANDOM))).learn(512).save(
        "a.tenon"
    )
    assert correlation(pink.learn(512)) == correlation(tenon.load("a.tenon").learn(512)) > 0.6
    assert abs(correlation(tenon.Agent(env, small("SAC", **RANDOM)).learn(512))) < 0.15
