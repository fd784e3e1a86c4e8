import copy
import dataclasses
import tomllib
from pathlib import Path

import numpy as np
import pytest

from tenon import PPO, Linear, TenonError
from tenon.settings import ALGORITHMS
from tenon.settings.config import config_text, read_config, read_kwargs
from tenon.settings.declaring import overridden, to_plain
from tenon.settings.schedules import value_at


def test_text_and_python_values_mean_the_same():
    text = PPO(
        learning_rate="Linear(1e-3, 1e-4, 1e6)", hidden="32, 16", epochs="1e1", max_kl="none"
    )
    assert text == PPO(
        learning_rate=Linear(1e-3, 1e-4, 1e6), hidden=[32, np.int64(16)], epochs=10, max_kl=None
    )
    assert type(text.epochs) is type(text.learning_rate.steps) is int


@pytest.mark.parametrize("kind", ALGORITHMS.values())
def test_settings_are_frozen_data_that_survive_toml(kind):
    source = ["expert.npz"] if kind.name in ("gail", "bc", "iql") else []
    rate = Linear(0.1 + 0.2, 1e-7, 5)
    settings = kind(*source, learning_rate=rate, hidden=(), max_grad_norm=None)
    written = tomllib.loads(config_text({"alg": settings.name, **to_plain(settings)}, {}))
    assert ALGORITHMS[written.pop("alg")](**written) == settings == copy.deepcopy(settings)
    assert to_plain(settings) == written
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.name = "other"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 1.5}, "gamma must be a number from 0 to 1, not 1.5"),
        ({"gamma": True}, "gamma must be"),
        ({"learning_rate": 0}, "above 0"),
        ({"learning_rate": float("nan")}, "above 0"),
        ({"learning_rate": lambda progress: 1e-3}, r"linear\(START"),
        ({"epochs": 2.5}, "whole number"),
        ({"hidden": (64, 0)}, "widths"),
        ({"normalize_rewards": "maybe"}, "true or false"),
        ({"distribution": "squash"}, "Did you mean squashed"),
        ({"learning_rat": 1}, "Did you mean learning_rate"),
        ({"n_steps": 1}, "Did you mean rollout_steps"),
        ({"clip": None}, "set kl_penalty"),
        ({"kl_target": 0.5}, "which is off"),
    ],
)
def test_a_bad_setting_is_refused_with_a_remedy(settings, message):
    with pytest.raises(TenonError, match=message):
        PPO(**settings)


def test_a_schedule_runs_its_length_and_stays():
    assert [value_at(Linear(4, 2, 10), step) for step in (0, 5, 10, 99)] == [4, 3, 2, 2]


def test_repeating_the_first_command_overrides_nothing():
    saved = PPO(learning_rate=Linear(1e-3, 1e-4, 500), rollout_steps=256, network="mlp")
    again = {"learning_rate": "linear(1e-3, 1e-4)", "rollout_steps": "auto", "network": "auto"}
    assert overridden(saved, again) == saved
    with pytest.raises(TenonError, match="hidden can't change"):
        overridden(saved, {"hidden": (8,)})


def test_a_config_saved_on_windows_is_read():
    Path("run.toml").write_bytes(b'\xef\xbb\xbfenv = "caf\xc3\xa9.py:Env"\r\nnum-envs = 1e1\r\n')
    assert read_config(Path("run.toml")) == {"env": "café.py:Env", "num_envs": 10}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"env = CartPole-v1", "not valid TOML.*line 1.*in 'env = CartPole-v1'"),
        (b"a = 1\r\nb = [1,\r\n\r\n", r"end of document.*in 'b = \[1,'"),
        (b"a = 1\nb = 'caf\xe9'", "line 2: this is not UTF-8"),
        ("steps = 1".encode("utf-16"), "Save it as UTF-8"),
        (b"a = " + b"[" * 100_000, "nested too deeply"),
        (b"#" * 2**21, "larger than"),
    ],
    ids=["unquoted", "unclosed", "cp1252", "utf-16", "deep", "large"],
)
def test_a_bad_config_is_refused(content, message):
    Path("run.toml").write_bytes(content)
    with pytest.raises(TenonError, match=message):
        read_config(Path("run.toml"))


@pytest.mark.parametrize(
    ("table", "first", "second"),
    [
        ("", "learning_rate", "learning-rate"),
        ("", "num-timesteps", "steps"),
        ("", "env_kwargs.g", "env-kwargs.h"),
        ("[grid]", "num_envs", "num_env"),
        ("[seats.A]", "player", "alg"),
        ("[grid.seats.'a*']", "max-kl", '"max_kl"'),
    ],
)
def test_a_setting_under_two_spellings_is_refused(table, first, second):
    Path("run.toml").write_text(f"{table}\n{first} = 1\n# {second} = 0\n{second} = 2")
    with pytest.raises(TenonError, match=r"line 4: \S+ is the same setting as \S+, on line 2"):
        read_config(Path("run.toml"))


def test_names_that_are_the_users_own_keep_their_spelling():
    Path("run.toml").write_text("[seats]\na-b = 'ppo'\na_b = 'dqn'\n[env_kwargs]\nalg=1\nplayer=2")
    assert list(map(len, read_config(Path("run.toml")).values())) == [2, 2]


@pytest.mark.parametrize(
    "kwargs", [{"g": 9.5, "map": ["a=b"]}, {"size": (2, 3), "a": None, "b": "1", "c": np.inf}]
)
def test_environment_arguments_survive_toml(kwargs):
    assert read_kwargs(tomllib.loads(config_text({}, kwargs))["env_kwargs"]) == kwargs


def test_environment_arguments_from_flags():
    given = ["slippery=false", "map_name=8x8", "g=1e1"]
    assert read_kwargs(given) == {"slippery": False, "map_name": "8x8", "g": 10}
