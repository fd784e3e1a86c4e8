"""Probes with known values, and the faults that every algorithm must stand."""

import warnings

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tenon.settings.declaring import request_of
from tests.environments import Drifting, Factory, Masked, Scripted
from tests.support import NAMES, OFF_POLICY, history, quick_only, small, weights

every = pytest.mark.parametrize("name", NAMES)
one_of_each_kind = pytest.mark.parametrize("name", quick_only(NAMES, "PPO", "DQN"))


PLACES = {"copies": lambda: Drifting, "a vector": lambda: SyncVectorEnv([Drifting] * 8)}


def learnt_value(name, env, steps=5000):
    """The critic's mean value over the states visited, in raw reward units, with gamma 0.9."""
    quick = {
        "SAC": {"tau": 0.1, "temperature": 1e-6, "tune_temperature": False},
        "DQN": {"tau": 0.1},
        "TD3": {"tau": 0.2},
    }
    agent = tenon.Agent(env, small(name, gamma=0.9, **quick.get(name, {})))
    # A2C learns from each step once, and the others four times or more.
    steps *= 3 if name == "A2C" else 1
    return np.mean([each["value"] for each in history(agent, steps)[-3:]])


def one_state(**options):
    return lambda: Scripted(**{"length": 3, "observe": lambda _: [0.0]} | options)


@pytest.mark.slow
@every
def test_a_time_limit_bootstraps(name):
    assert learnt_value(name, one_state(truncates=True), 8000) == pytest.approx(10, abs=0.3)


@pytest.mark.slow
@every
def test_termination_does_not(name):
    assert 1.5 < learnt_value(name, one_state()) < 3


@pytest.mark.slow
@every
def test_a_late_reward_is_discounted(name):
    def late():
        return Scripted(length=3, reward=lambda env, _: 1000.0 * (env.time == 2))

    assert learnt_value(name, late) == pytest.approx((810 + 900 + 1000) / 3, rel=0.03)


@pytest.mark.slow
@every
def test_no_reward_has_no_value(name):
    assert learnt_value(name, one_state(reward=lambda *_: 0.0), 2000) == pytest.approx(0, abs=0.02)


@pytest.mark.slow
@every
def test_an_action_masked_in_the_next_state_adds_no_value(name):
    """The two states look alike. Action 1 pays 10, but ends the game, and is masked at first."""

    class Locked(Scripted):
        def step(self, action):
            observation, _, _, cut, info = super().step(action)
            return observation, 10.0 * action, bool(action), cut, info

    def locked():
        env = Locked(length=1, truncates=True, observe=lambda _: [0.0])
        # Half of the episodes offer it. No state that a step leads to does.
        env.info = lambda env: {"action_mask": [1, env.time == 0 and len(env.seeds) % 2]}
        return env

    # Action 0 is worth nothing, so at most half of the steps are worth 10. A target that looked
    # past the mask would put action 0 at 9. A state's value can't see the mask, and settles at 9.1.
    if name in OFF_POLICY:
        assert 3 < learnt_value(name, locked) < 5.3
    else:
        assert learnt_value(name, locked) == pytest.approx(5 / (1 - 0.45), abs=0.5)


@pytest.mark.slow
@every
def test_masks_hold_in_exploration_and_are_learnt_around(name):
    agent = tenon.Agent(Masked, small(name)).learn(6000)
    assert agent.evaluate(20).mean > 2.8
    agent.evaluate(20, deterministic=False)


@pytest.mark.slow
@every
def test_a_feature_that_was_constant_is_learnt_once_it_moves(name):
    def observe(env):
        env.cue = env.np_random.integers(2) if env.steps > 100 else 0
        return [1e6 + 1000.0 * env.cue]

    def make():
        return Scripted(length=3, observe=observe, reward=lambda env, action: action == env.cue)

    agent = tenon.Agent(make, small(name)).learn(5000)
    assert [agent.act([1e6]), agent.act([1e6 + 1000])] == [0, 1]


@pytest.mark.parametrize("make", quick_only(PLACES, "copies"))
@every
def test_a_resumed_run_equals_an_unbroken_one(name, make):
    awkward = {"warmup_steps": 700, "buffer_size": 900, "updates_per_step": 0.3, "n_step": 3}
    settings = small(name, **awkward, prioritized=True) if name in OFF_POLICY else small(name)
    unbroken, broken = tenon.Agent(make(), settings), tenon.Agent(make(), settings)
    for _ in range(4):
        broken.save("agent.tenon")
        broken = tenon.load("agent.tenon", env=make()).learn(400)
        unbroken.learn(400)
    assert_array_equal(weights(broken), weights(unbroken))
    assert broken.algorithm == unbroken.algorithm
    assert request_of(tenon.Agent(make(), broken.algorithm).algorithm) == request_of(
        broken.algorithm
    )


@pytest.mark.slow
@every
def test_a_wild_learning_rate_is_warned_of_once(name):
    agent = tenon.Agent("Pendulum-v1", getattr(tenon, name)(learning_rate=1.0))
    with pytest.warns(TenonWarning, match="Lower learning_rate") as seen:
        agent.learn(1500 if name in OFF_POLICY else 10_000)
    symptoms = [str(each.message)[:12] for each in seen]
    assert len(symptoms) == len(set(symptoms))
    assert np.isfinite(weights(agent)).all()


@one_of_each_kind
def test_a_non_finite_update_is_never_applied_or_saved(name):
    agent = tenon.Agent(Drifting, small(name, learning_rate=1e38), run_dir="run")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        with pytest.raises(TenonError, match="5 updates running gave NaN"):
            agent.learn(10_000)
    assert ["was dropped" in str(each.message) for each in seen] == [True]
    assert_array_equal(weights(tenon.load("run")), weights(agent))
    assert agent.act([1001, 999]) == tenon.Agent(Drifting, agent.algorithm).act([1001, 999])


@one_of_each_kind
def test_a_nan_from_the_environment_changes_neither_weights_nor_statistics(name):
    def make(copy):
        def observe(env):
            return [np.nan if (copy, env.steps) == (2, 65) else env.time]

        return Scripted(action_space=spaces.Discrete(2), observe=observe, truncates=True)

    agent = tenon.Agent(Factory(make), small(name)).learn(512)
    before = weights(agent)
    with pytest.raises(TenonError, match="Environment 2, at step 65: observation"):
        agent.learn(1)
    assert_array_equal(weights(agent), before)
    assert agent.steps == 512
