import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tenon
from tenon import Linear, TenonError, TenonWarning
from tenon.learners import on_policy
from tenon.losses.policy_gradient import adapted_penalty, clipped_objective
from tenon.runtime import large_rows
from tests.environments import Drifting, Scripted
from tests.support import history, quick_only, small_ppo, weights
from tests.tasks import Cue, grade_of


def test_the_clipped_objective_is_pessimistic():
    ratio, advantage = np.float32([1.5, 1.5, 0.5, 0.5]), np.float32([2, -2, 2, -2])
    assert_allclose(clipped_objective(ratio, advantage, 0.2), [2.4, -3, 1, -1.6], rtol=1e-6)


def test_the_penalty_doubles_and_halves():
    assert adapted_penalty(
        np.float32(4), np.float32([0.016, 0.014, 0.007, 0.006]), 0.01
    ).tolist() == [
        8,
        4,
        4,
        2,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"clip": None, "kl_penalty": 1}], ids=["clip", "penalty"])
def test_it_balances_the_pole(settings):
    agent = tenon.Agent("CartPole-v1", tenon.PPO(**settings)).learn(60_000)
    assert agent.evaluate(10).mean > 400


@pytest.mark.slow
def test_the_penalty_holds_the_kl_near_its_target():
    agent = tenon.Agent(Drifting, small_ppo(clip=None, kl_penalty=1e-2, kl_target=0.002))
    metrics = history(agent, 6000)[20:]
    assert 0.001 < np.median([each["kl"] for each in metrics]) < 0.004
    assert min(each["kl_penalty"] for each in metrics) > 1e-2


def test_an_update_stops_early_at_max_kl():
    metrics = history(tenon.Agent(Drifting, small_ppo(epochs=50, max_kl=0.002)), 600)
    assert all(0 < each["gradient_steps"] < 50 and each["kl"] < 0.02 for each in metrics)


def limbs(width):
    class Limbs(Drifting):
        action_space = spaces.Box(-2, 2, (width,))

        def step(self, action):
            return super().step(action.mean())

    return Limbs


def test_the_kl_is_limited_unasked_from_nine_continuous_elements():
    # A plain task would have the limit anyway.
    settings, budget = tenon.PPO(), lambda width: tenon.Budget(np.ones(width), 1)
    limits = [tenon.Agent(limbs(x), settings, budget=budget(x)).algorithm.max_kl for x in (8, 9)]
    assert limits == [None, 0.05]


@pytest.mark.slow
def test_a_wide_action_moves_too_far_only_if_the_limit_is_turned_off():
    def usual_kl(**settings):
        agent = tenon.Agent(limbs(32), small_ppo(epochs=30, learning_rate=1e-3, **settings))
        return np.median([each["kl"] for each in history(agent, 1000)])

    assert usual_kl() < 0.07 < usual_kl(max_kl=None)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_wild_update_names_its_symptom():
    with pytest.warns(TenonWarning, match="KL spike|Entropy collapsed|have diverged") as seen:
        tenon.Agent("CartPole-v1", tenon.PPO(learning_rate=1.0)).learn(4096)
    assert any("KL spike" in str(each.message) for each in seen)


@pytest.mark.parametrize("memory", quick_only([None, "gru"], None))
def test_a_minibatch_that_is_taken_in_chunks_gives_the_same_update(memory, monkeypatch):
    def trained():
        settings = small_ppo(minibatch_size=50, memory=memory, max_kl=0.5)
        return weights(tenon.Agent("CartPole-v1", settings).learn(1))

    whole, update = trained(), on_policy.update_on_a_rollout.__wrapped__
    monkeypatch.setattr(
        on_policy, "update_on_a_rollout", jax.jit(lambda *arguments: update(*arguments))
    )
    monkeypatch.setattr(large_rows, "_ELEMENTS_AT_ONCE", 60)
    in_chunks = trained()
    assert (in_chunks != whole).any()
    np.testing.assert_allclose(in_chunks, whole, atol=2e-5)


def test_very_many_copies_make_larger_minibatches_and_no_shorter_rollouts():
    def sizes(copies):
        chosen = tenon.Agent("tenon/JaxCartPole-v0", tenon.PPO(), num_envs=copies).algorithm
        return chosen.rollout_steps, chosen.minibatch_size

    assert list(map(sizes, (8, 128, 4096))) == [(128, 128), (16, 64), (16, 2048)]
