"""A folder's lock belongs to the agent, whichever thread took it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tenon
from tenon import TenonError
from tenon.storage.locking import locked, require_unlocked
from tests.support import small_ppo


@pytest.fixture(autouse=True)
def with_no_patience(monkeypatch):
    monkeypatch.setattr("tenon.storage.locking._SECONDS_TO_WAIT", 0.01)


def test_another_thread_can_unlock_while_the_first_lives_on():
    lock = locked(Path("run"))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lock.__enter__).result()
        with pytest.raises(TenonError, match="Another training"):
            require_unlocked(Path("run"))
        lock.__exit__(None, None, None)
        require_unlocked(Path("run"))


@pytest.mark.parametrize("closes_here", [True, False])
def test_explore_in_one_thread_and_close_in_another(closes_here):
    agent = tenon.Agent("CartPole-v1", small_ppo(), run_dir="run", progress=True)

    def step():
        agent.explore([0, 0, 0, 0])
        agent.observe([0, 0, 0, 0], 1.0)

    with ThreadPoolExecutor(1) as thread:
        if closes_here:
            thread.submit(step).result()
            agent.close()
        else:
            step()
            thread.submit(agent.close).result()
        assert tenon.load("run", run_dir="run")._run.waiting == 1
