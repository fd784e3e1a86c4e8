"""`start_from` an agent whose spaces differ."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import TenonError
from tenon.spaces import tree
from tests.environments import Scripted
from tests.export.test_export import exported, shaken
from tests.support import KINDS, learners, quick_only, small, weights

OLD = Dict(stock=Box(0, 40, (3,)), day=Discrete(5, start=1), gone=MultiBinary(1))
NEW = Dict(
    [
        ("day", Discrete(7)),
        ("stock", Box(0, 80, (4,), np.float64)),
        ("price", Box(0, 1e4, ())),
        ("shift", MultiDiscrete([2, 2])),
    ]
)
ACTIONS = {
    "more options": (Discrete(9), Discrete(13, start=-1)),
    "a wider bound": (Box(0, 8, (2,)), Box(np.float32([0, 0, 1]), np.float32([12, 8, 2]))),
    "more whole numbers": (Box(0, 16, (2,), int), Box(0, 20, (3,), int)),
    "few whole numbers become many": (Box(0, 11, (2,), int), Box(0, 17, (2,), int)),
    "many choices": (MultiDiscrete([5, 5, 5]), MultiDiscrete([5, 6, 5, 2])),
    "another key": (Dict(a=MultiBinary(12)), Dict([("b", Box(-1, 1, ())), ("a", MultiBinary(13))])),
}


def env_with(observation, action, **more):
    return Scripted(observation, action, observe=lambda env: observation.sample(), **more)


def pairs(count=40):
    """Observations of the two spaces that agree in what they share."""
    OLD.seed(0), NEW.seed(0)
    for _ in range(count):
        old, new = OLD.sample() | {"gone": np.zeros(1, np.int8)}, NEW.sample()
        yield old, new | {"day": old["day"], "stock": np.append(old["stock"], 70)}


def common(action):
    return np.atleast_1d(action["a"] if isinstance(action, dict) else action)


CASES = {
    f"{old} to {new}, {case}": (old, new, case)
    for old, new in [*((x, x) for x in ("PPO", "TRPO", "A2C", "SAC", "TD3", "DQN")), ("PPO", "SAC")]
    for case in ACTIONS
    if (old, case) not in (("DQN", "a wider bound"), ("DQN", "many choices"))
}
QUICK = (
    *("PPO to PPO, more options", "SAC to SAC, a wider bound", "PPO to SAC, more whole numbers"),
    *("DQN to DQN, more whole numbers", "TD3 to TD3, another key"),
    "PPO to PPO, few whole numbers become many",
)


@pytest.mark.parametrize("case", quick_only(CASES, *QUICK))
def test_at_first_it_acts_as_the_old_agent_did(case, capsys):
    first, second, (old_action, new_action) = *case[:2], ACTIONS[case[2]]
    if first == "DQN" and case[2] == "more whole numbers":
        old_action, new_action = Box(0, 11, (2,), int), Box(0, 12, (3,), int)
    old = shaken(tenon.Agent(env_with(OLD, old_action), KINDS[first](hidden=(16,))))
    new = tenon.Agent(env_with(NEW, new_action), KINDS[second](), start_from=old)
    said = capsys.readouterr().out
    assert "observation['gone'] is dropped" in said
    assert "observation['price'] is new" in said
    new.save("agent.tenon")
    new, seen = tenon.load("agent.tenon"), set()
    for before, after in pairs():
        expected = common(old.act(before))
        assert_allclose(common(new.act(after))[: len(expected)], expected, atol=2e-4)
        seen.add(expected.tobytes())
    assert len(seen) > 1


@pytest.mark.parametrize(
    "settings",
    quick_only(
        {
            "a stack": {"frame_stack": 2},
            "memory": {"memory": "gru"},
            "bounds": {"normalize_observations": False},
            "beta": {"distribution": "beta", "hidden": ()},
        },
        "a stack",
        "beta",
    ),
)
def test_it_can_be_carried_twice_and_exported(settings):
    def agent(size, high, **more):
        env = env_with(Box(0, 10 * high, (size,)), Box(0, high, (1,)))
        return tenon.Agent(env, tenon.PPO(**settings), progress=False, **more)

    first = shaken(agent(2, 8))
    third = agent(4, 20, start_from=agent(3, 12, start_from=first))
    for seen in np.random.default_rng(0).uniform(0, 2, (6, 4)):
        assert_allclose(third.act(seen), first.act(seen[:2]), atol=1e-3)
    exported(third)


def test_under_a_budget_wider_orders_stay_the_same_and_a_new_one_begins_at_none():
    def agent(most, count, **more):
        env, budget = env_with(OLD, Box(0, most, (count,), int)), tenon.Budget(1, 12)
        return tenon.Agent(env, tenon.PPO(ordinal=True), budget=budget, progress=False, **more)

    old = shaken(agent(8, 3, seed=0))
    wider, longer = agent(12, 3, start_from=old), agent(8, 4, start_from=old)
    with pytest.warns(tenon.TenonWarning, match="kept to a budget"):
        free = tenon.Agent(env_with(OLD, Box(0, 8, (3,), int)), tenon.PPO(), start_from=old)
    inside = [seen for seen, _ in pairs() if free.act(seen).max() < 8]
    assert len(inside) > 10
    assert_array_equal([wider.act(x) for x in inside], [old.act(x) for x in inside])
    assert all(longer.act(seen)[3] == 0 for seen, _ in pairs())


def test_old_elements_keep_their_statistics_and_new_ones_learn_theirs():
    def make(size):
        space = Box(-np.inf, np.inf, (size,))
        return lambda: Scripted(
            space, observe=lambda env: env.np_random.normal(100 * size, 5, size)
        )

    old = tenon.Agent(make(1), small("PPO")).learn(1)
    new = tenon.Agent(make(2), small("PPO"), start_from=old, progress=False).learn(256)
    before, after = (learners(x)[0].policy.observations.leaves[0].moments for x in (old, new))
    assert after.mean[0, 0] == before.mean[0, 0]
    assert after.mean[0, 1] == pytest.approx(200, abs=2)
    new.save("agent.tenon")
    assert_array_equal(
        weights(tenon.load("agent.tenon", env=make(2)).learn(1)), weights(new.learn(1))
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            (Box(0, 1, (3,)), Discrete(2)),
            (Discrete(3), Discrete(2)),
            r"observation as Box.*now Disc",
        ),
        ((Box(0, 1, (4,)), Discrete(2)), (Box(0, 1, (2, 2)), Discrete(2)), "number of axes"),
        (
            (Discrete(2), Discrete(2)),
            (Discrete(2), Box(0, 1, ())),
            "action as Disc.*was an unordered choice",
        ),
        ((Box(0, 1, (6, 6, 1)), Discrete(2)), (Box(0, 1, (7, 7, 1)), Discrete(2)), "for one size"),
    ],
)
def test_a_change_without_meaning_shows_the_leaf_before_and_after(old, new, message):
    source = tenon.Agent(tenon.Spaces(*old), tenon.PPO())
    with pytest.raises(TenonError, match=message):
        tenon.Agent(tenon.Spaces(*new), tenon.PPO(), start_from=source)


def test_a_rule_is_to_be_cloned():
    for rule in (act := (lambda _: 0), tenon.Agent("CartPole-v1", act)):
        with pytest.raises(TenonError, match="Record it and clone it"):
            tenon.Agent("CartPole-v1", tenon.PPO(), start_from=rule)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Entropy collapsed")
@pytest.mark.parametrize("name", ["PPO", "SAC", "DQN"])
def test_new_inputs_and_options_are_then_learnt(name):
    def make(keys, options):
        def observe(env):
            env.cue = {key: env.np_random.integers(2) for key in keys}
            return env.cue

        def reward(env, action):
            return float(action == (12 if env.cue.get("b") else 3 * env.cue["a"]))

        space = Dict(dict.fromkeys(keys, Discrete(2)))
        return lambda: Scripted(space, Discrete(options), 1, observe, reward)

    old = tenon.Agent(make("a", 9), small(name)).learn(6000)
    new = tenon.Agent(make("ab", 13), small(name, handover_steps=2000), start_from=old)
    assert old.evaluate(40).mean == 1 > new.evaluate(40).mean
    assert new.learn(14_000).evaluate(40).mean == 1


def test_evaluation_needs_no_key_that_only_the_critic_sees():
    def make(keys):
        space = Dict(dict.fromkeys(keys, Box(-9, 9, (1,))))
        observe = {key: np.ones(1) for key in keys}
        return lambda: Scripted(space, Box(-9, 9, ()), 3, lambda _: observe, lambda _, x: float(x))

    agent = shaken(tenon.Agent(make("abc"), tenon.PPO(critic_only=["a", "c"], frame_stack=2)))
    agent.save("agent.tenon")
    live = tenon.load("agent.tenon", env=make("b"))
    assert agent.evaluate(2) == agent.evaluate(2, env=make("bc")) == live.evaluate(2)
    assert list(tree.children(live.record(1).spaces.observation_space)) == ["b"]
    with pytest.raises(TenonError, match=r"observation\['a'\].*absent"):
        live.learn(1)
