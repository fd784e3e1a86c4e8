"""Actions that refer to an observation's items."""

from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples.tours import Tours, nearest_neighbour
from tenon.errors import TenonError, TenonWarning
from tenon.runtime.arrays import named
from tests.environments import Lopsided
from tests.support import KINDS, command, learners, quick_only, small, weights

NUMBER = spaces.Box(0, 1, (1,))
OBSERVATIONS = {
    "Sequence": lambda n: spaces.Sequence(NUMBER, stack=True),
    "Graph": lambda n: spaces.Graph(NUMBER, None),
    "Box": lambda n: spaces.Box(0, 1, (n, 1)),
}
ACTIONS = {
    "pick": spaces.Discrete,
    "amounts": lambda n: spaces.Box(0, 1, (n,)),
    "levels": lambda n: spaces.MultiDiscrete([3] * n),
    "switches": spaces.MultiBinary,
    "all": lambda n: spaces.Dict(
        pick=spaces.Discrete(n),
        pairs=spaces.Box(0, 1, (n, 2)),
        counts=spaces.Box(0, 20, (n,), np.int64),
        mode=spaces.Discrete(2),
        speed=spaces.Box(-1, 1, ()),
    ),
}


def shown(kind, values):
    values = np.float32(values).reshape(-1, 1)
    return spaces.GraphInstance(values, None, None) if kind == "Graph" else values


class Numbers(gymnasium.Env):
    """Picking the largest number pays 1. An element for each pays for being near its number."""

    def __init__(self, kind="Sequence", action="pick", most=5):
        self.kind, self.action, self.most = kind, action, most
        self.observation_space = OBSERVATIONS[kind](most)
        self.action_space = ACTIONS[action](most)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.most if self.kind == "Box" else self.np_random.integers(2, self.most + 1)
        self.values = self.np_random.random(count)
        return shown(self.kind, self.values), {}

    def step(self, action):
        action = action["pick"] if self.action == "all" else action
        if not np.ndim(action):
            reward = float(self.values[action] == self.values.max())
        else:
            assert not np.any(action[len(self.values) :]), "an absent item's element is its lowest"
            amounts = action[: len(self.values)] / (2 if self.action == "levels" else 1)
            reward = 1 - np.abs(amounts - self.values).mean()
        return shown(self.kind, self.values), reward, True, False, {}


def agent(algorithm, *task, **options):
    kwargs = dict(zip(("kind", "action", "most"), task, strict=False))
    return tenon.Agent(Numbers, algorithm, env_kwargs=kwargs, **options)


def shaken(agent):
    """With random weights, since a new policy ignores what it sees."""
    rng, (learner,) = np.random.default_rng(0), learners(agent)

    def shake(x):
        return x + np.float32(rng.normal(0, 0.1, x.shape)) if x.ndim else x

    actor = jax.tree.map(shake, learner.policy.actor)
    learner.adopt(type(learner.policy)(**vars(learner.policy) | {"actor": actor}))
    return agent


LEARNS = {
    f"{name}, {kind}, {action}": (name, kind, action)
    for name in KINDS
    for kind, action in (("Sequence", "pick"), ("Sequence", "amounts"), ("Box", "levels"))
} | {"PPO, Graph, all": ("PPO", "Graph", "all"), "SAC, Box, all": ("SAC", "Box", "all")}


@pytest.mark.parametrize("case", quick_only(LEARNS, "PPO, Sequence, pick"))
def test_it_is_learnt_on_few_items_and_carries_over_to_more(case):
    name, kind, action = case
    algorithm = small(name, items=True, item_layers=0, hidden=(32,))
    few = agent(algorithm, kind, action).learn(8192 if name in ("A2C", "TRPO") else 3072)
    many = agent(algorithm, kind, action, 9, start_from=few)
    # Ignoring the numbers gets 0.35 by picking, and 0.75 otherwise.
    least = 0.7 if action in ("pick", "all") else 0.8
    assert min(x.evaluate(200).mean for x in (few, many)) > least


@pytest.mark.parametrize("name", [*KINDS])
@pytest.mark.parametrize(("kind", "action"), [("Box", "all"), ("Graph", "levels")])
def test_no_weight_depends_on_the_number_of_items(name, kind, action):
    def shapes(most):
        (learner,) = learners(agent(small(name, items=True), kind, action, most))
        return {key: x.shape for key, x in named((learner.policy, learner.state)).items()}

    assert shapes(3) == shapes(150)


@pytest.fixture(scope="module")
def players():
    return {most: shaken(agent(tenon.PPO(items=True), "Sequence", "all", most)) for most in (6, 8)}


