import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from numpy.testing import assert_allclose
from scipy.special import softmax

import tenon
from tenon.nn.value_heads import CategoricalHead, Returns
from tests.environments import Scripted
from tests.support import OFF_POLICY, small, small_ppo
from tests.tasks import OBSERVATIONS, Cue, grade_of

HEAD = CategoricalHead(51)
TARGETS = np.float32([0, 1e-3, -0.4, 1, 7.7, -60, 500])


def spread(values):
    return np.array(jax.jit(lambda x: HEAD.projected(HEAD.around(x)))(values), float)


def test_a_number_is_spread_over_a_few_atoms_and_keeps_its_mean():
    chances = spread(TARGETS)
    assert chances.min() >= 0
    assert set((chances > 1e-6).sum(1)) <= {2, 3, 4}
    assert_allclose(chances.sum(1), 1, atol=1e-6)
    assert_allclose(chances @ HEAD.atoms, TARGETS, rtol=1e-5, atol=1e-4)


def test_a_projection_shares_each_chance_between_two_neighbours():
    low, high = HEAD.atoms[30:32]
    returns = Returns(np.float32([[low + (high - low) / 4, -5000]]), np.float32([[0.8, 0.2]]))
    expected = np.zeros((1, 51))
    expected[0, [0, 30, 31]] = 0.2, 0.6, 0.2
    assert_allclose(HEAD.projected(returns), expected, atol=1e-6)


@pytest.mark.parametrize("value", [0.3, -8, 100, 900])
def test_backing_a_reward_up_again_and_again_reaches_its_value_without_bias(value):
    def backup(_, chances):
        later = Returns(HEAD.atoms[None], chances)
        return HEAD.projected(later.backed_up(np.float32([value / 100]), np.float32([0.99])))

    chances = jax.lax.fori_loop(0, 1500, backup, HEAD.prior[None])
    assert (chances @ HEAD.atoms).item() == pytest.approx(value, rel=0.01)


def test_the_gradient_is_that_of_a_cross_entropy_and_vanishes_at_the_target():
    outputs = np.random.default_rng(0).normal(size=(len(TARGETS), 51)).astype(np.float32)
    slope = jax.jit(jax.grad(lambda x: HEAD.loss(x, HEAD.around(TARGETS)).sum()))
    prior, wanted = 1 / (1 + HEAD.atoms**2), spread(TARGETS)
    assert_allclose(slope(outputs), softmax(outputs + np.log(prior), 1) - wanted, atol=1e-5)
    best = np.log((wanted + 1e-20) / prior)
    assert_allclose(slope(best), 0, atol=1e-5)
    assert_allclose(HEAD.value(best), TARGETS, rtol=1e-4, atol=1e-4)
    assert abs(HEAD.value(np.zeros(51))) < 1e-6


def test_it_wants_scaled_rewards():
    tenon.Agent("Pendulum-v1", small("SAC")).save("agent.tenon")
    with pytest.warns(tenon.TenonWarning, match="scale the rewards yourself"):
        tenon.load("agent.tenon", settings={"normalize_rewards": False})


@pytest.mark.parametrize(
    ("actions", "settings", "atoms"),
    [
        ([Box(-1, 1), Discrete(8)], {}, 64),
        ([Box(-1, 1), Discrete(9)], {}, None),
        ([Discrete(2)], {}, None),
        ([Box(-1, 1)], {"normalize_rewards": False}, None),
    ],
)
def test_it_is_the_default_for_continuous_actions_with_few_choices(actions, settings, atoms):
    env = Scripted(Discrete(2), Tuple(actions), observe=lambda _: 0)
    assert tenon.Agent(env, tenon.SAC(**settings)).algorithm.value_atoms == atoms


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
