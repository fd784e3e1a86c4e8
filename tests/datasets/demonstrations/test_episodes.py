import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal, assert_equal

import tenon
from tenon import Demonstrations, TenonError, TenonWarning
from tenon.datasets.demonstrations.fitting import dataset_of, endings
from tenon.spaces.interface import Interface


def episode(steps=3, **changes):
    seen = np.arange(2 * steps + 2, dtype=np.float32).reshape(-1, 2)
    return {"observations": seen, "actions": [1] * steps, "rewards": [0.5] * steps} | changes


def examples(episodes, observation=None, action=None):
    declared = observation or spaces.Box(-99, 99, (2,)), action or spaces.Discrete(2)
    return dataset_of(Demonstrations(episodes), Interface(*declared, tenon.PPO()))


def test_counts_and_returns():
    shorter = episode(2, observations=[[0, 1], [2, 3]])
    demonstrations = Demonstrations(iter([episode(), shorter]))
    assert (len(demonstrations), demonstrations.steps, demonstrations.returns) == (2, 5, [1.5, 1])
    assert demonstrations[1:].returns == [1]
    assert Demonstrations([episode(rewards=None)]).returns is None


def test_episodes_come_back_as_they_went_in_and_are_copies():
    seen = [{"a": (1, np.array([0.5, 2]))}, {"a": (0, np.array([1.5, 3]))}]
    given = {"observations": seen, "actions": np.array([[2]]), "terminated": True}
    demonstrations = Demonstrations([given])
    assert_equal(list(Demonstrations(demonstrations)), [given])
    given["actions"][0] = 7
    assert demonstrations[0]["actions"].tolist() == [[2]]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (episode(observations=np.zeros((7, 2))), "3 actions and 7 observations.*3 or 4"),
        (episode(rewards=[1]), "3 actions and 1 rewards"),
        (episode(rewards=None), "reward is absent, and in episode 0"),
        (episode(actions=[]), "no actions"),
        (episode(actions=None), "no actions"),
        (episode(actions=["up"] * 3), "row 0: action is 'up'. It needs numbers"),
        (episode(observations=[[0, 1], [2], [3, 4]]), r"row 1: observation is \[2\]"),
        (episode(observations=np.zeros((3, 5))), r"row 0: observation is of shape \(5,\)"),
        (episode(terminated="yes"), "True or False"),
        (episode(terminated=[0, 1]), "one for each step"),
        (episode(reward=[1] * 3), "Did you mean rewards"),
        ([1, 2], "Give a mapping"),
    ],
)
def test_a_malformed_episode_is_named(bad, message):
    with pytest.raises(TenonError, match=f"episode 1.*{message}"):
        Demonstrations([episode(), bad])


@pytest.mark.parametrize("given", [[], "expert.npz", episode(), 3])
def test_what_is_no_list_of_episodes_is_refused(given):
    with pytest.raises(TenonError, match="episodes"):
        Demonstrations(given)


def test_columns_of_choices_are_counted_from_their_start():
    column = np.array([[-1], [1], [0]])
    choices = spaces.Discrete(3, start=-1)
    read = examples([{"observations": column, "actions": column}], choices, choices)
    assert_array_equal(read.view.observation[0], [0, 2, 1])
    assert_array_equal(read.action, [[0], [2], [1]])


def test_a_list_is_a_tuple_or_an_array_as_the_space_says():
    pair, box = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 4, ())]), spaces.Box(10, 30, (2,))
    read = examples([{"observations": [[2, 0.5]], "actions": [(10, 25)]}], pair, box)
    assert_equal(read.view.observation, ([2], [0.5]))
    assert_array_equal(read.action, [[-1, 0.5]])
    by_column = {"observations": {0: [2], 1: [0.5]}, "actions": [(10, 25)]}
    assert_equal(examples([by_column], pair, box), read)


def test_a_continuous_component_has_no_mask():
    mixed = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 4, ())])
    read = examples([episode(actions=[(1, 3)] * 3, masks=[([0, 1], None)] * 3)], action=mixed)
    assert read.view.mask.tolist() == [[False, True]] * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": [1, 2, 5]}, r"row 1: action is declared as Discrete\(2\), but 2 came"),
        ({"actions": [1, 0.5, 0]}, "row 1: action .* but 0.5 came"),
        (
            {"actions": [1, 1, 5], "observations": [[0, 0], [0, np.nan], [0, 0]]},
            r"row 1: observation .* nan at \[1\] came",
        ),
    ],
)
def test_the_first_value_that_does_not_fit_is_named(changes, message):
    with pytest.raises(TenonError, match=f"episode 1, {message}"):
        examples([episode(), episode(**changes), episode(actions=[9] * 3)])


def test_another_environments_episodes_are_refused():
    with pytest.raises(TenonError, match=r"episode 0, row 0: observation .*\(4,\).* shape \(2,\)"):
        examples([episode()], spaces.Box(-9, 9, (4,)))
    with pytest.raises(TenonError, match=r"row 0: observation\['[ab]'\]"):
        examples([episode(observations={"a": [1] * 3})], spaces.Dict(b=spaces.Discrete(2)))
    with pytest.raises(TenonError, match=r"row 1: .* 2 of 3 rows lie outside"):
        examples([episode()], spaces.Box(0, 1, (2,)))
    with pytest.warns(TenonWarning, match=r"episode 1, row 2: .* 1 of 5 rows lie outside"):
        examples([episode(2), episode()], spaces.Box(0, 3, (2,)))


def test_an_action_that_its_mask_forbids_is_refused():
    with pytest.raises(TenonError, match="row 2: action is 1, which the mask forbids"):
        examples([episode(masks=[[1, 1], [0, 1], [1, 0]])])


@pytest.mark.parametrize(
    ("lengths", "limit", "terminated"), [((5, 3, 5), 5, 1), ((5, 5), 9, 2), ((4, 4, 2), None, 1)]
)
def test_what_is_assumed_of_unknown_ends_is_said(lengths, limit, terminated):
    episodes = [*map(episode, lengths), episode(terminated=True), episode(truncated=True)]
    with pytest.warns(TenonWarning, match=f"truncated and {terminated} terminated"):
        assert endings(Demonstrations(episodes), limit).sum() == terminated + 1
