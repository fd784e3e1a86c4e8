import pytest

from tests.grid import (
    ALGORITHMS,
    CELLS,
    EXTRA_CELLS,
    PASS_MARK,
    VARYING_CELLS,
    VARYING_KINDS,
    Cell,
    grade,
    pairwise,
)

AWKWARD = [
    Cell(algorithm, observation, action, None, True)
    for algorithm in ALGORITHMS
    for observation, action in [
        ("Box near 1e6", "partly bounded Box"),
        ("bytes", "many choices"),
        ("large Discrete", "integer Box"),
    ]
]


# Each algorithm meets each kind of varying size and each extra, and those two meet each other.
FURTHER = pairwise(
    [cell for cell in EXTRA_CELLS if cell.observation in VARYING_KINDS],
    ("algorithm", "observation", "extra"),
) + [cell for cell in VARYING_CELLS if (cell.observation, cell.action) == ("Box", "OneOf")]


@pytest.mark.parametrize("cell", pairwise(CELLS) + AWKWARD + FURTHER, ids=str)
def test_it_learns(cell):
    assert grade(cell) >= PASS_MARK
