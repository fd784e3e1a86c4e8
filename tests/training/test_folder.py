"""A run's folder among other programs, and on a disk that fails."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboardX.event_file_writer import EventsWriter

import tenon
from tenon import TenonError, TenonWarning
from tenon.storage import files, locking
from tenon.training.hooks import calling
from tests.environments import Drifting
from tests.support import command, small_ppo

LINE = "train --env tests.environments:Drifting --rollout-steps 16 --epochs 4 --out run"


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(locking, "_SECONDS_TO_WAIT", 0)
    monkeypatch.setattr(files, "_SECONDS_BETWEEN_TRIES", (0, 0, 0))


@pytest.fixture
def agent():
    return tenon.Agent(Drifting, small_ppo(), run_dir="run").learn(128)


def resumed():
    return tenon.load("run", env=Drifting, run_dir="run")


def logged_steps():
    return [json.loads(x)["steps"] for x in Path("run/metrics.jsonl").read_text().splitlines()]


def contents():
    found = (x for x in Path("run").rglob("*") if x.is_file() and x.name != locking.LOCK)
    return {file: file.read_bytes() for file in found}


def full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def hold_open(monkeypatch, name, refusals=10**6):
    """As Windows behaves while another process has the file open."""
    left, usual_replace = iter(range(refusals)), Path.replace

    def replace(source, target):
        if target.name == name and target.exists() and next(left, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return usual_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)


def test_a_folder_takes_one_training_at_a_time(agent, capsys):
    rival = resumed()

    def intrude(_):
        with pytest.raises(TenonError, match="Another training is writing to"):
            rival.learn(128)
        for flags in ("", "--resume", "--overwrite", "--overwrite --seeds 0-1"):
            assert command(f"{LINE} {flags}") == 1
            assert "Another training is writing to" in capsys.readouterr().err
        assert tenon.load("run").steps >= 128

    agent.learn(128, callback=intrude)
    with pytest.raises(TenonError, match="Another training has saved to"):
        rival.learn(128)
    resumed().learn(128)
    assert logged_steps() == [128, 256, 384]


def test_the_lock_ends_with_a_killed_process():
    code = (
        "import pathlib, sys; from tenon.storage.locking import locked\n"
        "with locked(pathlib.Path('run')): print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(TenonError, match="Another training"):
            locking.require_unlocked(Path("run"))
        holder.kill()
    locking.require_unlocked(Path("run"))


@pytest.mark.parametrize("flags", ["", "--seeds 0-1"], ids=["run", "study"])
def test_overwriting_keeps_the_old_run_until_the_new_is_saved(agent, flags, monkeypatch, capsys):
    before = contents()
    monkeypatch.setattr(os, "fsync", full)
    assert command(f"{LINE} --overwrite --steps 1 {flags}") == 1
    assert "No space left" in capsys.readouterr().err
    assert contents() == before


def test_a_brief_reader_goes_unnoticed(agent, monkeypatch):
    hold_open(monkeypatch, "latest.tenon", refusals=3)
    assert agent.learn(128).steps == tenon.load("run").steps == 256


@pytest.mark.parametrize("name", ["latest.tenon", "best.tenon", "settings.toml"])
def test_a_lasting_reader_ends_no_run_and_loses_nothing(name, monkeypatch):
    def first_is_worst(metrics):
        metrics["episode_return"] = metrics["steps"]

    agent = tenon.Agent(Drifting, small_ppo(), run_dir="run")
    agent._hooks.insert(0, calling(first_is_worst))
    agent.learn(128)
    with monkeypatch.context() as patch:
        hold_open(patch, name)
        with pytest.warns(TenonWarning, match=f"{name}.pending"):
            agent.learn(128)
    newest = "run/latest.tenon.pending" if name == "latest.tenon" else "run"
    assert tenon.load(newest).steps == 256
    agent.learn(128)
    assert (tenon.load("run").steps, logged_steps()) == (384, [128, 256, 384])
    assert not list(Path("run").glob("*.pending"))


@pytest.mark.parametrize("goes_on", ["resumed", "the same agent"])
@pytest.mark.parametrize("failing", ["lines", "events"])
def test_a_failed_write_to_the_log_leaves_no_gap(agent, failing, goes_on, monkeypatch):
    def open_on_a_full_disk(path, *arguments, **options):
        if path.name == "metrics.jsonl":
            with open(path, "ab") as file:  # noqa: PTH123
                file.write(b'{"ste')
            full()
        return usual_open(path, *arguments, **options)

    def fill_the_disk(_):
        if failing == "lines":
            patch.setattr(Path, "open", open_on_a_full_disk)
        else:
            patch.setattr(EventsWriter, "write_event", full)

    usual_open = Path.open
    with monkeypatch.context() as patch, pytest.raises(TenonError, match="No space left"):
        agent.learn(1024, callback=fill_the_disk)
    (resumed() if goes_on == "resumed" else agent).learn(128)
    assert logged_steps() == [128, 256, 384, 512]


def test_resuming_without_a_checkpoint_gets_advice_that_works(agent, capsys):
    Path("run/latest.tenon").unlink()
    assert command(f"{LINE} --resume") == 1
    complaint = capsys.readouterr().err
    assert "no latest.tenon" in complaint
    assert "--resume" not in complaint
    assert command(f"{LINE} --steps 0 --overwrite {complaint.partition('add: ')[2]}") == 0
