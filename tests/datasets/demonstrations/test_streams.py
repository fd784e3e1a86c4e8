"""Mappings whose steps run on through resets."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_equal

import tenon
from tenon import Demonstrations, TenonError, TenonWarning
from tenon.datasets.demonstrations import streams
from tenon.datasets.demonstrations.fitting import log_of
from tenon.spaces.interface import Interface

STREAM = {
    "observations": [0, 1, 10, 11, 20],
    "actions": [0, 1, 2, 3, 4],
    "rewards": [1, 2, 3, 4, 5],
    "terminated": [0, 0, 0, 1, 0],
    "truncated": [0, 1, 0, 0, 0],
}


def read(key, **changes):
    return [np.asarray(each.get(key)).tolist() for each in Demonstrations([STREAM | changes])]


def test_an_episode_ends_at_every_flag_of_either_kind():
    assert read("observations") == [[0, 1], [10, 11], [20]]
    assert read("actions") == [[0, 1], [2, 3], [4]]
    assert read("rewards") == [[1, 2], [3, 4], [5]]
    assert read("terminated") == [False, True, False]


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        ([0, 1, 0, 0, 1], [0, 1, 0, 1, 1], [True, False, True]),
        (True, [0, 1, 0, 0, 0], [False, True]),
        ([0, 1, 0, 0, 0], True, [True, False]),
        (None, [0, 1, 0, 0, 0], [False, False]),
        (None, True, [False]),
        (None, False, [None]),
        (False, None, [False]),
    ],
)
def test_how_each_episode_ended(terminated, truncated, expected):
    assert read("terminated", terminated=terminated, truncated=truncated) == expected


def test_one_more_observation_is_final_unless_a_reset_may_have_given_it():
    seen = [0, 1, 10, 11, 20, 21]
    assert read("observations", observations=seen) == [[0, 1], [10, 11], [20, 21]]
    assert read("observations", observations=seen, truncated=[0, 1, 0, 0, 1])[-1] == [20]
    assert read("observations", observations=seen, terminated=False, truncated=True) == [seen]


def test_each_episode_may_bring_its_final_observation_and_mask():
    seen = [0, 1, 2, 10, 11, 12, 20, 21]
    assert read("observations", observations=seen) == [[0, 1, 2], [10, 11, 12], [20, 21]]
    for masks in (seen, [0, 1, 10, 11, 20, 21], [0, 1, 10, 11, 20]):
        assert read("masks", masks=masks) == [[0, 1], [10, 11], [20]]


def test_next_observations_give_final_ones_and_show_unflagged_resets():
    following = {"next_observations": [1, 2, 3, 12, 21]}
    assert read("observations", **following) == [[0, 1, 2], [10, 3], [11, 12], [20, 21]]
    assert read("terminated", **following) == [False, False, True, False]
    unflagged = following | {"terminated": None, "truncated": None}
    assert read("terminated", **unflagged) == [False] * 4


def test_neither_fewer_digits_nor_a_nan_makes_a_gap():
    seen = np.array([[0.1, np.nan], [0.2, np.nan], [0.3, np.nan]])
    given = {"observations": seen[:2].astype("f4"), "next_observations": seen[1:]}
    assert len(Demonstrations([given | {"actions": [0, 1]}])) == 1


@pytest.mark.parametrize(
    "value",
    [
        lambda n: {"same": 0.5, "pair": (1, np.array([0, n]))},
        lambda n: "a" * n,
        lambda n: np.ones((n, 2)),
        lambda n: ({"x": np.ones(2)},) * n,
    ],
)
def test_a_gap_shows_in_any_part_of_any_space(value):
    seen, following = ([value(n) for n in each] for each in ((1, 2, 5), (2, 3, 6)))
    given = {"observations": seen, "next_observations": following, "actions": [0, 1, 0]}
    found = [list(each["observations"]) for each in Demonstrations([given])]
    assert_equal(found, [[value(n) for n in each] for each in ((1, 2, 3), (5, 6))])


def test_no_transition_that_a_learner_gets_spans_a_reset():
    interface = Interface(gym.spaces.Discrete(30), gym.spaces.Discrete(5), tenon.PPO())
    given = STREAM | {"next_observations": [1, 2, 11, 12, 21]}
    log = log_of(Demonstrations([given]), interface, None)
    seen, rows = log.view.observation[0], np.flatnonzero(log.acted)
    assert_equal((seen[rows], seen[rows + 1]), (given["observations"], given["next_observations"]))
    assert_equal((log.reward[rows], log.terminated[rows]), (given["rewards"], given["terminated"]))


def test_resets_that_were_recorded_as_steps_are_pointed_out():
    envs = gym.make_vec("CartPole-v1", 1, "sync")
    first, _ = envs.reset(seed=0)
    seen, rewards, flags, *_ = zip(*(envs.step(np.array([1])) for _ in range(35)), strict=True)
    rewards, flags = np.ravel(rewards), np.ravel(flags)
    given = {"observations": np.concatenate([first, *seen]), "actions": np.ones(35, int)}
    given |= {"rewards": rewards, "terminated": flags}
    with pytest.warns(TenonWarning, match="leave out their actions, rewards and flags"):
        Demonstrations([given])
    given |= {key: given[key][rewards != 0] for key in ("actions", "rewards", "terminated")}
    *whole, _ = Demonstrations([given])
    assert [each["observations"][-1, 2] < -0.2094 for each in whole] == [True] * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": [0] * 7}, "5 actions in 3 episodes, and 7 observations.* 5 or 6.* 8"),
        ({"rewards": [0] * 6}, "5 actions and 6 rewards"),
        ({"masks": [[1]] * 4}, "4 masks"),
        ({"truncated": [0, 2, 0, 0, 0]}, "truncated is .* True or False"),
        ({"truncated": [0, 1]}, "one for each step"),
        ({"next_observations": [0] * 4}, "5 actions and 4 next_observations"),
        ({"next_observations": np.zeros((5, 2))}, r"next_observations are of shape \(2,\)"),
        ({"rewards": None}, "reward is absent"),
    ],
)
def test_a_malformed_stream_is_named_by_its_place_in_the_list(changes, message):
    with pytest.raises(TenonError, match=f"episode 1\\b.*{message}"):
        Demonstrations([STREAM, STREAM | changes])


def test_too_many_episodes_are_refused(monkeypatch):
    monkeypatch.setattr(streams, "MAX_EPISODES", 2)
    with pytest.raises(TenonError, match=r"into 3 episodes.*Keep fewer"):
        Demonstrations([STREAM])
