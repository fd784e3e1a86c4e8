"""Damaged entries of JAX's cache are replaced."""

import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from filelock import FileLock

from tenon.cli.compilation_cache import remove_damaged_entries

WHOLE = zlib.compress(bytes(range(256)) * 9)


def write(digit, content=WHOLE, has_a_companion=True):
    entry = Path(f"jit_f-{digit * 64}-cache")
    entry.write_bytes(content)
    if has_a_companion:
        Path(f"jit_f-{digit * 64}-atime").write_bytes(bytes(8))
    return entry


@pytest.mark.parametrize("is_bounded", [True, False])
def test_only_damaged_entries_go(is_bounded):
    Path("my-cache").write_text("This is no entry.")
    whole, alone = write("0"), write("1", has_a_companion=False)
    write("2", WHOLE[:-1]), write("3", b""), write("4", bytes(len(WHOLE)))
    remove_damaged_entries(Path(), is_bounded)
    # Without a bound on its size, JAX writes no companions.
    assert {*Path().glob("*-cache")} == {Path("my-cache"), whole, *[alone] * (not is_bounded)}
    assert len([*Path().glob("*-atime")]) == 1


def test_an_entry_is_read_again_only_once_it_has_changed(monkeypatch):
    old, new, read = write("0"), write("1"), []
    os.utime(old, (1, 1))
    remove_damaged_entries(Path(), True)
    old_read = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or old_read(path))
    remove_damaged_entries(Path(), True)
    assert read == [new]
    old.write_bytes(WHOLE[:9])
    remove_damaged_entries(Path(), True)
    assert (old.exists(), new.exists()) == (False, True)


def test_an_entry_that_jax_is_writing_is_left_alone(monkeypatch):
    monkeypatch.setattr("tenon.cli.compilation_cache._SECONDS_TO_WAIT", 0.01)
    with FileLock(".lockfile"):
        entry = write("0", WHOLE[:9], has_a_companion=False)
        remove_damaged_entries(Path(), True)
    assert entry.exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it moves the user's cache folder")
def test_a_command_replaces_them_without_a_warning(tmp_path):
    variables = {key: x for key, x in os.environ.items() if "CACHE" not in key}

    def train(out):
        line = f"-m tenon train --env CartPole-v1 --steps 1 --quiet --out {out}".split()
        environment = variables | {"XDG_CACHE_HOME": str(tmp_path)}
        done = subprocess.run([sys.executable, *line], env=environment, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        return sorted(Path("tenon/compiled").glob("jit*"))

    files = train("first")
    _, cut, companion, *_ = files
    cut.write_bytes(half := cut.read_bytes()[: cut.stat().st_size // 2])
    companion.unlink()
    assert train("second") == files
    assert cut.stat().st_size > len(half)
