"""Every source gives the same kind of batch, and transforms stack on any of them."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

import tenon
from tenon.replay.batch import sample
from tenon.replay.buffer import ReplayBuffer
from tenon.replay.dataset import Dataset
from tenon.replay.latest_rollout import LatestRollout
from tenon.replay.mixture import mixed
from tenon.replay.trajectory import View
from tenon.replay.transforms import n_step_returns, transformed
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.interface import Interface
from tests.environments import Scripted
from tests.support import collect, drawn

SPACES = Scripted().observation_space, spaces.Discrete(2)


def rollout(first):
    """One episode, which shows and pays `first`, `first` + 1 and so on."""
    shows = {"observe": lambda env: [first + env.time], "reward": lambda env, _: first + env.time}
    return collect(lambda: Scripted(length=20, **shows), 20, copies=1)


def replay(first, **settings):
    buffer = ReplayBuffer(Interface(*SPACES, tenon.DQN(**settings)), 100)
    buffer.add(rollout(first))
    return buffer


def test_transforms_stack_before_the_returns_are_summed():
    transforms = (
        lambda x: x._replace(reward=x.reward + 1),
        lambda x: x._replace(reward=2 * x.reward),
    )
    steps = replay(0).steps(np.array([0, 18, 19]), SequenceSpec(), 3)
    batch = n_step_returns(transformed(steps, transforms), 0.5, keep_between=True)
    assert batch.reward.tolist() == [2 + 4 / 2 + 6 / 4, 38 + 40 / 2, 40]
    assert batch.discount.tolist() == [1 / 8, 0, 0]
    assert [x.tolist() for _, x in batch.between] == [[0.5, 0.5, 0], [0.25, 0, 0]]
    assert [view.observation[0][0, 0] for view, _ in batch.between] == [1, 2]


def test_the_same_function_pays_a_rollout():
    latest = LatestRollout(Interface(*SPACES, tenon.PPO()), SequenceSpec())
    latest.replace(rollout(100))
    paid = latest.for_each_step(lambda x: -x.view.observation[0][..., 0])
    assert_array_equal(paid[:, 0], -np.arange(100, 120))


@pytest.mark.parametrize("memory", [None, "gru"])
def test_a_mixture_keeps_each_sources_rows_together(memory):
    span = SequenceSpec(3, 2) if memory else SequenceSpec()
    parts = [drawn(replay(x, memory=memory), (2, n), span=span) for x, n in ((0, 6), (100, 2))]
    batch = mixed(parts, [np.zeros((2, 6)), np.zeros((2, 2))])

    def shown(view):
        seen = view.observation[0][..., 0]
        return np.take_along_axis(seen, view.layout.picked, -1) if memory else seen

    assert_array_equal(batch.reward >= 100, np.tile(np.arange(8) >= 6, (2, span.length)))
    assert_array_equal(shown(batch.view), batch.reward)
    assert_array_equal(shown(batch.next_view), batch.reward + 1)


def test_a_mixture_lacks_what_one_of_its_sources_does():
    dataset = Dataset(View((np.full((5, 1), -1, np.float32),), None), np.ones((5, 1), np.float32))
    cloned = sample(dataset, 3, 2, SequenceSpec(), np.random.default_rng(0))
    batch = mixed([drawn(replay(0), (3, 2)), cloned], [np.zeros((3, 2))] * 2)
    assert_array_equal(batch.action[..., 0], [[0, 0, 1, 1]] * 3)
    assert_array_equal(batch.view.observation[0] < 0, batch.action)
    assert batch.reward is None
