"""Runs the tests of packages that can't be installed beside the others."""

import subprocess
from pathlib import Path

import pytest

from benchmarks.ecosystem.venvs import GYM_0_21, ROOT, python_with

INSTALLS = {
    "gym-0.21": GYM_0_21,
    "stable-baselines3": ("stable-baselines3==2.9.2 sb3-contrib==2.9.2 torch==2.13.0",),
    # TF-Agents pins releases of TensorFlow's packages that need NumPy 1.
    "tf-agents": (
        "tensorflow-cpu tf-keras tensorflow-probability gin-config gym==0.23.0 pillow",
        "--no-deps tf-agents==0.19.0",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTALLS)
def test_in_an_environment_of_its_own(name):
    first, *others = INSTALLS[name]
    python = python_with(name, f"pytest {first}", *others)
    tests = Path(__file__).parent.glob(f"with_{name.replace('-', '_').replace('.', '_')}*.py")
    # These packages warn of their own age. Tenon's warnings stay errors.
    warnings = ["-W", "ignore", "-W", "error::tenon.TenonWarning"]
    subprocess.run([python, "-m", "pytest", "-q", *warnings, *tests], cwd=ROOT, check=True)
