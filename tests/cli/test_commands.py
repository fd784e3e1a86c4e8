import json
import shlex
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import tenon
from tests.support import command, quick_only, weights

SMALL = "--env CartPole-v1 --rollout-steps 16 --epochs 4"

pytestmark = pytest.mark.filterwarnings("default::tenon.TenonWarning")


def test_train_then_evaluate(capsys):
    assert command(f"train --alg ppo {SMALL} --steps 3e2 --out '[bold]run'") == 0
    shown = capsys.readouterr().out
    assert "384/300 steps" in shown
    assert "The run is in [bold]run" in shown
    assert "\x1b" not in shown
    assert command("evaluate '[bold]run' --episodes 3 --json") == 0
    assert (
        json.loads(capsys.readouterr().out)["returns"]
        == tenon.load("[bold]run").evaluate(3).returns
    )


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "120")
    assert command(f"train {SMALL} --steps 256") == 0
    bar = next(line for line in capsys.readouterr().out.splitlines() if "256/256" in line)
    assert all(part in bar for part in ("━", "/s", "left", "return"))
    assert len(list(Path("runs").glob("CartPole-v1-*/latest.tenon"))) == 1


def test_a_runs_settings_reproduce_it():
    line = f"train {SMALL} --steps 256 --seed 5 --env-kwargs max_episode_steps=9 --out first"
    assert command(line) == command("train --config first/settings.toml --out second") == 0
    assert_array_equal(weights(tenon.load("first")), weights(tenon.load("second")))
    assert (
        command(
            "train --config first/settings.toml --out third --gamma 0.5 --steps 0 --save-path x"
        )
        == 0
    )
    assert tenon.load("x").algorithm.gamma == 0.5


def test_the_spelling_of_openai_baselines():
    first = "--alg=ppo2 --network=mlp --num_timesteps=1e2 --num_env=8 --save_path=models/a_b"
    first += " --learning-rate=1e-3"
    assert command(f"train {SMALL} {first}") == 0
    assert command("train --alg=ppo2 --num_timesteps=1e2 --load_path=models/a_b --out more") == 0
    assert tenon.load("more").steps == 256
    assert command("train --config more/settings.toml --out again") == 0
    assert_array_equal(weights(tenon.load("more")), weights(tenon.load("again")))


def test_an_environment_from_a_file_must_be_named_again(capsys, monkeypatch):
    monkeypatch.syspath_prepend("nowhere")
    Path("own.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1')")
    assert command(f"train {SMALL} --env own.py:make --steps 1 --out run") == 0
    assert command("evaluate run") == 1
    assert "Pass --env own.py:make" in capsys.readouterr().err
    assert command("evaluate run --env own.py:make") == 0


def test_an_existing_run_is_resumed_or_replaced_only_when_asked(capsys):
    line = f"train {SMALL} --steps 256 --out run"
    assert command(f"{line} --resume") == 0
    Path("run/notes.txt").write_text("mine")
    for flags, message in [
        ("", "already holds a run"),
        ("--resume --seed 1", "trained with seed 0, not 1"),
        ("--resume --env Acrobot-v1", "trained with env 'CartPole-v1'"),
        ("--resume --hidden 8", "hidden can't change"),
        ("--overwrite --env Nothing-v0", "No environment"),
    ]:
        assert command(f"{line} {flags}") == 1
        assert message in capsys.readouterr().err
    assert command(f"{line} --resume") == command("train --out run --resume") == 0
    assert tenon.load("run").steps == 256
    assert command(f"{line} --overwrite --steps 1") == 0
    assert tenon.load("run").steps == 128
    assert tomllib.loads(Path("run/settings.toml").read_text())["steps"] == 1
    assert Path("run/notes.txt").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train"),
        ("train", "Name an environment"),
        ("train --env CartPol-v1", "Did you mean CartPole-v1"),
        ("train --env CartPole-v1 --alg poo", "Did you mean ppo"),
        ("train --env CartPole-v1 --learning-rat 1", "Did you mean --learning-rate"),
        ("train --env CartPole-v1 --lr=1", "Did you mean --learning-rate"),
        ("train --env CartPole-v1 --steps many", "steps must be a whole number"),
        ("train --env CartPole-v1 --seed -1", "seed must be"),
        ("train --env CartPole-v1 --gamma", "expected one argument"),
        ("train --env CartPole-v1 --distribution beta", "bounded continuous"),
        ("train --env CartPole-v1 --env-kwargs g", "KEY=VALUE"),
        ("train --env CartPole-v1 --resume", "needs --out"),
        ("train --env CartPole-v1 --out typo.toml", "is a file"),
        ("train --env CartPole-v1 --save-path typo.toml", "exists"),
        ("train --config typo.toml", "Did you mean gamma"),
        ("train --config absent.toml", "Can't read absent.toml"),
        ("evaluate absent", "Can't read absent"),
        ("evaluate", "required: path"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(line, message, capsys):
    Path("typo.toml").write_text("gama = 0.9")
    assert command(line) in (1, 2)
    (complaint,) = capsys.readouterr().err.splitlines()
    assert message in complaint
    assert list(Path().iterdir()) == [Path("typo.toml")]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("\nlr = 1", "line 3: A config file has no key 'lr'. Did you mean learning_rate"),
        ("hidden = [\n8,\n]\nsteps = 'many'", "line 5: steps must be"),
        ("gamma = 0.5\n[seats.A]\ngamma = 2", "line 4: gamma must be"),
        ("seats = { A = { gama = 1 } }", "line 2: A config file has no key 'gama'"),
        ("[grid]\nepochs = [1, 0.5]", "line 3: epochs must be"),
        ("env_kwargs = ['g']", "line 2: env_kwargs takes KEY=VALUE"),
        ("num_envs = 2\n[grid]\nnum_env = [1, 4]", "num_env is in the grid, and is also set"),
    ],
)
def test_a_mistake_in_a_config_file_is_shown_where_it_is(config, message, capsys):
    Path("run.toml").write_text(f"env = 'CartPole-v1'\n{config}")
    assert command("train --config run.toml") == 1
    assert message in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows can't send these signals to a child")
@pytest.mark.parametrize("name", quick_only(["SIGINT", "SIGTERM", "SIGKILL"], "SIGINT"))
def test_a_stopped_run_resumes_to_the_same_weights(name):
    line = f"train {SMALL} --steps 1e4"
    arguments = [sys.executable, "-m", "tenon", *shlex.split(line), "--out", "run"]
    metrics = Path("run/metrics.jsonl")
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (metrics.exists() and metrics.stat().st_size > 3000):
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
        assert b"Traceback" not in process.communicate()[1]
    if name != "SIGKILL":
        assert process.returncode == 128 + getattr(signal, name)
        assert tenon.load("run").steps == json.loads(metrics.read_text().splitlines()[-1])["steps"]
    assert tenon.load("run").steps < 10_000

    assert command(f"{line} --out run --resume") == command(f"{line} --out unbroken") == 0
    assert_array_equal(weights(tenon.load("run")), weights(tenon.load("unbroken")))
    steps = [json.loads(each)["steps"] for each in metrics.read_text().splitlines()]
    assert steps == list(range(128, 10_128, 128))
