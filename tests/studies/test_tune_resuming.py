"""With one job, a search has the same trials wherever it is killed."""

import json
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenon.studies.runner import Event, Scoring
from tenon.studies.search import JOURNAL, Search
from tenon.studies.search_space import paces, space_for
from tenon.studies.supervisor import Machines
from tenon.training.score import Score
from tests.studies.test_tune import Immediate

TRIALS = 14
SPACE = space_for(["ppo"], 400, (), {})

pytestmark = pytest.mark.filterwarnings("ignore:trial=.* failed")


class KilledError(Exception):
    pass


def made_up(job):
    config = job.trial.variant.config
    if job.trial.variant.values["trial"] == 2:
        return Event("error", "it diverged")
    return Event("score", Score(job.scoring.at * config.get("gamma", 0.9) - config.get("clip", 0)))


def searched(folder, kills=(), trials=TRIALS):
    """Returns the journal. A search dies at each of the `kills`: before or after a write to it."""
    save, moments = Search._save, count()

    def mortal_save(search):
        for is_due in (True, False):
            if next(moments) in kills:
                raise KilledError
            if is_due:
                save(search)

    with (
        patch("tenon.studies.supervisor.LocalRunner", Immediate),
        patch("tenon.studies.supervisor.time.sleep"),
        patch.multiple(Immediate, score=made_up, jobs=[]),
        patch.object(Search, "_save", mortal_save),
    ):
        for _ in range(len(kills) + 1):
            with suppress(KilledError):
                search = Search(
                    {"steps": 400}, SPACE, {}, folder, None, len, Scoring(), 0, paces(SPACE)
                )
                search.run(trials, Machines(1, None))
    return json.loads((folder / JOURNAL).read_text())


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    journal = searched(tmp_path_factory.mktemp("unbroken"))
    assert {trial["state"] for trial in journal} == {"complete", "pruned", "failed"}
    assert len({json.dumps(trial["drawn"]) for trial in journal}) == TRIALS
    return journal


@settings(max_examples=3, derandomize=True, database=None, deadline=None)
@given(kills=st.sets(st.integers(0, 80), min_size=1, max_size=4))
def test_a_killed_search_has_the_trials_of_an_unbroken_one(unbroken, kills):
    assert searched(Path(mkdtemp(dir=".")), kills) == unbroken


@pytest.mark.slow
def test_so_has_one_that_is_killed_after_every_write(unbroken):
    assert searched(Path(), range(1, 200, 2)) == unbroken


def test_so_has_one_that_is_given_more_trials(unbroken):
    searched(Path(), trials=10)
    assert searched(Path()) == unbroken


def test_a_released_journal_keeps_its_trials_and_goes_on():
    shutil.copy(Path(__file__).parents[1] / "fixtures/killed-search.json", JOURNAL)
    *ended, running = before = json.loads(Path(JOURNAL).read_text())
    journal = searched(Path())
    assert [x | {"steps": []} for x in journal[: len(ended)]] == [x | {"steps": []} for x in ended]
    assert (running["state"], journal[len(ended)]["drawn"]) == ("running", running["drawn"])
    assert len({json.dumps(trial["drawn"]) for trial in journal}) == TRIALS > len(before)
    assert "running" not in {trial["state"] for trial in journal}
