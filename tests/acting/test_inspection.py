import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tests.environments import Masked, Scripted
from tests.export.test_export import shaken
from tests.support import quick_only, small


@pytest.mark.parametrize("name", quick_only(["PPO", "DQN", "SAC", "TD3"], "DQN"))
def test_values_are_in_the_rewards_own_units(name):
    def make():
        return Scripted(length=1, reward=lambda _, action: 300.0 + 400 * action)

    agent = tenon.Agent(make, small(name, center_rewards=False)).learn(4000)
    found = agent.inspect([0])
    assert found["value"] == pytest.approx(700, rel=0.1)
    assert name == "PPO" or found["q_values"] == pytest.approx([300, 700], rel=0.1)


def test_probabilities_are_those_of_acting_and_obey_the_mask():
    agent, mask = shaken(tenon.Agent(Masked, tenon.SAC(hidden=(8,)))), [1, 0, 1, 1]
    found = agent.inspect(2, mask=mask)
    actions, _ = agent.predict(np.full(4000, 2), action_masks=np.tile(mask, (4000, 1)))
    assert_allclose(found["probabilities"], np.bincount(actions + 1) / 4000, atol=0.03)
    assert list(found) == ["value", "q_values", "probabilities", "familiar"]
    assert (found["probabilities"][1], found["q_values"][1]) == (0, -np.inf)
    agent.save("policy.tenon", policy_only=True)
    assert list(tenon.load("policy.tenon").inspect(2, mask=mask)) == ["probabilities", "familiar"]


def test_a_nested_action_is_described_leaf_by_leaf_in_its_own_units():
    action = spaces.Dict(heat=spaces.Box(300, 340, (2,)), modes=spaces.MultiDiscrete([3, 2]))
    agent = shaken(tenon.Agent(Scripted(action_space=action), tenon.PPO(distribution="squashed")))
    found, (drawn, _) = agent.inspect([1]), agent.predict(np.ones((4000, 1)))
    heat = np.array([each["heat"] for each in drawn])
    assert_allclose(
        [found[x]["heat"] for x in ("mean", "std")], [heat.mean(0), heat.std(0)], atol=0.6
    )
    assert found["mean"]["modes"] is found["probabilities"]["heat"] is None
    assert_allclose(found["probabilities"]["modes"].sum(-1), 1, rtol=1e-5)
    assert found["probabilities"]["modes"][1, 2] == 0


def test_it_goes_by_the_memory_and_leaves_it_and_a_critic_needs_its_keys():
    space = spaces.Dict(seen=spaces.Box(-9, 9, (1,)), secret=spaces.Box(-9, 9, (1,)))
    env = Scripted(space, spaces.Discrete(9), observe=lambda _: {"seen": [0], "secret": [0]})
    settings = tenon.PPO(memory="gru", critic_only=["secret"], hidden=(8,))
    agent, chances = shaken(tenon.Agent(env, settings)), []
    for _ in range(3):
        chances.append(agent.inspect({"seen": [3]})["probabilities"])
        assert_array_equal(agent.inspect({"seen": [3]})["probabilities"], chances[-1])
        assert agent.act({"seen": [3]}) == chances[-1].argmax()
    assert not np.allclose(chances[0], chances[1])
    assert "value" not in agent.inspect({"seen": [3]})
    assert len({agent.inspect({"seen": [3], "secret": [x]})["value"] for x in (0, 5)}) == 2
    with pytest.raises(tenon.TenonError, match="no network"):
        tenon.Agent(env, lambda _: 0).inspect({"seen": [3], "secret": [0]})
