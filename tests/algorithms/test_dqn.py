from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import TenonError
from tenon.algorithms.algorithm import algorithm_for
from tenon.distributions.greedy import Branches
from tenon.spaces.actions import ActionSpace
from tests.environments import Scripted
from tests.support import history, learners, small
from tests.tasks import Cue, grade_of


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"double": False, "dueling": False, "layer_norm": False, "target_interval": 50},
        {"tau": None, "n_step": 3},
        {"prioritized": True},
    ],
    ids=["plain", "no target network", "prioritized"],
)
def test_each_variant_learns(settings):
    assert grade_of(tenon.Agent(Cue, small("DQN", **settings)).learn(2000), "Box", "Discrete") == 1


def test_the_target_network_follows_softly_or_by_copies():
    def targets(**settings):
        follow = algorithm_for(tenon.DQN(**settings)).follow
        return [float(follow(0.0, 1.0, SimpleNamespace(count=step))) for step in (1, 2, 3)]

    assert targets(tau=0.25) == [0.25] * 3
    assert targets(tau=1, target_interval=3) == [0, 0, 1]
    assert targets(tau=None) == [1] * 3


def test_warm_up_and_a_fraction_of_an_update_for_each_step():
    agent = tenon.Agent(Cue, small("DQN", warmup_steps=600, updates_per_step=0.3))
    assert [each["gradient_steps"] for each in history(agent, 1536)] == [0, 127, 153]


def test_exploration_is_uniform_over_legal_actions():
    env = Scripted(action_space=spaces.Discrete(4), reward=lambda _, action: action == 3)
    agent = tenon.Agent(env, small("DQN", epsilon=0.3)).learn(1000)
    masks = np.tile([1, 0, 1, 1], (20_000, 1))
    actions, _ = agent.predict(np.zeros((20_000, 1)), action_masks=masks)
    assert_allclose(np.bincount(actions) / 20_000, [0.1, 0, 0.1, 0.8], atol=0.01)


@pytest.mark.parametrize(("bins", "sizes"), [(5, [30]), (101, [2, 3, 101])])
def test_combinations_are_enumerated_while_few(bins, sizes):
    space = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-np.inf, np.inf)])
    branches = Branches.of(ActionSpace(space), bins, 2.0)
    assert branches.sizes.tolist() == sizes
    options = np.arange(max(sizes))[:, None] % branches.sizes
    actions = np.asarray(branches.actions(options))
    assert_array_equal(branches.options(actions), options)
    assert_allclose(np.unique(actions[:, 2]), np.linspace(-2, 2, bins), atol=1e-6)
    legal = np.asarray(branches.legal(np.array([[0, 1, 1, 0, 1]], bool)))[0]
    allowed = legal[np.arange(len(sizes)), options].all(1)
    assert_array_equal(allowed, (actions[:, 0] == 1) & (actions[:, 1] != 1))


def test_the_opening_summary_tells_of_bins(capsys):
    task = {"action": "partly bounded Box"}
    tenon.Agent(Cue, small("DQN", warmup_steps=600), env_kwargs=task, progress=True).learn(1)
    assert "2 unbounded, cut into 11 bins within 3 of 0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bins": 5}, "bins can't apply without continuous actions"),
        ({"buffer_size": 1e13}, r"needs [\d,.]+ GB, and this process may use"),
        ({"buffer_size": 10}, "Raise it to 272"),
        ({"tau": None, "target_interval": 9}, "belongs to tau"),
        ({"priority_exponent": 1}, "belongs to prioritized"),
    ],
)
def test_a_setting_that_cannot_apply_is_an_error(settings, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent("CartPole-v1", tenon.DQN(**settings))


def test_a_policy_loaded_alone_is_its_own_target_network():
    agent = tenon.Agent(Cue, small("DQN", target_interval=50)).learn(1024)
    agent.save("policy.tenon", policy_only=True)
    (learner,) = learners(tenon.load("policy.tenon"))
    assert_array_equal(
        learner.state.target.torso.output.weight, learner.policy.actor.torso.output.weight
    )
    assert learner.policy.actor.torso.output.weight.any()
