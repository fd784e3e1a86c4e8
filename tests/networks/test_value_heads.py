import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import tenon
from tenon.networks.value_heads import CategoricalHead
from tests.support import OFF_POLICY, small, small_ppo
from tests.tasks import OBSERVATIONS, Cue, grade_of

HEAD = CategoricalHead(51)
TARGETS = np.float32([0, 1e-3, -0.4, 1, 7.7, -60, 500])


def test_a_target_is_spread_over_a_few_atoms_and_keeps_its_mean():
    chances = np.array(jax.jit(HEAD.spread)(TARGETS), float)
    assert chances.min() >= 0
    assert set((chances > 0).sum(1)) <= {3, 4}
    assert_allclose(chances.sum(1), 1, atol=1e-6)
    assert_allclose(chances @ HEAD.atoms, TARGETS, rtol=1e-5, atol=1e-6)


def test_the_gradient_is_that_of_a_cross_entropy_and_vanishes_at_the_target():
    outputs = np.random.default_rng(0).normal(size=(len(TARGETS), 51)).astype(np.float32)
    slope = jax.jit(jax.grad(lambda x: HEAD.loss(x, TARGETS).sum()))
    prior, wanted = 1 / (1 + HEAD.atoms**2), np.array(jax.jit(HEAD.spread)(TARGETS))
    assert_allclose(slope(outputs), softmax(outputs + np.log(prior), 1) - wanted, atol=1e-5)
    best = np.log((wanted + 1e-20) / prior)
    assert_allclose(slope(best), 0, atol=1e-5)
    assert_allclose(HEAD.value(best), TARGETS, rtol=1e-4, atol=1e-5)
    assert abs(HEAD.value(np.zeros(51))) < 1e-6


def test_it_needs_scaled_rewards():
    with pytest.raises(tenon.TenonError, match="value_atoms belongs to normalize_rewards"):
        tenon.SAC(value_atoms=51, normalize_rewards=False)


def test_dqn_starts_with_the_choices_of_a_policy():
    task = {"env_kwargs": {"action": "MultiDiscrete"}}
    source = tenon.Agent(Cue, small_ppo(), **task).learn(500)
    follower = tenon.Agent(Cue, tenon.DQN(value_atoms=51), start_from=source, **task)
    for seen in map(OBSERVATIONS["Box"].show, range(5)):
        assert follower.act(seen).tolist() == source.act(seen).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("action", ["masked", "many choices", "Dict and Tuple"])
@pytest.mark.parametrize("name", OFF_POLICY)
def test_every_off_policy_algorithm_learns_with_it(name, action):
    task = {"observation": "Box", "action": action}
    agent = tenon.Agent(Cue, small(name, value_atoms=51), env_kwargs=task)
    agent.learn(20_000, callback=lambda _: grade_of(agent, **task) < 0.9)
    assert grade_of(agent, **task) >= 0.9
