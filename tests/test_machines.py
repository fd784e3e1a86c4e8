"""Containers, shells and consoles that differ from a developer's."""

import io
import os
import shlex
import sys
from pathlib import Path

import jax
import psutil
import pytest

from tenon import PPO, Agent, Demonstrations, TenonError, processes
from tenon.errors import quoted
from tenon.runtime import programs
from tests.support import command

V1, V2 = "memory.limit_in_bytes", "memory.max"
CGROUPS = {
    "no Linux": (None, {}, None),
    "no limit": ("0::/user", {f"user/{V2}": "max"}, None),
    "no limit in v1": ("4:memory:/", {f"memory/{V1}": 2**63 - 4096}, None),
    "a container": ("0::/", {V2: 5000}, 5000),
    "a job's parent": ("0::/job/step", {f"job/{V2}": 3000, f"job/step/{V2}": 4000}, 3000),
    "another's job": ("0::/mine", {f"theirs/{V2}": 3000}, None),
    "v1, by the host's path": ("5:cpu:/x\n4:memory:/docker/a:b", {f"memory/{V1}": 2000}, 2000),
    "both versions": ("4:memory:/job\n0::/job", {f"memory/job/{V1}": 1000}, 1000),
}


def confine(monkeypatch, memberships, limits):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in (files | ({"proc/self/cgroup": memberships} if memberships else {})).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    read = processes._cgroup_limits
    monkeypatch.setattr(processes, "_cgroup_limits", lambda _: read(Path()))


@pytest.mark.parametrize(("memberships", "limits", "expected"), CGROUPS.values(), ids=CGROUPS)
def test_the_memory_limit_is_the_lowest_that_binds(memberships, limits, expected, monkeypatch):
    confine(monkeypatch, memberships, limits)
    assert processes.memory_limit() == (expected or psutil.virtual_memory().total)


def test_demonstrations_that_a_container_cannot_hold_are_refused(monkeypatch):
    Demonstrations([{"observations": [0.5] * 2**17, "actions": [1] * 2**17}]).save("a.npz")
    confine(monkeypatch, "0::/", {V2: 2**20})
    with pytest.raises(TenonError, match="take 2 MiB, and this process may use 1 MiB"):
        Demonstrations.load("a.npz")


@pytest.mark.parametrize("name", ["runs/a", "my runs/it's", "a;b $HOME *", "-x"])
def test_a_suggested_path_survives_the_shell(name, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    (word,) = shlex.split(quoted(Path(name)))
    assert Path(word) == Path(name)
    assert not word.startswith("-")


def test_windows_gets_its_own_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    paths = [r"C:\runs\a-1", r"C:\my runs", "R&D"]
    assert list(map(quoted, paths)) == [r"C:\runs\a-1", r'"C:\my runs"', '"R&D"']


def test_a_suggested_command_quotes_its_path(capsys):
    Path("my study").mkdir()
    Path("my study/study.toml").write_text('env = "own.py:make"')
    assert command("train --out 'my study' --resume") == 1
    suggested = capsys.readouterr().err.partition("add: ")[2]
    assert suggested.replace('"', "'").strip() == f"--config 'my study{os.sep}study.toml'"


def test_a_name_that_the_output_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", piped := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command("train --env CartPole-v1 --steps 0 --out 温度é --resume") == 0
    assert piped.errors == "strict"
    assert b"\\u6e29\\u5ea6\xe9 holds no run yet" in piped.buffer.getvalue()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The limit is Linux's.")
def test_programs_are_dropped_only_when_memory_mappings_run_short(monkeypatch):
    dropped, limit = [], Path("limit")
    monkeypatch.setattr(jax, "clear_caches", lambda: dropped.append(True))
    monkeypatch.setattr(programs, "_LIMIT", limit)
    for room, times in ((2, 0), (1.1, 1)):
        limit.write_text(str(int(room * len(psutil.Process().memory_maps(grouped=False)))))
        Agent("CartPole-v1", PPO())
        assert len(dropped) == times
