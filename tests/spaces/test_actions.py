import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from numpy.testing import assert_allclose

from tenon import TenonError
from tenon.spaces.actions import ActionSpace, Bounded, Choice, Unbounded
from tenon.spaces.description import describe, rebuild

LARGEST = np.finfo(np.float32).max
MIXED = spaces.Box(
    np.float32([15, -np.inf, 0, -np.inf, -LARGEST, 7]),
    np.float32([30, np.inf, np.inf, 2, LARGEST, 7]),
)
SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Discrete(3, start=-1, dtype=np.int32),
    spaces.Discrete(1),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 1]], dtype=np.int8),
    spaces.MultiBinary(3),
    spaces.MultiBinary((2, 2)),
    spaces.Box(-1, 1, ()),
    spaces.Box(0.1, 0.7, (1,)),
    spaces.Box(0.1, 0.7, (2, 3), np.float64),
    spaces.Box(-np.inf, np.inf, (2,), np.float16),
    spaces.Box(np.array([-2, 0, 5]), np.array([2, 1000, 5]), dtype=np.int32),
    spaces.Box(0, 255, (2,), np.uint8),
    spaces.Box(-128, 127, (2,), np.int8),
    spaces.Box(-np.inf, np.inf, (2,), np.int64),
    spaces.Box(0, 1, (2,), bool),
    MIXED,
    spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    spaces.Dict([("z", spaces.Dict({1: spaces.MultiBinary(2)})), ("a", spaces.Box(3, 3, (1,)))]),
]


def random_rows(actions, count):
    rng = np.random.default_rng(0)
    columns = [
        rng.integers(part.options, size=(count, part.count))
        if isinstance(part, Choice)
        else rng.standard_normal((count, part.count)) * 10.0 ** rng.integers(-1, 30, (count, 1))
        for part in actions.parts
    ]
    return np.concatenate(columns, axis=1).astype(np.float32)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_row_becomes_a_member_of_the_space(space):
    actions = ActionSpace(space)
    rows = random_rows(actions, 300)
    for member in actions.members(rows):
        assert space.contains(member)
        if space.dtype:
            assert (member.dtype, member.shape) == (space.dtype, space.shape)
            assert np.isfinite(member).all()
    if space.dtype and not isinstance(space, spaces.Discrete):
        assert batch_space(space, 300).shape == actions.batch(rows).shape


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_description_gives_the_space_back(space):
    again = rebuild(describe(space))
    assert again == space
    assert repr(again) == repr(space)


def test_each_element_of_a_box_gets_its_own_transform():
    actions = ActionSpace(MIXED)
    assert [(type(part), part.count) for part in actions.parts] == [(Bounded, 1), (Unbounded, 4)]
    (member,) = actions.members(np.float32([[0.5, -40, 0, 0, 3]]))
    assert_allclose(member, [26.25, -40, np.log(2), 2 - np.log(2), 3, 7], rtol=1e-6)


def test_small_integer_ranges_become_choices():
    actions = ActionSpace(spaces.Box(np.array([-2, 0]), np.array([2, 1000]), dtype=np.int32))
    assert [type(part) for part in actions.parts] == [Choice, Bounded]
    assert actions.members(np.float32([[4, -0.4992]]))[0].tolist() == [2, 250]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(1, 1, (2,)), "nothing to choose"),
        (spaces.Discrete(10**12), "more than 1,048,576 options"),
        (spaces.Dict(say=spaces.Text(5)), r"action\['say'\] is declared as Text"),
    ],
)
def test_unusable_spaces_are_refused(space, message):
    with pytest.raises(TenonError, match=message):
        ActionSpace(space)


def test_nesting_has_a_limit():
    space = spaces.Discrete(2)
    for _ in range(65):
        space = spaces.Tuple([space])
    with pytest.raises(TenonError, match="more than 64 deep"):
        ActionSpace(space)
