import numpy as np
from numpy.testing import assert_allclose

from tenon.algorithms.rollout_buffer import shuffled_minibatches
from tenon.losses.returns import generalized_advantages, running_returns
from tenon.replay.trajectory import Trajectory


def one_slot(rewards, marks):
    """A mark for each row: start, terminated, truncated (cut), padding or nothing."""

    def marked(letter):
        return np.array([letter == mark for mark in marks])[:, None]

    return Trajectory(
        *[None] * 4,
        reward=np.float32(rewards)[:, None],
        next_view=None,
        start=marked("s"),
        terminated=marked("t"),
        truncated=marked("c"),
        valid=~marked("p"),
    )


def advantages(rewards, marks):
    values = np.ones((len(marks), 1), np.float32)
    return generalized_advantages(one_slot(rewards, marks), values, 10 * values, 0.5, 0.5)[:, 0]


def test_a_time_limit_bootstraps_and_an_ending_does_not():
    # A one-step error is r + 5 - 1, or r - 1 on termination. Later ones count a quarter.
    assert_allclose(advantages([1, 2, 3, 4, 5], "-t-c-"), [5 + 1 / 4, 1, 7 + 8 / 4, 8, 9])


def test_an_abandoned_episode_gets_nothing_from_the_next():
    assert_allclose(advantages([1, 2, 3], "-s-"), [5, 6 + 7 / 4, 7])


def test_a_players_turns_follow_each_other_across_padding():
    assert_allclose(advantages([1, 99, 99, 2, 99], "-pptp"), [5 + 1 / 4, 0, 0, 1, 0])


def test_running_returns_go_on_from_the_last_rollout():
    last, returns = running_returns(one_slot([1, 99, 2, 3, 4], "-pts-"), np.float32([8]), 0.5)
    assert_allclose(returns[:, 0], [5, 5, 4.5, 3, 5.5])
    assert last == 5.5


def test_minibatches_hold_each_row_once_an_epoch_and_none_is_tiny():
    order = shuffled_minibatches(np.ones(65, bool), 64, 3, np.random.default_rng(0))
    assert (order >= 0).sum(1).tolist() == [33, 32] * 3
    for epoch in order.reshape(3, -1):
        assert sorted(epoch) == list(range(-1, 65))


def test_minibatches_hold_only_valid_rows_in_a_shape_that_does_not_depend_on_them():
    valid = np.arange(64) % 4 == 0
    order = shuffled_minibatches(valid, 8, 3, np.random.default_rng(0))
    assert order.shape == (24, 8)
    assert sorted(order[:6].ravel()) == sorted(3 * np.flatnonzero(valid).tolist())
    assert (order[6:] == -1).all()