@settings(max_examples=20, deadline=None, derandomize=True)
@given(data=st.data())
def test_the_policy_follows_the_items_in_any_order_and_with_any_padding(players, data):
    values = np.float32(data.draw(st.lists(st.floats(0, 1), min_size=1, max_size=6)))
    order = data.draw(st.permutations(range(count := len(values))))
    first = players[6].inspect(shown("Sequence", values))
    second = players[8].inspect(shown("Sequence", values[order]))
    for key in ("pick", "counts"):
        ours, theirs = (x["probabilities"][key] for x in (first, second))
        assert_allclose(ours[order], theirs[:count], atol=1e-4)
    assert not second["probabilities"]["pick"][count:].any()
    assert_allclose(first["probabilities"]["mode"], second["probabilities"]["mode"], atol=1e-4)
    one, other = (
        players[n].act(shown("Sequence", x)) for n, x in ((6, values), (8, values[order]))
    )
    assert_allclose(one["pairs"][order], other["pairs"][:count], atol=1e-4)
    assert not other["pairs"][count:].any()
    assert not other["counts"][count:].any()


def test_absent_items_count_in_no_probability_or_entropy():
    def distribution(most):
        (learner,) = learners(shaken(agent(tenon.SAC(items=True), "Sequence", "amounts", most)))
        view = tenon.replay.trajectory.View(
            learner.interface.observations.read([[0.2], [0.7]]), None
        )
        return learner.policy(view)

    full, padded = distribution(2), distribution(7)
    noise = np.float32([[0.3, 0.8, 0.1, 0.2, 0.9, 0.6, 0.4]])
    assert_allclose(padded.entropy(), full.entropy(), rtol=1e-4)
    expected = full.log_prob(full.sample(noise[:, :2]))
    assert_allclose(padded.log_prob(padded.sample(noise)), expected, rtol=1e-4)


def test_the_environments_mask_and_further_options_apply_too():
    space = spaces.Dict(jobs=OBSERVATIONS["Sequence"](4), action_mask=spaces.MultiBinary(5))
    algorithm = tenon.PPO(items="jobs", max_elements=4)
    player = tenon.Agent(tenon.Spaces(space, spaces.Discrete(5)), algorithm)
    seen = {"jobs": np.float32([[0.1], [0.2], [0.3]]), "action_mask": [1, 0, 1, 1, 1]}
    assert_allclose(player.inspect(seen)["probabilities"], [1 / 3, 0, 1 / 3, 0, 1 / 3])
    assert player.act(seen | {"jobs": np.zeros((0, 1))}) == 4
    with pytest.raises(TenonError, match="no legal option"):
        player.act(seen | {"action_mask": [0, 0, 0, 1, 0]})


@pytest.mark.parametrize("exact", [False, True])
def test_a_budget_is_shared_among_the_items_that_are_present(exact):
    budget = tenon.Budget(1, 1.0, exact=exact)
    player = agent(tenon.PPO(items=True), "Sequence", "amounts", budget=budget)
    for count in (2, 3, 5):
        seen = shown("Sequence", np.linspace(0, 1, count))
        actions = np.array([player.act(seen, deterministic=False) for _ in range(20)])
        assert not actions[:, count:].any()
        assert 1 - 1e-5 <= actions.sum(1).max() <= 1 + 1e-5
        assert actions.sum(1).min() >= 1 - 1e-5 or not exact


COMBINED = {
    "memory and frames": small("PPO", items=True, memory="gru", memory_size=4, frame_stack=2),
    "replayed memory": small("DQN", items=True, memory="gru", memory_size=4, curiosity=True),
    "order": small("TD3", items=True, ordered=True, frame_stack=2),
}


@pytest.mark.parametrize("algorithm", quick_only(COMBINED, "memory and frames"))
def test_it_combines_with_other_features_and_resumes_exactly(algorithm):
    (unbroken := agent(algorithm)).learn(1280).save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=Numbers).learn(256)
    assert_array_equal(weights(resumed), weights(unbroken.learn(256)))


@pytest.mark.parametrize("name", quick_only(["BC", "GAIL", "IQL"], "BC"))
def test_it_is_learnt_from_data(name):
    rule = tenon.Agent(
        Numbers, tenon.RandomPlayer() if name == "IQL" else np.argmax, env_kwargs={"kind": "Box"}
    )
    data, own = rule.record(1000), {"items": True, "item_layers": 0}
    if name == "GAIL":
        algorithm = tenon.GAIL(data, learner=small("PPO", **own))
    else:
        algorithm = getattr(tenon, name)(data, **own)
    assert (
        agent(algorithm, "Box").learn(16384 if name == "GAIL" else 65536).evaluate(200).mean > 0.7
    )


@pytest.mark.parametrize("file", quick_only(["policy.onnx", "policy.c"], "policy.onnx"))
def test_the_rows_of_a_box_export(file, capsys):
    shaken(agent(tenon.PPO(items=True), "Box", "all", 4)).save("agent.tenon")
    assert not command(f"export agent.tenon --out {file}")
    assert "agrees with act" in capsys.readouterr().out


