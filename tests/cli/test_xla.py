"""What a command tells JAX."""

import os
import stat
import subprocess
import sys

import platformdirs
import pytest

from tenon import TenonWarning
from tenon.cli import xla
from tests.support import command

FOLDER = "JAX_COMPILATION_CACHE_DIR"


@pytest.fixture
def cache(monkeypatch, tmp_path):
    plain = {key: x for key, x in os.environ.items() if "CACHE" not in key}
    monkeypatch.setattr(os, "environ", plain | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda x, **_: tmp_path / "cache" / x)
    return tmp_path / "cache/tenon/compiled"


@pytest.mark.skipif(os.name != "posix", reason="it reads POSIX permissions")
def test_the_cache_is_private_and_bounded(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    xla.keep_compiled_programs()
    assert os.environ[FOLDER] == str(cache)
    assert [stat.S_IMODE(x.stat().st_mode) for x in (cache, cache.parent)] == [0o700] * 2
    assert int(os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"]) == 2**29
    assert str(cache) in xla.remedy_for("Error reading persistent compilation cache entry")


@pytest.mark.parametrize("choice", [{FOLDER: "mine"}, {"JAX_ENABLE_COMPILATION_CACHE": "False"}])
def test_the_users_own_choice_stands(cache, choice):
    os.environ.update(choice)
    before = dict(os.environ)
    xla.keep_compiled_programs()
    assert os.environ == before
    assert not cache.parent.exists()


def test_a_folder_that_cannot_be_used_gets_a_warning(cache, monkeypatch):
    cache.mkdir(parents=True)
    monkeypatch.setattr(os, "getuid", lambda: cache.stat().st_uid + 1, raising=False)
    with pytest.warns(TenonWarning, match="another user's"):
        xla.keep_compiled_programs()
    assert FOLDER not in os.environ


def test_a_program_that_calls_a_command_gets_no_cache(cache, capsys):
    assert command("evaluate random --env CartPole-v1 --episodes 1") == 0
    assert not cache.parent.exists()


def test_reproducible_adds_to_the_flags_and_refuses_a_cluster(cache, capsys):
    os.environ["XLA_FLAGS"] = "--mine"
    assert command("train --reproducible") == command("train --reproducible") == 2
    assert os.environ["XLA_FLAGS"] == "--mine --xla_gpu_deterministic_ops=true"
    assert command("train --env CartPole-v1 --reproducible --ray somewhere") == 2
    assert "cluster's nodes" in capsys.readouterr().err
    assert command("tune --env CartPole-v1 --steps 1 --reproducible --ray somewhere") == 2
    assert "cluster's nodes" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it moves the user's cache folder")
def test_a_second_start_compiles_nothing(cache):
    def train(out, *more):
        line = f"-m tenon train --env CartPole-v1 --steps 1 --reproducible --quiet --out {out}"
        done = subprocess.run(
            [sys.executable, *line.split(), *more], env=os.environ, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return sorted(cache.glob("*-cache"))

    first = train("first")
    assert first
    assert train("second", "--seed", "1", "--gamma", "0.9") == first
