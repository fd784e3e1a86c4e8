import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon.replay.buffer import ReplayBuffer
from tenon.replay.priorities import PrioritizedSampler, SumTree, UniformSampler
from tenon.replay.transforms import n_step_returns
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.interface import Interface
from tests.environments import Factory, Scripted
from tests.support import collect, collecting

BYTES = spaces.Box(0, 255, (2,), np.uint8)
INTERFACE = Interface(BYTES, spaces.Discrete(2), tenon.DQN())


def counter(copy):
    """Shows its number and the time, and pays the time. Copy 0 terminates, and 1 is truncated."""
    return Scripted(
        BYTES,
        length=3 + copy,
        observe=lambda env: np.uint8([copy, env.time]),
        reward=lambda env, _: env.time + 1,
        truncates=copy == 1,
    )


def drawn(sampler, n_step):
    rows, _ = sampler.draw((500,), 1.0, np.random.default_rng(0))
    return n_step_returns(sampler.replay.steps(rows, SequenceSpec(), n_step), 0.5)


def windows(sampler, n_step):
    """Each distinct window as (copy, time, reward, discount, time reached), with gamma 0.5."""
    batch = drawn(sampler, n_step)
    (here,), (there,) = batch.view.observation, batch.next_view.observation
    assert here.dtype == np.uint8
    assert_array_equal(here[:, 0], there[:, 0])
    return set(zip(*here.T, batch.reward, batch.discount, there[:, 1], strict=True))


WHOLE = {
    *[(0, 0, 2, 0.25, 2), (0, 1, 3.5, 0, 3), (0, 2, 3, 0, 3)],
    *[(1, 0, 2, 0.25, 2), (1, 1, 3.5, 0.25, 3), (1, 2, 5, 0.25, 4), (1, 3, 4, 0.5, 4)],
}


@pytest.mark.parametrize("kind", [UniformSampler, PrioritizedSampler])
@pytest.mark.parametrize("capacity", [23, 1000])
@pytest.mark.parametrize(("mode", "steps"), [(None, 60), (AutoresetMode.NEXT_STEP, 59)])
def test_windows_stop_at_an_episodes_true_last_observation(kind, capacity, mode, steps):
    env = Factory(counter)
    _, next_rows = collecting(SyncVectorEnv([env] * 2, autoreset_mode=mode) if mode else env, 1)
    replay = kind(ReplayBuffer(INTERFACE, capacity))
    for length in [1, 2, 4] * 8 + [steps - 56]:
        replay.add(next_rows(length))
    assert windows(replay, n_step=2) == WHOLE


def test_each_observation_is_stored_once():
    (_, next_rows), replay = collecting(Factory(counter), 1), ReplayBuffer(INTERFACE, 1000)
    for _ in range(12):
        replay.add(next_rows())
    assert len(replay) == 4 * (3 + 1) + 3 * (4 + 1)


def test_an_unfinished_episode_is_not_joined_to_the_next():
    replay = UniformSampler(ReplayBuffer(INTERFACE, 100))
    for _ in range(2):
        replay.add(collect(Factory(counter), 2, copies=1))
    assert windows(replay, n_step=5) == {(0, 0, 2, 0.25, 2), (0, 1, 2, 0.5, 2)}


def test_rows_are_drawn_in_proportion_to_priority():
    tree = SumTree(40_000)
    tree.set(np.array([3, 1500, 39_999, 7]), np.array([1.0, 3, 4, 9]))
    tree.set(np.array([7]), 0.0)
    rows, counts = np.unique(tree.draw(40_000, np.random.default_rng(0)), return_counts=True)
    assert rows.tolist() == [3, 1500, 39_999]
    assert_allclose(counts / 40_000, [1 / 8, 3 / 8, 4 / 8], atol=0.01)


def test_importance_weights_undo_the_priorities():
    sampler = PrioritizedSampler(ReplayBuffer(INTERFACE, 100))
    sampler.add(collect(Factory(counter), 3, copies=1))
    sampler.reprioritize(np.arange(3)[None], np.array([[[1.0, 4, 64]]]), exponent=0.5)
    rows, weights = sampler.draw((30_000,), 1.0, np.random.default_rng(0))
    assert_allclose(np.bincount(rows) / 30_000, np.array([1, 2, 8]) / 11, atol=0.01)
    assert_allclose(weights, np.array([1, 1 / 2, 1 / 8])[rows])


def stacked_counter(copy):
    return FrameStackObservation(counter(copy), 3, padding_type=("zero", "reset")[copy])


STACKS = Interface(stacked_counter(0).observation_space, spaces.Discrete(2), tenon.DQN())


@pytest.mark.parametrize("kind", [UniformSampler, PrioritizedSampler])
@pytest.mark.parametrize("capacity", [41, 1000])
def test_stacks_come_back_whole_from_single_frames_also_once_the_ring_has_wrapped(kind, capacity):
    whole = UniformSampler(ReplayBuffer(STACKS, 1000))
    framed = kind(ReplayBuffer(STACKS, capacity, frames=3))
    _, next_trajectory = collecting(Factory(stacked_counter), 2)

    def stacks(sampler):
        batch = drawn(sampler, 2)
        views = (view.observation[0].reshape(500, -1) for view in (batch.view, batch.next_view))
        return set(map(tuple, np.column_stack([*views, batch.reward, batch.discount]).tolist()))

    seen = set()
    for _ in range(40):
        trajectory = next_trajectory()
        whole.add(trajectory)
        framed.add(trajectory)
        assert stacks(framed) <= stacks(whole)
        seen |= stacks(framed)
    assert stacks(whole) <= seen


def test_observations_that_are_no_stacks_are_refused():
    with pytest.raises(tenon.TenonError, match="not the one before it"):
        tenon.Agent("CartPole-v1", tenon.DQN(stacked_frames=True)).learn(1)
    with pytest.raises(tenon.TenonError, match="same number of frames"):
        tenon.Agent("FrozenLake-v1", tenon.DQN(stacked_frames=True))
