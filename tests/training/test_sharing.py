"""Files and messages hold no secrets, and a policy's file holds only what it needs."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tenon
from tenon import TenonError, TenonWarning
from tenon.redaction import WITHHELD, scrubbed, without_secrets
from tests.environments import Paying
from tests.support import command, small_ppo

URL = "opc.tcp://operator:hunter2!@plant.example:4840/line"
PLANT = """
from tests.environments import Paying

class Plant(Paying):
    def __init__(self, level=9, url="", api_key=None, prices=(0,)):
        if url.endswith("down"):
            raise ConnectionError(f"no answer from {url} for the key {api_key}")
        assert api_key == "sk-4711abc"
        super().__init__(level + prices[-1])
"""


class Plant(Paying):
    def __init__(self, level=9, url="", api_key=None):
        assert (url, api_key) == (URL, "sk-4711abc")
        super().__init__(level)

    def login(self, user, password):
        self.user = user


def assert_no_secrets():
    files = [x for x in Path().rglob("*") if x.is_file() and x.suffix not in (".py", ".pyc")]
    assert files
    assert not [x for x in files for secret in (b"hunter2", b"sk-4711") if secret in x.read_bytes()]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (URL, f"opc.tcp://operator:{WITHHELD}@plant.example:4840/line"),
        ("https://h/api?site=2&access_token=abc", f"https://h/api?site=2&access_token={WITHHELD}"),
        ("Server=h;Pwd=abc;Db=1", f"Server=h;Pwd={WITHHELD};Db=1"),
        ({"db": {"Password": 1234, "port": 5}}, {"db": {"Password": WITHHELD, "port": 5}}),
        ({"headers": {"X-Api-Key": "abc"}}, {"headers": {"X-Api-Key": WITHHELD}}),
        (
            {"auth": ("me", "abc"), "clientSecret": "a"},
            {"auth": (WITHHELD,) * 2, "clientSecret": WITHHELD},
        ),
        (
            {
                "max_tokens": 5,
                "secret": 7,
                "key": "red",
                "bypass": "on",
                "token": "ETH",
                "url": "tcp://h:5/a@b",
            },
            None,
        ),
    ],
)
def test_what_counts_as_a_secret(given, expected):
    assert without_secrets(given) == without_secrets(without_secrets(given)) == (expected or given)


@pytest.mark.parametrize("is_partial", [False, True])
def test_no_file_holds_a_secret_and_loading_asks_for_it(is_partial):
    secrets = {"url": URL, "api_key": "sk-4711abc"}
    env, kwargs = (partial(Plant, **secrets), {}) if is_partial else (Plant, secrets)
    agent = tenon.Agent(env, small_ppo(), env_kwargs=kwargs | {"level": 2}, run_dir="run")
    agent.learn(1).set_env(env_kwargs={"level": 3})
    assert agent.evaluate(1, env=env).mean == 3
    assert_no_secrets()
    if not is_partial:
        with pytest.raises(TenonError, match=r"needs url, api_key.*env_kwargs"):
            tenon.load("run", env=Plant)
        assert tenon.load("run", env=Plant, env_kwargs=secrets).evaluate(1).mean == 3
    assert tenon.load("run/best-stage-0.tenon", env=partial(Plant, **secrets)).evaluate(1).mean == 2


def test_a_call_with_a_password_is_not_saved():
    secrets = {"url": URL, "api_key": "sk-4711abc"}
    agent = tenon.Agent(Plant, small_ppo(), env_kwargs=secrets)
    agent.call_env("login", "operator", "hunter2?")
    agent.save("agent.tenon")
    assert_no_secrets()
    with pytest.warns(TenonWarning, match="had call_env with login"):
        tenon.load("agent.tenon", env=Plant, env_kwargs=secrets).evaluate(1)


def test_the_command_line_asks_for_a_secret_again_and_never_prints_it(capsys):
    Path("plant.py").write_text(PLANT)
    line = "train --env plant.py:Plant --rollout-steps 16 --epochs 4 --learning-rate 3e-3 --steps 1"
    key = "--env-kwargs api_key=sk-4711abc"
    assert command(f"{line} {key} url={URL} --out run") == 0
    assert command(f"{line} --out run --resume") == command("train --config run/settings.toml") == 1
    assert capsys.readouterr().err.count("Give it again: --env-kwargs") == 2
    assert command(f"{line} {key} url={URL} --out run --resume") == 0
    assert command(f"{line} {key} url={URL}/down") == 1
    said = "".join(capsys.readouterr())
    assert "no answer from opc.tcp://operator:<withheld>@" in said
    assert "hunter2" not in said
    assert "sk-4711" not in said
    assert_no_secrets()


@pytest.mark.slow
def test_a_study_keeps_no_secret_and_resumes_with_it():
    Path("plant.py").write_text(PLANT)
    line = "train --env plant.py:Plant --env-kwargs api_key=sk-4711abc --steps 1 --jobs 1 --out s"
    assert command(f"{line} --seeds 0") == command(f"{line} --seeds 0-1 --resume") == 0
    assert_no_secrets()


def test_the_log_of_failures_holds_no_secret():
    class Dropping(Plant):
        def step(self, action):
            if self.steps == 9:
                raise ConnectionError(f"{URL} has refused {'sk-' + '4711abc'}")
            return super().step(action)

    secrets = {"url": URL, "api_key": "sk-4711abc"}
    settings = small_ppo(max_failure_rate=0.5)
    tenon.Agent(Dropping, settings, env_kwargs=secrets, run_dir="run").learn(1)
    assert "has refused <withheld>" in Path("run/failures.log").read_text()
    assert_no_secrets()
    assert scrubbed("sk-4711abc") == WITHHELD


def test_a_policys_file_has_no_large_argument_and_no_folder(tmp_path):
    Path("plant.py").write_text(PLANT)
    env, key = f"{tmp_path}/plant.py:Plant", {"api_key": "sk-4711abc"}
    kwargs = key | {"prices": np.ones(100_000)}
    tenon.Agent(env, small_ppo(), env_kwargs=kwargs).save(tmp_path / "first.tenon")
    first = tmp_path / "first.tenon"
    tenon.Agent(env, small_ppo(), env_kwargs=kwargs, start_from=first, run_dir="run").learn(1)
    best = Path("run/best.tenon").read_bytes()
    assert max(len(best), Path("run/settings.toml").stat().st_size) < 100_000
    assert str(tmp_path).encode() not in best
    # In its folder it finds the array in the latest checkpoint.
    assert tenon.load("run/best.tenon", env=env, env_kwargs=key).evaluate(1).mean == 10
    Path("alone.tenon").write_bytes(best)
    with pytest.raises(TenonError, match="needs prices"):
        tenon.load("alone.tenon", env=env, env_kwargs=key)


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://me@corp:SECRET1@h/db",
        "host=h password='a SECRET1'",
        "Server=h; Password = SECRET1;",
        "Driver={x};PWD={a;SECRET1};",
        "AccountName=a;AccountKey=SECRET1==;",
        "jdbc:oracle:thin:u/SECRET1@h:1521:x",
        "u:SECRET1@tcp(h:3306)/db",
        "https://SECRET1@h/repo",
        '{"api_key": "SECRET1"}',
        {"api_keys": ["SECRET1"]},
    ],
)
def test_the_usual_connection_strings_lose_their_secret(given):
    assert "SECRET1" not in str(without_secrets(given))
