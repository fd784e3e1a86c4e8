import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from numpy.testing import assert_array_equal

import tenon
from tests.support import command, quick_only, small_ppo, weights

pytestmark = pytest.mark.filterwarnings("default::tenon.TenonWarning")

SMALL = "--rollout-steps 16 --epochs 4 --learning-rate 3e-3"

ENVIRONMENT = """
import os
import gymnasium

def make(fault="none of note"):
    if fault != "none of note" and os.path.exists("run"):
        os._exit(7) if fault == "exits" else 1 / 0
    return gymnasium.make("CartPole-v1")
"""


def results():
    return json.loads(Path("run/results.json").read_text())


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def logged_steps(run):
    lines = Path(run, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["steps"] for line in lines]


@pytest.mark.parametrize("env", quick_only(["CartPole-v1", "tenon/JaxCartPole-v0"], "CartPole-v1"))
def test_each_seed_is_the_run_that_it_would_be_alone_and_a_study_can_grow(env, capsys):
    assert command(f"train --env {env} {SMALL} --steps 256 --seeds 0-2 --jobs 1 --out run") == 0
    (entry,) = results()
    assert entry["iqm"] == pytest.approx(sum(entry["returns"].values()) / 3)
    assert f"3     {entry['iqm']:.5g}" in capsys.readouterr().out
    alone = tenon.Agent(env, small_ppo(), seed=2).learn(256)
    assert_array_equal(weights(tenon.load("run/seed-2")), weights(alone))

    assert command("train --out run --resume") == 0
    assert "0 of them to train" in capsys.readouterr().out
    assert command(f"train --env {env} {SMALL} --out run --resume") == 0
    assert "3 runs of 256 steps, 0 of them to train" in capsys.readouterr().out
    assert command("train --out run --resume --steps 128") == 1
    assert "trained for longer" in capsys.readouterr().err
    assert command("train --out run --resume --gamma 0.5") == 1
    assert "gamma was left out, and is now 0.5" in capsys.readouterr().err
    assert command(f"train --env {env} --out run") == 1
    assert "already holds a study" in capsys.readouterr().err
    assert command("train --out run --resume --steps 384 --seeds 2-3 --jobs 1") == 0
    assert logged_steps("run/seed-2") == logged_steps("run/seed-3") == [128, 256, 384]


@pytest.mark.slow
def test_failed_runs_leave_the_others_to_finish(capsys):
    Path("envs.py").write_text(ENVIRONMENT)
    config = 'env = "envs.py:make"\n[grid.env_kwargs]\nfault = ["exits", "raises", "none of note"]'
    Path("study.toml").write_bytes(b"\xef\xbb\xbf" + config.replace("\n", "\r\n").encode())
    assert command(f"train --config study.toml {SMALL} --steps 128 --out run") == 1
    exits, raises, sound = results()
    assert "exit code 7" in exits["errors"]["0"]
    assert "ZeroDivisionError (envs.py, line 7)" in raises["errors"]["0"]
    assert sound["iqm"] > 0
    assert "2 of 3 runs failed" in capsys.readouterr().err
    assert command("train --out run --resume") == 1
    assert "names code to run" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_an_interrupted_study_resumes(stop):
    line = f"train --env CartPole-v1 {SMALL} --seeds 0-1 --jobs 2 --out run --quiet --steps"
    with subprocess.Popen([sys.executable, "-m", "tenon", *line.split(), "1e9"]) as study:
        logs = [Path(f"run/seed-{seed}/metrics.jsonl") for seed in (0, 1)]
        while not all(log.exists() and log.stat().st_size for log in logs):
            assert study.poll() is None
            time.sleep(0.05)
        runners = psutil.Process(study.pid).children()
        study.send_signal(getattr(signal, stop))
    # Until they have ended, runners may still write to their folders.
    while any(map(is_alive, runners)):
        time.sleep(0.05)
    total = max(tenon.load(log.parent).steps for log in logs) + 128
    assert command(f"{line} {total} --resume") == 0
    assert all(logged_steps(log.parent) == list(range(128, total + 1, 128)) for log in logs)


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        ("--seeds 0-1 --seed 3", "", "both set"),
        ("--seeds 0-1 --save-path x", "", "is for one run"),
        ("--jobs 2", "", "is for a study"),
        ("", "[grid]\ngama = [0.9]", "Did you mean gamma"),
        ("", "[grid]\ngamma = [0.9, 7]", "gamma must be"),
        ("", "[grid]\nsteps = [1, 2]", "can't be in the grid"),
        ("--seeds 0-1 --env CartPol-v1", "", "Did you mean CartPole-v1"),
    ],
)
def test_mistakes_show_before_anything_is_written(flags, config, message, capsys):
    Path("study.toml").write_text(f'env = "CartPole-v1"\n{config}')
    assert command(f"train --config study.toml --out run {flags}") != 0
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_game_is_scored_by_its_learners_and_a_timeout_gets_its_worker():
    seats = "--seat A=ppo B=random --step-timeout 60 --steps 1 --rollout-steps 8 --epochs 1"
    assert command(f"train --env tenon/Market-v0 {seats} --seeds 0 --out run") == 0
    assert results()[0]["iqm"] == tenon.load("run/seed-0").evaluate().by_agent["A"].mean


def test_a_new_study_adopts_no_run(capsys):
    Path("run/seed-1").mkdir(parents=True)
    Path("run/seed-1/latest.tenon").write_text("mine")
    assert command("train --env CartPole-v1 --seeds 0-1 --out run --overwrite") == 1
    assert "holds a run of no study" in capsys.readouterr().err


def test_overwriting_removes_only_what_tenon_wrote():
    line = "train --env CartPole-v1 --steps 0 --out run --quiet --jobs 1 --seeds"
    assert command(f"{line} 0-1") == 0
    Path("run/seed-1/notes.txt").write_text("mine")
    assert command(f"{line} 0") == 1
    assert command(f"{line} 0 --overwrite") == 0
    assert [file.name for file in Path("run/seed-1").iterdir()] == ["notes.txt"]
