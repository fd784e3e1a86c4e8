"""Text, sequences, graphs and alternatives."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, GraphInstance, OneOf, Sequence, Text
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import tenon
from examples.sets_and_graphs import Offers, Roads
from tenon import TenonError
from tenon.distributions.heads import ProductHead
from tenon.normalization.observations import ObservationNormalizer
from tenon.policy.chain import CompiledPolicy
from tenon.replay.trajectory import View
from tenon.spaces import description
from tenon.spaces.actions import ActionSpace
from tenon.spaces.interface import Interface
from tests.environments import Scripted
from tests.support import history, learners, small, timeless, weights
from tests.tasks import Cue

PAIR = spaces.Dict(at=Box(-5, 5, (2,)), kind=Discrete(3, start=1))
SPACES = {
    "text": Text(6, min_length=0, charset="aé€\0"),
    "sequence": Sequence(PAIR),
    "stacked": Sequence(PAIR, stack=True),
    "sequence of text": Sequence(Text(3)),
    "sequence of sequences": Sequence(Sequence(Discrete(4), stack=True)),
    "graph": spaces.Graph(Box(0, 1, (3,)), Discrete(2)),
    "graph without edges": spaces.Graph(Discrete(3), None),
    "graph of dicts": spaces.Graph(PAIR, PAIR),
    "one of": OneOf([Discrete(2), PAIR, Box(0, 1, (3,)), Sequence(Discrete(2))]),
    "in a dict": spaces.Dict(say=Text(4), see=Box(0, 1, (2,))),
}


def interface(space, **settings):
    return Interface(space, Discrete(2), tenon.PPO(**settings))


def samples(space, count=12):
    space.seed(0)
    return [space.sample() for _ in range(count)]


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_values_survive_padding_and_a_file_of_demonstrations(space):
    reader, given = interface(space).observations, samples(space)
    description.require_same("observation", space, description.rebuild(description.describe(space)))
    padded = reader.stack([reader.copy(each) for each in given])
    assert [reader.batch_size(given[0])] == [None]

    episodes = [
        {"observations": each, "actions": [0] * len(each)} for each in (given[:1], given[1:])
    ]
    tenon.Demonstrations(episodes).save("expert.npz")
    agent = tenon.Agent(Scripted(space, observe=lambda _: given[0]), tenon.BC("expert.npz"))
    jax.tree.map(assert_array_equal, learners(agent)[0].dataset.view.observation, padded)
    (recorded,) = agent.record(
        1, env=Scripted(space, length=11, observe=lambda env: given[env.time])
    )
    for ours, theirs in zip(recorded["observations"], given, strict=True):
        assert space.contains(ours)
        assert data_equivalence(ours, theirs)


def graph(nodes=3, links=((0, 1),), edges=(1,)):
    return GraphInstance(np.zeros((nodes, 3)), edges and np.array(edges), np.array(links))


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        ("text", "€" * 7, "21 bytes, past the limit of 18. Raise max_text_bytes"),
        ("text", 3, "declared as Text.*but 3 came"),
        ("sequence", [{"at": [0, 0], "kind": 1}] * 33, "33 elements.*32. Raise max_elements"),
        (
            "sequence",
            [{"at": [0, 0], "kind": 1}, {"at": [0, np.nan], "kind": 1}],
            r"index 1.*\['at'\].*nan",
        ),
        ("sequence", [{"at": [0, 0]}], r"\['kind'\] is declared but missing"),
        ("sequence", None, "but None came"),
        ("stacked", {"at": np.zeros((2, 2)), "kind": [1]}, r"\['kind'\].*shape \(1,\)"),
        ("graph", graph(nodes=33), "33 nodes.*max_elements"),
        ("graph", graph(links=[(0, 1)] * 129), "129 edges.*max_edges"),
        ("graph", graph(links=[(0, 3)]), "3 nodes, and an edge at node 3"),
        ("graph", graph(links=[(-1, 0)]), "edge_links.*-1"),
        ("graph", graph(edges=None), "Give each link a value"),
        ("graph", np.zeros(3), "Return a GraphInstance"),
        ("one of", (4, 0), r"OneOf of 4.*\(index, value\)"),
        ("one of", (0, 2), "as alternative 0 is declared as Discrete"),
    ],
)
def test_a_value_that_does_not_fit_is_named(space, value, message):
    with pytest.raises(TenonError, match=message):
        interface(SPACES[space]).observations.read(value)


def test_padding_reaches_no_statistic():
    reader = interface(Sequence(Box(0, 999, (1,)))).observations
    observation = reader.stack([reader.copy(x) for x in ([[100]], [], [[102], [104]], [[900]])])
    empty = ObservationNormalizer.of(reader.leaves, tenon.PPO(clip_observations=None))
    moments = (
        empty.fold(observation, np.array([1, 1, 1, 0], bool)).leaves[0].tables[0].leaves[0].moments
    )
    assert_allclose([moments.mean[0, 0], moments.variance[0, 0]], [102, 8 / 3], rtol=1e-5)


def decision(agent, observation):
    seat = agent._run.seating.learning[0]
    return CompiledPolicy(seat.policy)(
        View(seat.interface.observations.read(observation), None), None
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:KL spike")
@pytest.mark.parametrize("pooling", ["plain", "attention"])
def test_a_set_is_learnt_whatever_its_order_and_its_padding(pooling):
    agent = tenon.Agent(Offers, tenon.PPO(max_elements=12, pooling=pooling))
    agent.learn(100_000, callback=lambda metrics: metrics["episode_return"] < 0.95)
    assert agent.evaluate(300).mean >= 0.9
    roomier = tenon.Agent(Offers, tenon.PPO(max_elements=50), start_from=agent)
    for seed in range(10):
        offers, _ = Offers().reset(seed=seed)
        assert_allclose(decision(agent, offers[::-1]), decision(agent, offers), atol=1e-4)
        assert_allclose(decision(roomier, offers), decision(agent, offers), atol=1e-4)
    assert roomier.act(offers * 4) in range(3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:KL spike")
def test_a_graph_is_learnt_however_it_is_numbered():
    agent = tenon.Agent(Roads, tenon.PPO(max_elements=10, max_edges=8))
    agent.learn(150_000, callback=lambda metrics: metrics["episode_return"] < 0.98)
    assert agent.evaluate(300).mean >= 0.9
    rng = np.random.default_rng(0)
    for seed in range(10):
        (nodes, edges, links), _ = given, _ = Roads().reset(seed=seed)
        order, edge_order = rng.permutation(len(nodes)), rng.permutation(len(links))
        shuffled = GraphInstance(
            nodes[order], edges[edge_order], np.argsort(order)[links][edge_order]
        )
        assert_allclose(decision(agent, shuffled), decision(agent, given), atol=1e-4)


def test_order_counts_where_it_is_said_to():
    given = [(0, 1, 2), (2, 1, 0), (1, 0), (0, 1)]
    expert = tenon.Demonstrations([{"observations": given, "actions": [0, 1, 1, 0]}])
    env = Scripted(Sequence(Discrete(3)), observe=lambda _: ())
    agent = tenon.Agent(env, tenon.BC(expert, ordered=True, max_elements=3)).learn(10_000)
    assert agent.predict(tuple(given), deterministic=True)[0].tolist() == [0, 1, 1, 0]


def test_sizes_that_change_compile_nothing(caplog):
    agent = tenon.Agent(Offers, small("PPO", max_elements=12)).learn(256)
    agent.act(())
    with jax.log_compiles():
        agent.learn(256).act(Offers().reset(seed=0)[0])
    assert not caplog.records


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observation", "mode"), [*zip(["Text", "Graph", "OneOf"], AutoresetMode, strict=True)]
)
def test_a_run_in_a_vector_environment_resumes(observation, mode):
    def make():
        return SyncVectorEnv([lambda: Cue(observation, "OneOf")] * 8, autoreset_mode=mode)

    unbroken = tenon.Agent(make, small("DQN")).learn(500)
    unbroken.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=make)
    assert timeless(history(resumed, 500)) == timeless(history(unbroken, 500))
    assert_array_equal(weights(resumed), weights(unbroken))
    actions, _ = resumed.predict(make().reset(seed=0)[0])
    assert [Cue(action="OneOf").action_space.contains(each) for each in actions] == [True] * 8


@pytest.mark.slow
def test_minigrid_needs_no_wrapper_and_its_missions_no_import():
    agent = tenon.Agent("MiniGrid-DoorKey-5x5-v0", small("PPO")).learn(1)
    agent.save("agent.tenon")
    observation, _ = gym.make("MiniGrid-DoorKey-5x5-v0").reset(seed=0)
    loaded = tenon.load("agent.tenon")
    assert loaded.act(observation) == agent.act(observation)
    assert loaded.learn(1).steps == 256


@pytest.mark.parametrize(
    "space", [Text(3), Sequence(Discrete(2)), SPACES["graph"], OneOf([Text(1)])]
)
def test_an_action_whose_size_varies_is_refused_with_the_reason(space):
    with pytest.raises(TenonError, match=r"action.* whose size varies.*MultiDiscrete"):
        tenon.Agent(Scripted(action_space=space), tenon.PPO())


@pytest.mark.parametrize("setting", [{"max_elements": 9}, {"ordered": True}, {"max_text_bytes": 9}])
def test_a_limit_that_cannot_apply_is_refused(setting):
    with pytest.raises(TenonError, match="can't apply without"):
        interface(Discrete(2), **setting)


def test_only_the_chosen_alternative_counts_in_a_distribution():
    head = ProductHead(ActionSpace(OneOf([Discrete(4), Box(-1, 1, ())])), "gaussian", False)
    distribution = head(np.float32([[0, np.log(3), 0, 0, 0, 0, 0.2]] * 2), None)
    gaussian = norm(0.2, np.exp(-0.5))
    expected = [np.log(0.25 * 0.25), np.log(0.75) + gaussian.logpdf(0.7)]
    assert_allclose(distribution.log_prob(np.float32([[0, 1, 0.7], [1, 1, 0.7]])), expected, 1e-5)
    of_index = -0.25 * np.log(0.25) - 0.75 * np.log(0.75)
    assert_allclose(
        distribution.entropy(), of_index + 0.25 * np.log(4) + 0.75 * gaussian.entropy(), 1e-5
    )


def test_nested_alternatives_are_members_and_obey_masks():
    space = spaces.Dict(go=OneOf([OneOf([Discrete(2), Discrete(3, start=5)]), Box(0, 1, (2,))]))
    mask = {"go": ((np.int8([0, 1]), np.int8([0, 0, 1])), None)}
    env = Scripted(action_space=space, info=lambda _: {"action_mask": mask})
    agent = tenon.Agent(env, small("PPO", rollout_steps=64, max_kl=0.05)).learn(64)
    discrete = {each["go"][1] for each in env.actions if each["go"][0] == 0}
    assert discrete == {(0, 1), (1, 7)}
    recorded = agent.record(3, env=Scripted(action_space=space, info=env.info), deterministic=False)
    recorded.save("expert.npz")
    assert tenon.Agent(env, tenon.BC("expert.npz")).learn(1).steps


@pytest.mark.parametrize(("elements", "edges"), [(64, 500), (200, 800)])
def test_more_room_for_nodes_leaves_no_less_for_edges(elements, edges):
    source = tenon.Agent(Roads, tenon.PPO(max_edges=500))
    agent = tenon.Agent(Roads, tenon.PPO(max_elements=elements), start_from=source)
    assert agent.algorithm.max_edges == edges
