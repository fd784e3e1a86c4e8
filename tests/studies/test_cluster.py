"""Ray asks for cloud metadata as it starts, so the cluster gets a home and a network of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import tenon
from tests.environments import Drifting
from tests.support import command, small_ppo, weights

ISOLATED = ["unshare", "--map-root-user", "--net", sys.executable, "-m", "tests.studies.two_nodes"]


@pytest.fixture
def run_isolated():
    pytest.importorskip("ray")
    if not shutil.which("unshare"):
        pytest.skip("There is no unshare, to give Ray a network with only a loopback.")
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {name: x for name, x in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }

        def run(*flags):
            options = {"env": variables, "capture_output": True, "text": True, "timeout": 900}
            return subprocess.run([*ISOLATED, *flags], **options)

        if (probe := run("--probe")).returncode:
            pytest.skip(f"Ray can't be given a network with only a loopback: {probe.stderr[-200:]}")
        yield run


@pytest.mark.slow
def test_workers_and_a_study_run_on_two_nodes_and_outlive_one(run_isolated):
    done = run_isolated()
    assert done.returncode == 0, done.stderr
    found = json.loads(Path("found.json").read_text())
    assert (found["workers"], found["same"], found["code"]) == (2, True, 0), done.stderr
    assert done.stderr.count("lost its node, and goes on from its last checkpoint") == 1
    for seed, first_line in enumerate(found["first_lines"]):
        lines = Path(f"run/seed-{seed}/metrics.jsonl").read_text().splitlines()
        # It holds a time, so a run that had begun again would have another.
        assert lines[0] == first_line
        assert [json.loads(line)["steps"] for line in lines] == list(range(128, 2561, 128))
        unbroken = tenon.Agent(Drifting, small_ppo(), seed=seed).learn(2560)
        assert_allclose(weights(tenon.load(f"run/seed-{seed}")), weights(unbroken), atol=1e-3)


def test_without_the_extra_the_install_command_is_given(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert command("train --env CartPole-v1 --seeds 0-1 --ray auto") == 1
    assert 'pip install ".[ray]"' in capsys.readouterr().err
    assert not Path("runs").exists()
