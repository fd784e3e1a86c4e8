"""Cells in which every two of the grid's values meet: traced, and in the slow tier trained."""

import pytest

from tests.grid import PAIRWISE, PASS_MARK, TRAINED, grade, trace_cell
from tests.support import quick_only


@pytest.mark.parametrize("cell", quick_only(PAIRWISE, *PAIRWISE[::2]))
def test_acting_and_an_update_keep_their_shapes(cell):
    trace_cell(cell)


@pytest.mark.slow
@pytest.mark.parametrize("cell", TRAINED, ids=str)
def test_it_learns(cell):
    assert grade(cell) >= PASS_MARK
