"""What simulators by others return, and do, that a clean one wouldn't."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation, FlattenObservation, TimeLimit
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tests.environments import Masked, Scripted
from tests.support import collect


def test_a_tables_row_of_mixed_types_is_numbers():
    row = np.array([0.5, 3, True, np.float32(2)], object)
    played = collect(lambda: Scripted(spaces.Box(0, 9, (4,)), observe=lambda _: row), 1)
    assert_array_equal(played.view.observation[0][0, 0], [0.5, 3, 1, 2])
    with pytest.raises(TenonError, match="'3'"):
        collect(lambda: Scripted(observe=lambda _: np.array(["3"], object)), 1)


class Tensor:
    """It converts as PyTorch's does."""

    def __init__(self, values, requires_grad=True):
        self.values, self.requires_grad = values, requires_grad

    def detach(self):
        return Tensor(self.values, requires_grad=False)

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return np.array(self.values)


def test_a_tensor_that_requires_a_gradient_is_detached():
    played = collect(
        lambda: Scripted(observe=lambda _: Tensor([7.0]), reward=lambda *_: Tensor(2.0)), 1
    )
    assert (played.view.observation[0].item(0), played.reward.item(0)) == (7, 2)


def test_none_may_be_the_observation_of_a_termination_alone():
    def make(truncates):
        return Scripted(length=2, truncates=truncates, observe=lambda x: [[0], [1], None][x.time])

    played = collect(lambda: make(False), 3, copies=1)
    assert played.terminated.ravel().tolist() == [False, True, False]
    assert played.next_view.observation[0].ravel().tolist() == [1, 1, 1]
    with pytest.raises(TenonError, match="None at a truncation"):
        collect(lambda: make(True), 3)


def test_info_in_the_place_of_truncated_is_refused():
    class Swapped(Scripted):
        def step(self, action):
            *first, truncated, info = super().step(action)
            return *first, info, truncated

    with pytest.raises(TenonError, match=r"\(observation, reward, terminated, truncated, info\)"):
        collect(Swapped, 1)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(env, 9)])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_narrowed_action_space_points_to_masks(wrap, in_place):
    class Narrowing(Scripted):
        def step(self, action):
            if in_place:
                self.action_space.n = 1
            else:
                self.action_space = spaces.Discrete(1)
            return super().step(action)

    with pytest.warns(TenonWarning, match=r"from Discrete\(2\) to Discrete\(1\).*mask") as said:
        collect(lambda: wrap(Narrowing()), 3)
    assert len(said) == 1


class Quiet(gym.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {}


@pytest.mark.parametrize(
    ("origin", "wrap", "name"),
    [
        ("observation", lambda x: FilterObservation(x, ["observation"]), "FilterObservation"),
        ("observation", FlattenObservation, "FlattenObservation"),
        ("info", Quiet, "TimeLimit or Quiet"),
    ],
)
def test_a_wrapper_that_removes_the_mask_is_named(origin, wrap, name):
    with pytest.warns(TenonWarning, match=f"the wrapper {name} removes it"):
        tenon.Agent(lambda: TimeLimit(wrap(Masked(origin)), 9), tenon.RandomPlayer())


class WithAProperty(Scripted):
    @property
    def action_masks(self):
        return np.array([True, self.time % 2 == 1])


class WithAnArray(Scripted):
    def __init__(self):
        super().__init__(info=lambda env: env.action_masks.put(1, env.time % 2) or {})
        self.action_masks = np.ones(2, np.int8)


@pytest.mark.parametrize("kind", [WithAProperty, WithAnArray])
def test_action_masks_need_not_be_a_method(kind):
    played = collect(lambda: TimeLimit(kind(), 9), 3, copies=1)
    assert played.view.mask[:, 0].tolist() == [[True, False], [True, True], [True, False]]


def test_a_bare_assert_shows_its_file_and_line():
    Path("plant.py").write_text("def Plant(tanks=0):\n    assert tanks > 0\n")
    with pytest.raises(TenonError, match=r"AssertionError \(plant.py, line 2\): assert tanks > 0"):
        tenon.Agent("plant.py:Plant", tenon.PPO())
