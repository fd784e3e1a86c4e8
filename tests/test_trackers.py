import subprocess
from pathlib import Path

import pytest

from benchmarks.ecosystem.venvs import ROOT, python_with


@pytest.mark.slow
def test_in_an_environment_of_their_own():
    python = python_with("trackers", "pytest mlflow-skinny sqlalchemy alembic wandb")
    tests = Path(__file__).with_name("with_trackers.py")
    warnings = ["-W", "ignore", "-W", "error::tenon.TenonWarning"]
    subprocess.run([python, "-m", "pytest", "-q", *warnings, tests], cwd=ROOT, check=True)
