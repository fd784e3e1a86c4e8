import numpy as np
import pytest
from scipy import stats

from tenon import TenonError
from tenon.studies import design, table


@pytest.mark.parametrize(
    ("given", "seeds"),
    [("0-3", [0, 1, 2, 3]), ("1, 5,10-11", [1, 5, 10, 11]), ([2, "4-5"], [2, 4, 5]), (7, [7])],
)
def test_seeds_are_read(given, seeds):
    assert design.SEEDS.read("seeds", given) == seeds


@pytest.mark.parametrize("given", ["", "3-1", "1,1", "0-99999999999999", "-1", "a", [[1]], 0.5])
def test_bad_seeds_are_refused(given):
    with pytest.raises(TenonError, match="different seeds, such as 0-9"):
        design.SEEDS.read("seeds", given)


def test_a_grid_reaches_into_tables():
    grid = {"learning-rate": [0.1, 0.2], "env_kwargs": {"g": [9]}}
    first, *_, last = trials = design.trials({"env_kwargs": {"m": 1}}, grid, [0, 1])
    assert len(trials) == 4
    assert first.name == "learning_rate=0.1,env_kwargs.g=9/seed-0"
    assert last.variant.config == {"learning_rate": 0.2, "env_kwargs": {"m": 1, "g": 9}}


def test_any_text_makes_a_folder_of_its_own_inside_the_study():
    values = ["../..", "a/b", "a_b", "A_b", "a\nb", "x" * 300, "x" * 301]
    names = [trial.name for trial in design.trials({}, {"env": values}, [0])]
    assert len({name.lower() for name in names}) == len(values)
    assert all(name.count("/") == 1 and len(name) < 130 and name.isprintable() for name in names)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"gamma": 0.9}, "write lists"),
        ({"gamma": []}, "write lists"),
        ([1], "write lists"),
        ({"gamma": [0.9, 0.9]}, "twice"),
        ({"epochs": [1, 2]}, "also set"),
        ({name: list(range(100)) for name in "abcdef"}, "past the limit"),
    ],
)
def test_bad_grids_are_refused(grid, message):
    with pytest.raises(TenonError, match=message):
        design.trials({"epochs": 3}, grid, [0])


@pytest.mark.parametrize("count", [1, 3, 4, 10, 23])
def test_the_interquartile_mean_is_scipys(count):
    scores = np.random.default_rng(count).exponential(size=count)
    assert table.interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_the_interval_is_scipys():
    scores = np.random.default_rng(0).normal(size=30)
    expected = stats.bootstrap(
        [scores], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=0
    )
    assert table.bootstrap_interval(scores) == pytest.approx(expected.confidence_interval, abs=0.04)
