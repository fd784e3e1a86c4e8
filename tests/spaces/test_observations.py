import numpy as np
import pytest
from gymnasium import spaces

import tenon
from tenon import TenonError
from tenon.spaces.interface import Interface
from tenon.spaces.observations import ObservationSpace

NESTED = spaces.Dict(
    arm=spaces.Dict(angle=spaces.Box(-1, 1, (2,)), grip=spaces.MultiBinary(1)),
    cards=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 255, (1,), np.uint8)]),
)


def read(space, raw):
    observations = ObservationSpace(space, {})
    return [batch[0] for batch in observations.stack([observations.copy(raw)])]


def nested(**changes):
    return {"cards": (-1, 200), "arm": {"grip": [True], "angle": np.array([0.5, 2])}} | changes


def test_leaves_are_found_by_key_and_loosely_typed_values_are_accepted():
    leaves = read(NESTED, nested())
    assert [leaf.tolist() for leaf in leaves] == [[0.5, 2], [1], 0, [200]]
    assert [leaf.dtype.name for leaf in leaves] == ["float32", "uint8", "int32", "uint8"]


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (nested(cards=(2, 0)), r"\['cards'\]\[0\] is declared as Discrete\(3, start=-1\), but 2"),
        (nested(cards=(0.5, 0)), "but 0.5 came"),
        (nested(cards=(0, 300)), r"but 300 at \[0\] came"),
        (nested(cards=(0,)), "a Tuple of 2"),
        (nested(cards=(None, 0)), "but None came"),
        (nested(cards=("0", 0)), "but '0' came"),
        (nested(arm={"grip": [1]}), r"\['arm'\]\['angle'\] is declared but missing"),
        (nested(extra=1), r"\['extra'\] came but isn't declared"),
        (nested(arm={"grip": [1], "angle": 0.5}), r"\['angle'\].*\(2,\).*shape \(\) came"),
        (nested(arm={"grip": [1], "angle": [0, np.nan]}), r"\['angle'\].*nan at \[1\]"),
        (nested(arm={"grip": [1], "angle": [1e300, 0]}), r"1e\+300 at \[0\]"),
        (nested(arm={"grip": [2], "angle": [0, 0]}), r"\['grip'\].*but 2"),
        (np.zeros(3), "declared as a Dict"),
    ],
)
def test_a_misfit_names_the_leaf_what_was_declared_and_what_came(raw, message):
    with pytest.raises(TenonError, match=message):
        read(NESTED, raw)


def resolved(space, **settings):
    decisions = Interface(space, spaces.Discrete(2), tenon.PPO(**settings)).decisions
    assert Interface(space, spaces.Discrete(2), tenon.PPO(**decisions)).decisions == decisions
    return decisions["network"], decisions["picture_layout"]


@pytest.mark.parametrize(
    ("space", "layout"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), "channels_last"),
        (spaces.Box(0, 255, (40, 40), np.uint8), "channels_first"),
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), "channels_first"),
        (spaces.Box(0, 1, (3, 30, 40)), "channels_first"),
        (spaces.Box(0, 1, (8, 8, 111), bool), "channels_last"),
        (spaces.Box(0, 255, (128,), np.uint8), None),
        (spaces.Box(-1, 1, (2, 3)), None),
        (spaces.Box(-np.inf, np.inf, (30, 20)), None),
    ],
    ids=str,
)
def test_pictures_are_recognized(space, layout):
    assert resolved(space) == ("cnn" if layout else "mlp", layout)


def test_the_decision_about_pictures_can_be_overridden():
    picture = spaces.Box(0, 1, (8, 8, 8))
    assert resolved(picture, picture_layout="channels_first") == ("cnn", "channels_first")
    assert resolved(picture, network="mlp") == ("mlp", None)
    assert resolved(spaces.Box(-9, 9, (6, 7)), network="cnn") == ("cnn", "channels_first")
    two = spaces.Tuple([spaces.Box(0, 1, (3, 9, 9)), spaces.Box(0, 1, (9, 9, 3))])
    assert resolved(two) == ("cnn", ("channels_first", "channels_last"))


@pytest.mark.parametrize("settings", [{"network": "cnn"}, {"picture_layout": "channels_last"}])
def test_picture_settings_need_a_picture(settings):
    with pytest.raises(TenonError, match=r"Leave \w+ out"):
        resolved(spaces.Box(0, 1, (4,)), **settings)
