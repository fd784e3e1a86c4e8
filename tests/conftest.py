import os

import jax
import pytest

import tenon.policy  # noqa: F401  It chooses how JAX dispatches, before any test computes.

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def shared_compilations(tmp_path_factory):
    """Most of the suite's time is compiling, and the commands that it starts repeat a lot of it."""
    folder = tmp_path_factory.getbasetemp()
    cache = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "compilations"
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