def test_without_it_training_and_the_check_name_it(capsys):
    class Five(Numbers):
        def step(self, action):
            return super().step(action % len(self.values))

    with pytest.warns(TenonWarning, match="set items=True"):
        tenon.Agent(Five, small("PPO")).learn(1)
    tenon.Agent(Five, small("PPO", items=False)).learn(1)
    command(f"check --env {__name__}:Numbers --env-kwargs action=amounts --seconds 0.1")
    assert "set items=True" in " ".join(capsys.readouterr().out.split())


ROWS = spaces.Dict(a=spaces.Box(0, 1, (3, 2)), b=spaces.Box(0, 1, (4,)), c=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("items", "action", "options", "message"),
    [
        ("aa", spaces.Discrete(3), {}, "lacks. Did you mean"),
        (["a", "b"], spaces.Discrete(3), {}, r"\['a'\] has 3, observation\['b'\] has 4"),
        ("c", spaces.Discrete(3), {}, "a row for each item"),
        ("a", spaces.Discrete(2), {}, r"Use Discrete\(3\)"),
        ("a", spaces.MultiDiscrete([2, 3, 2]), {}, "different bounds"),
        ("a", spaces.Box(0, 1, (3,)), {"max_change": 0.1}, "can't go with max_change"),
    ],
)
def test_what_cannot_work_is_refused_at_once(items, action, options, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(tenon.Spaces(ROWS, action), tenon.PPO(items=items), **options)


def test_a_key_that_grows_with_the_items_must_be_named_to_carry_over():
    def player(count, **options):
        rows = spaces.Dict(a=spaces.Box(0, 1, (count,)), b=spaces.Box(0, 1, (count,)))
        return tenon.Agent(
            tenon.Spaces(rows, spaces.Discrete(count)), tenon.PPO(items="a"), **options
        )

    with pytest.raises(TenonError, match="name in items every key"):
        player(5, start_from=player(3))


def test_a_negative_option_belongs_to_no_item():
    task = tenon.Spaces(OBSERVATIONS["Sequence"](4), spaces.Discrete(5, start=-1))
    player = tenon.Agent(task, tenon.PPO(items=True))
    assert_allclose(player.inspect([[0.1], [0.2]])["probabilities"], [1 / 3, 1 / 3, 1 / 3, 0, 0])
    assert player.algorithm.max_elements == 4


@pytest.mark.slow
def test_a_last_option_that_is_never_an_item_is_not_trained_without():
    def waiting(options):
        env = Numbers()
        env.action_space = spaces.Discrete(options)
        return env

    def trained(options, **given):
        algorithm = small("PPO", items=True, **given)
        return tenon.Agent(waiting, algorithm, env_kwargs={"options": options}).learn(1024)

    with pytest.raises(TenonError, match="such as to wait, set max_elements=5"):
        trained(6)
    with pytest.warns(TenonWarning, match="such as to wait, set max_elements=5"):
        trained(7)
    trained(6, max_elements=6)


def test_in_self_play_the_rollouts_stay_large():
    class Picking(Lopsided):
        def observation_space(self, agent):
            self.seen = dict.fromkeys(self.seen, np.zeros((2, 1)))
            return spaces.Box(0, 1, (2, 1))

    (entry,) = tenon.Agent(Picking, tenon.SelfPlay(tenon.PPO(items=True))).algorithm.values()
    assert entry.algorithm.rollout_steps * 16 == 4096


def test_dqn_values_an_item_by_its_own_features_and_the_summary():
    algorithm = tenon.DQN(items=True, item_layers=0, hidden=(), dueling=False)
    player = shaken(agent(replace(algorithm, normalize_observations=False), "Box", "pick", 3))
    actor, values = learners(player)[0].policy.actor, np.float32([[0.1], [0.9], [0.4]])

    def dense(layer, x):
        return x @ np.asarray(layer.weight) + np.asarray(layer.bias)

    own = dense(actor.encoder.items.own, 2 * values - 1).clip(0)
    own = dense(actor.encoder.items.second, own)
    own /= np.sqrt((own**2).mean(1, keepdims=True) + 0.01)
    summary = dense(actor.torso.context, np.hstack([own.mean(0), own.max(0)]))
    expected = dense(actor.torso.each.output, own + summary)[:, 0]
    assert_allclose(player.inspect(values)["q_values"], expected, rtol=1e-3)


def test_nothing_to_pick_is_an_error():
    with pytest.raises(TenonError, match="no items to pick"):
        agent(tenon.PPO(items=True)).act(np.zeros((0, 1)))


@pytest.mark.slow
def test_default_ppo_picks_the_largest_of_five_numbers():
    assert agent(tenon.PPO(items=True)).learn(50_000).evaluate(1000).mean >= 0.99


@pytest.mark.slow
def test_default_ppo_plans_shorter_tours_than_the_nearest_neighbour():
    task = {"env_kwargs": {"cities": 10}}
    learnt = tenon.Agent(Tours, tenon.PPO(items="cities"), **task).learn(150_000)
    assert (
        learnt.evaluate(500).mean > tenon.Agent(Tours, nearest_neighbour, **task).evaluate(500).mean
    )
