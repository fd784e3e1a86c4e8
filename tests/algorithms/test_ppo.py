import warnings

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import Linear, TenonError, TenonWarning
from tenon.algorithms.ppo import adapted, clipped_objective
from tests.environments import Drifting, Factory, Scripted
from tests.support import history, small_ppo, weights
from tests.tasks import Cue, grade_of


def test_the_clipped_objective_is_pessimistic():
    ratio, advantage = np.float32([1.5, 1.5, 0.5, 0.5]), np.float32([2, -2, 2, -2])
    assert_allclose(clipped_objective(ratio, advantage, 0.2), [2.4, -3, 1, -1.6], rtol=1e-6)


def test_the_penalty_doubles_and_halves():
    assert adapted(np.float32(4), np.float32([0.016, 0.014, 0.007, 0.006]), 0.01).tolist() == [
        8,
        4,
        4,
        2,
    ]


@pytest.mark.parametrize("settings", [{}, {"clip": None, "kl_penalty": 1}], ids=["clip", "penalty"])
def test_it_balances_the_pole(settings):
    agent = tenon.Agent("CartPole-v1", tenon.PPO(**settings)).learn(60_000)
    assert agent.evaluate(10).mean > 400


def test_the_penalty_holds_the_kl_near_its_target():
    agent = tenon.Agent(Drifting, small_ppo(clip=None, kl_penalty=1e-2, kl_target=0.002))
    metrics = history(agent, 6000)[20:]
    assert 0.001 < np.median([each["kl"] for each in metrics]) < 0.004
    assert min(each["kl_penalty"] for each in metrics) > 1e-2


def test_an_update_stops_early_at_max_kl():
    metrics = history(tenon.Agent(Drifting, small_ppo(epochs=50, max_kl=0.002)), 600)
    assert all(0 < each["gradient_steps"] < 50 and each["kl"] < 0.02 for each in metrics)


@pytest.mark.parametrize(
    ("distribution", "highest"), [("squashed", 0.6836), ("beta", np.log(2))], ids=str
)
def test_an_entropy_bonus_maximizes_the_bounded_actions_own_entropy(distribution, highest):
    """With the Gaussian's entropy, a squashed policy would end up on its two bounds."""
    settings = small_ppo(distribution=distribution, entropy_bonus=50, learning_rate=0.02)
    entropy = history(tenon.Agent(Drifting, settings), 4000)[-1]["entropy"]
    assert highest - 0.01 < entropy < highest + 1e-3


def test_an_update_sees_the_observations_that_the_collection_saw():
    """Without a step to speak of, every ratio is 1, however much the statistics are moving."""
    growing = {"observe": lambda env: [env.steps**2], "action_space": spaces.Box(-1, 1)}
    agent = tenon.Agent(
        Scripted,
        small_ppo(clip=Linear(0.2, 1e-4, 256), learning_rate=Linear(3e-3, 1e-12, 256)),
        env_kwargs=growing,
    )
    assert [each["clip_fraction"] for each in history(agent, 640)[2:]] == [0, 0, 0]


def test_a_rollout_that_minibatches_do_not_divide():
    agent = tenon.Agent(Cue(), small_ppo(rollout_steps=65, minibatch_size=64))
    metrics = history(agent, 3000)
    assert all(np.isfinite(list(each.values())).all() for each in metrics)
    assert grade_of(agent, "Box", "Discrete") == 1


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"distribution": "beta"}, "bounded continuous"),
        ("Pendulum-v1", {"distribution": None}, "needs a distribution"),
        ("CartPole-v1", {"rollout_steps": 4, "minibatch_size": 64}, "more than a rollout holds"),
    ],
)
def test_a_setting_that_cannot_apply_is_an_error(env, settings, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(env, tenon.PPO(**settings))


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_wild_learning_rate_is_warned_of_once(env):
    agent = tenon.Agent(env, tenon.PPO(learning_rate=1.0))
    with pytest.warns(
        TenonWarning, match="(KL spike|Entropy collapsed).*Lower learning_rate"
    ) as seen:
        agent.learn(10_000)
    symptoms = [str(each.message)[:8] for each in seen]
    assert len(symptoms) == len(set(symptoms))
    assert np.isfinite(weights(agent)).all()


def test_a_non_finite_update_is_never_applied_or_saved():
    agent = tenon.Agent(Drifting, small_ppo(learning_rate=1e38), run_dir="run")
    before = weights(agent)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        with pytest.raises(TenonError, match="5 updates running gave NaN"):
            agent.learn(10_000)
    assert ["was dropped" in str(each.message) for each in seen] == [True]
    assert_array_equal(weights(agent), before)
    assert_array_equal(weights(tenon.load("run")), before)


def test_a_nan_from_the_environment_changes_neither_weights_nor_statistics():
    def make(copy):
        return Scripted(observe=lambda env: [np.nan if (copy, env.steps) == (2, 37) else env.time])

    agent = tenon.Agent(Factory(make), small_ppo()).learn(256)
    before = weights(agent)
    with pytest.raises(TenonError, match="Environment 2, at step 37: observation"):
        agent.learn(1)
    assert_array_equal(weights(agent), before)
    assert agent.steps == 256
