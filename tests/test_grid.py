import pytest

from tests.grid import ALGORITHMS, PASS_MARK, Cell, grade, pairwise

AWKWARD = [
    Cell(algorithm, observation, action, None, True)
    for algorithm in ALGORITHMS
    for observation, action in [
        ("Box near 1e6", "partly bounded Box"),
        ("bytes", "many choices"),
        ("large Discrete", "integer Box"),
    ]
]


@pytest.mark.parametrize("cell", pairwise() + AWKWARD, ids=str)
def test_it_learns(cell):
    assert grade(cell) >= PASS_MARK
