import json

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import TenonError
from tests.environments import Masked, Scripted
from tests.export.test_export import exported, shaken


def test_any_size_of_batch_takes_one_of_a_few_programs(caplog):
    agent = shaken(tenon.Agent("Pendulum-v1", tenon.PPO()))
    seen = np.random.default_rng(0).uniform(-1, 1, (2100, 3))
    expected = {size: agent.predict(seen[:size], deterministic=True)[0] for size in (1, 9, 99, 999)}
    with jax.log_compiles():
        for size in (*range(1, 999, 37), 2100):
            actions, _ = agent.predict(seen[:size], deterministic=True)
            assert actions.shape == (size, 1)
            assert_allclose(actions[:999], expected[999][:size], atol=1e-5)
    assert not caplog.records
    for empty in ([], seen[:0]):
        assert agent.predict(empty)[0].shape == (0, 1)
    with pytest.raises(TenonError, match="Pass a batch to predict"):
        agent.act(seen[:5])
    seen[417, 1] = np.nan
    with pytest.raises(TenonError, match=r"row 417.*nan"):
        agent.predict(seen[:1000])


def test_a_list_of_dicts_is_a_batch():
    agent = tenon.Agent(Masked("observation"), tenon.PPO())
    rows = [{"observation": 0, "action_mask": np.arange(4) == n % 4} for n in range(500)]
    assert_array_equal(agent.predict(rows)[0], np.arange(500) % 4 - 1)
    assert len(agent.predict([])[0]) == 0
    for fault in ({"observation": 0, "action_mask": np.zeros(4)}, {"observation": 0}, 3):
        with pytest.raises(TenonError, match="row 417"):
            agent.predict([*rows[:417], fault])
    with pytest.raises(TenonError, match="Pass a batch to predict"):
        agent.act(rows)


def test_a_file_says_what_it_is_for():
    session = exported(tenon.Agent("CartPole-v1", tenon.PPO()))
    notes = {x: json.loads(y) for x, y in session.get_modelmeta().custom_metadata_map.items()}
    assert (notes["environment"], notes["steps"]) == ("CartPole-v1", 0)
    assert notes["tenon"][0].isdigit()
    loaded = tenon.load("agent.tenon")
    assert (loaded.observation_space.shape, loaded.action_space) == ((4,), spaces.Discrete(2))
    assert list(tenon.Agent("tenon/Market-v0", tenon.RandomPlayer()).action_space) == ["A", "B"]


def test_a_wide_range_of_whole_numbers_is_ordered_and_takes_a_mask_or_none():
    action = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 100, (), int)])
    agent = tenon.Agent(Scripted(action_space=action), tenon.PPO())
    (_, chances), even = agent.inspect([0])["probabilities"], np.arange(101) % 2 == 0
    assert_allclose(chances, chances[::-1], rtol=1e-4)
    assert (np.diff(chances[:51]) > 0).all()
    actions, _ = agent.predict(np.zeros((99, 1)), action_masks=[([0, 1], even)] * 99)
    assert {(int(first), second % 2) for first, second in actions} == {(1, 0)}
    assert agent.act([0], mask=[0, 1]) == agent.act([0], mask=([0, 1], None)) == (1, 50)
    continuous = tenon.Agent(Scripted(action_space=action), tenon.PPO(distribution="beta"))
    assert (agent.algorithm.ordinal, continuous.algorithm.ordinal) == (True, False)
    with pytest.raises(TenonError, match="ordinal can't apply"):
        tenon.Agent("CartPole-v1", tenon.PPO(ordinal=True))


@pytest.mark.parametrize(
    ("action", "ordinal"),
    [
        (spaces.Box(-8, 7, (2,), np.int8), False),
        (spaces.Box(-8, 8, (2,), np.int8), True),
        (spaces.Box(-100, 100, (), np.int8), True),
        (spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 40, (), int)]), True),
        (spaces.Discrete(40), None),
    ],
)
def test_the_order_is_used_where_there_are_many_values(action, ordinal):
    assert tenon.Agent(Scripted(action_space=action), tenon.PPO()).algorithm.ordinal is ordinal
