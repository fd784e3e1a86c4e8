import numpy as np
import pytest
from gymnasium import spaces
from scipy import special

import tenon
from tenon import TenonError
from tests.environments import Scripted
from tests.support import history, small


def bandit(action_space, reward, **options):
    return lambda: Scripted(action_space=action_space, length=1, reward=reward, **options)


def test_at_a_fixed_temperature_the_policy_is_the_softmax_of_the_rewards():
    env = bandit(spaces.MultiDiscrete([2, 2]), lambda _, action: action[0] - 0.5 * action[1])
    settings = small("SAC", temperature=0.5, tune_temperature=False, normalize_rewards=False)
    actions, _ = tenon.Agent(env, settings).learn(3000).predict(np.zeros((20_000, 1)))
    assert actions.mean(0) == pytest.approx(special.expit([2, -1]), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["gaussian", "squashed", "beta"])
def test_each_part_reaches_the_entropy_that_suits_it_and_its_mask(distribution):
    env = bandit(
        spaces.Tuple([spaces.Discrete(5), spaces.Box(0, 10, (2,))]),
        lambda _, action: action[0] - 0.1 * ((action[1] - 6) ** 2).sum(),
        info=lambda _: {"action_mask": [1, 0, 1, 0, 0]},
    )
    agent = tenon.Agent(env, small("SAC", distribution=distribution, temperature=0.1))
    entropy = history(agent, 12_000)[-1]["entropy"]
    assert entropy == pytest.approx(0.4 * np.log(2) - 1, abs=0.15)
    masks = np.tile([1, 0, 1, 0, 0], (20_000, 1))
    actions, _ = agent.predict(np.zeros((20_000, 1)), action_masks=masks)
    share = np.mean([choice == 2 for choice, _ in actions])
    assert special.entr([share, 1 - share]).sum() == pytest.approx(0.4 * np.log(2), abs=0.06)


@pytest.mark.slow
def test_it_leaves_a_combination_whose_neighbours_are_all_worse():
    """From a uniform policy, each switch alone does better off, though all on is best."""
    env = bandit(spaces.MultiBinary(3), lambda _, action: [1, -1, -4, 3][action.sum()])
    assert tenon.Agent(env, small("SAC")).learn(2000).act([0]).tolist() == [1, 1, 1]
    plain = tenon.Agent(env, small("SAC", pull_to_best=False)).learn(2000)
    assert plain.act([0]).tolist() == [0, 0, 0]


def test_a_target_for_a_kind_of_action_that_is_absent_is_an_error():
    with pytest.raises(TenonError, match="continuous_entropy can't apply"):
        tenon.Agent("CartPole-v1", tenon.SAC(continuous_entropy=-2))
