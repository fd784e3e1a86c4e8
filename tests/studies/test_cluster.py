"""Ray asks for cloud metadata as it starts, so the cluster gets a home and a network of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose

import tenon
from tenon.studies.placement import Placement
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


def test_the_error_says_where_an_address_works(monkeypatch, capsys):
    def refuse(*_, **__):
        raise RuntimeError("No node info found.")

    errors = SimpleNamespace(RayError=ArithmeticError)
    ray = SimpleNamespace(is_initialized=bool, init=refuse, exceptions=errors)
    monkeypatch.setitem(sys.modules, "ray", ray)
    assert command("train --env CartPole-v1 --seeds 0-1 --ray head:6379") == 1
    assert "works only from one of the cluster's nodes" in capsys.readouterr().err


def nodes(**sizes):
    return [
        {"NodeID": name, "Alive": True, "Resources": {"CPU": float(cpus), "GPU": float(gpus)}}
        for name, (cpus, gpus) in sizes.items()
    ]


@pytest.mark.parametrize(
    ("cluster", "runners", "expected"),
    [
        (nodes(a=(4, 0), b=(4, 0)), 8, {(0, None): 8}),
        (nodes(a=(4, 1), b=(8, 0), c=(8, 0)), 20, {(0.25, "!in(b,c)"): 4, (0, "!in(a)"): 16}),
        (nodes(a=(8, 0), b=(4, 1)), 3, {(0.25, "!in(a)"): 3}),
        (nodes(a=(192, 1)), 192, {(0.0052, None): 192}),
        (nodes(a=(3, 2)), 3, {(0.5, None): 3}),
        (nodes(a=(2, 8), head=(0, 0)), 3, {(1, None): 3}),
    ],
    ids=["CPUs", "one GPU node", "few runs", "many CPUs", "uneven", "many GPUs"],
)
def test_a_run_asks_for_the_share_of_a_gpu_that_its_node_has(cluster, runners, expected):
    placement = Placement(lambda: cluster)
    asked = [placement.take() for _ in range(runners)]
    kinds = [(x["num_gpus"], x.get("label_selector", {}).get("ray.io/node-id")) for x in asked]
    assert Counter(kinds) == expected


def test_a_run_whose_kind_of_node_is_gone_asks_for_another():
    cluster = nodes(a=(1, 1), b=(1, 0))
    placement = Placement(lambda: cluster)
    placement.give_back(placement.take())
    options = placement.take()
    assert (options["num_gpus"], placement.is_stranded(options)) == (1, False)
    cluster[0]["Alive"] = False
    assert placement.is_stranded(options)
    assert placement.take() == {"num_cpus": 1, "num_gpus": 0}
