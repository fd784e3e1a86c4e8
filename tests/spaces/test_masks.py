import numpy as np
import pytest
from gymnasium import spaces

from tenon import TenonError
from tenon.spaces.actions import ActionSpace
from tenon.spaces.masks import MaskReader

PAIR = spaces.MultiDiscrete([2, 3])
MIXED = spaces.Dict([("pick", spaces.Discrete(2)), ("force", spaces.Box(0, 1)), ("pair", PAIR)])


def reader(space):
    return MaskReader(ActionSpace(space))


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (spaces.Discrete(3, start=-1), [True, False, True], "101"),
        (spaces.Discrete(3), np.float32([0, 1, 1]), "011"),
        (PAIR, np.int8([1, 0, 0, 1, 1]), "10011"),
        (PAIR, (np.int8([1, 0]), np.int8([0, 1, 1])), "10011"),
        (spaces.MultiDiscrete([2, 2]), np.int8([[1, 0], [0, 1]]), "1001"),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), "100111"),
        (spaces.MultiBinary(2), [1, 0, 1, 1], "1011"),
        (MIXED, {"pair": ([1, 0], [0, 1, 1]), "pick": [0, 1]}, "0110011"),
        (MIXED, {"pair": None, "pick": [0, 1], "force": None}, "0111111"),
        (MIXED, [0, 1, 1, 0, 0, 1, 1], "0110011"),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), ([0, 1], None), "01"),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), [0, 1], "01"),
    ],
)
def test_each_form_gives_the_flat_mask(space, mask, flat):
    assert "".join(str(int(entry)) for entry in reader(space).read(mask)) == flat


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), [1, 0], "needs 3 entries"),
        (spaces.Discrete(3), [0, 1, 2], "of 0 or 1"),
        (spaces.Discrete(2), [0, -np.inf], "of 0 or 1"),
        (spaces.Discrete(2), None, "None came"),
        (spaces.MultiBinary(2), [True, False], "needs 4 entries"),
        (spaces.MultiDiscrete([2, 3]), ([1, 0, 1], [1, 1]), "rows of 2, 3"),
        (MIXED, {"pick": [0, 1]}, r"\['pair'\] is declared but missing"),
        (spaces.Box(0, 1), [1], "no discrete element"),
    ],
)
def test_a_bad_mask_is_refused(space, mask, message):
    with pytest.raises(TenonError, match=message):
        reader(space).read(mask)


def test_a_live_state_needs_a_legal_option_in_each_element():
    masks = np.array([[1, 0, 0, 1, 0], [1, 0, 0, 0, 0]], bool)
    reader(PAIR).require_a_legal_action(masks, live=[True, False])
    with pytest.raises(TenonError, match=r"action\[1\] no legal option"):
        reader(PAIR).require_a_legal_action(masks)
