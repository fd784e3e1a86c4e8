import errno
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import tenon
from tenon import TenonError, TenonWarning, checkpoint
from tests.environments import Drifting, Scripted
from tests.support import small_ppo, weights

FILE = Path("agent.tenon")


@pytest.fixture
def saved():
    agent = tenon.Agent(Drifting, small_ppo()).learn(256)
    agent.save(FILE)
    return agent


def test_one_file_acts_alike_in_a_new_process(saved):
    code = f"import tenon; print(tenon.load('{FILE}').act([1000.5, 999])[0])"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert np.float32(printed) == saved.act([1000.5, 999])[0] != saved.act([999, 1000.5])[0]
    assert list(Path().iterdir()) == [FILE]


def test_a_policy_alone_is_smaller_and_can_train_on(saved):
    saved.save("policy.tenon", policy_only=True)
    assert Path("policy.tenon").stat().st_size < FILE.stat().st_size / 4
    agent = tenon.load("policy.tenon", env=Drifting)
    assert_array_equal(weights(agent), weights(saved))
    with pytest.warns(TenonWarning, match="Only a policy was loaded"):
        assert agent.learn(1).steps == 384


def test_a_snapshot_comes_back_as_it_went():
    plain = {"a/b": (1, [2.5, None]), "$array": {3: "x"}, "inf": -np.inf, "n": np.int8(3)}
    array = np.arange(6, dtype=np.uint16).reshape(2, 3).T
    checkpoint.write(FILE, {"plain": plain, "array": array, "empty": np.zeros((0, 2))})
    snapshot = checkpoint.read(FILE)
    assert repr(snapshot["plain"]) == repr(plain)
    assert_array_equal(snapshot["array"], array, strict=True)
    assert snapshot["empty"].shape == (0, 2)


def with_header(change):
    def spoil(data):
        length = int.from_bytes(data[:8], "little")
        header = json.loads(data[8 : 8 + length])
        change(header)
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + data[8 + length :]

    return spoil


def zipped(_):
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.writestr("data", "{}")
    return Path("model.zip").read_bytes()


def foreign(_):
    save_file({"weight": np.zeros(3)}, "model.safetensors")
    return Path("model.safetensors").read_bytes()


TERABYTES = {"dtype": "U8", "shape": [2**42], "data_offsets": [0, 2**42]}
SPOILS = {
    "empty": (lambda data: b"", "cut off"),
    "cut in the header": (lambda data: data[:500], "cut off in its header"),
    "cut in the arrays": (lambda data: data[:-100], "cut off in the array"),
    "a flipped bit": (lambda data: data[:-999] + bytes([data[-999] ^ 1]) + data[-998:], "damaged"),
    "a changed setting": (lambda data: data.replace(b"0.99", b"0.98"), "damaged.*JSON.*checksum"),
    "a broken header": (lambda data: data[:20] + b"\xff" * 50 + data[70:], "damaged"),
    "a huge header": (lambda data: (2**42).to_bytes(8, "little") + data[8:], "claims 4,398,"),
    "a huge array": (with_header(lambda header: header.update(x=TERABYTES)), "claims 4,398,"),
    "newer": (with_header(lambda h: h["__metadata__"].update(tenon_format="99")), "newer Tenon"),
    "zip": (zipped, "not a Tenon checkpoint.*Stable-Baselines3"),
    "pickle": (lambda _: pickle.dumps({"weights": 1}), "not a Tenon checkpoint.*pickle"),
    "safetensors": (foreign, "another library's"),
    "text": (lambda _: b"steps = 1000\n", "not a Tenon checkpoint"),
}


@pytest.mark.parametrize(("spoil", "message"), SPOILS.values(), ids=SPOILS)
def test_a_bad_file_is_told_for_what_it_is(saved, spoil, message):
    FILE.write_bytes(spoil(FILE.read_bytes()))
    with pytest.raises(TenonError, match=message):
        tenon.load(FILE)


def test_the_array_at_fault_is_named():
    checkpoint.write(FILE, {name: np.frombuffer(name.encode() * 8, np.uint8) for name in "xyz"})
    data = FILE.read_bytes()
    for spoilt in (data.replace(b"y" * 8, b"Y" * 8), data[:-12]):
        FILE.write_bytes(spoilt)
        with pytest.raises(TenonError, match="the array 'y'"):
            checkpoint.read(FILE)


def test_a_missing_file_gets_the_nearest_name(saved):
    with pytest.raises(TenonError, match=r"Did you mean agent\.tenon"):
        tenon.load("agent")


def test_a_full_disk_leaves_the_previous_checkpoint_whole(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = FILE.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TenonError, match="No space left"):
        saved.learn(1).save(FILE)
    assert FILE.read_bytes() == before
    assert list(Path().iterdir()) == [FILE]


def test_a_kill_during_a_save_leaves_the_previous_checkpoint_whole(saved):
    before = FILE.read_bytes()
    code = (
        f"import os, tenon; os.fsync = os._exit; tenon.load('{FILE}').save('{FILE}', policy_only=1)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode != 0
    assert FILE.read_bytes() == before


@pytest.mark.parametrize("name", ["trap:Env-v0", "trap.py:Env"])
def test_a_checkpoint_never_causes_an_import(saved, name, monkeypatch):
    Path("trap.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(".")
    snapshot = checkpoint.read(FILE)
    snapshot["environment"] |= {"name": name, "registered_id": name}
    checkpoint.write(FILE, snapshot)
    with pytest.raises(TenonError, match=f"Pass --env {name}"):
        tenon.load(FILE).evaluate()
    assert not Path("sprung").exists()


def test_environment_arguments_are_saved():
    tenon.Agent("Pendulum-v1", small_ppo(), env_kwargs={"max_episode_steps": 7}).save(FILE)
    assert tenon.load(FILE).evaluate(1).lengths == [7]
    tenon.Agent(Scripted, small_ppo(), env_kwargs={"length": 9}).save(FILE)
    assert tenon.load(FILE, env=Scripted).evaluate(1).lengths == [9]


def test_environment_arguments_that_cannot_be_saved_are_not_forgotten():
    tenon.Agent(Scripted, small_ppo(), env_kwargs={"reward": lambda *_: 2}).save(FILE)
    with pytest.raises(TenonError, match=r"can't hold: \['reward'\]"):
        tenon.load(FILE, env=Scripted)
    assert tenon.load(FILE, env=lambda: Scripted(reward=lambda *_: 2)).evaluate(1).mean == 10
