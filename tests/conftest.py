import os
import random
import signal

import jax
import numpy as np
import pytest

import tenon.runtime  # noqa: F401  It chooses how JAX dispatches, before any test computes.
from tests.support import compile_quickly

jax.config.update("jax_numpy_rank_promotion", "raise")
# Or filming would choose EGL for all later tests, and not every machine has it.
os.environ.setdefault("MUJOCO_GL", "disable")
# A shell starts background jobs with Ctrl-C ignored, and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    compile_quickly(trains_long=config.option.markexpr == "slow")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def with_the_same_global_randomness():
    """Some environments draw from it on purpose. What is learnt in them mustn't vary by the run."""
    random.seed(0)
    np.random.seed(0)
