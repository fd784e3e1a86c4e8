import json
import tomllib
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import tenon
from tests.support import command, weights

SMALL = "--env CartPole-v1 --rollout-steps 16 --epochs 4"
BOTH = "--wrapper own.py:doubled --wrapper own.py:plus_one"
OWN = """
from gymnasium.wrappers import TransformReward

open("imported", "w").close()
doubled = lambda env: TransformReward(env, lambda reward: 2 * reward)
plus_one = lambda env: TransformReward(env, lambda reward: reward + 1)
"""


@pytest.fixture(autouse=True)
def own_wrappers(in_a_folder_of_its_own, monkeypatch):
    monkeypatch.syspath_prepend("nowhere")
    Path("own.py").write_text(OWN)


def reward_a_step(line, capsys):
    capsys.readouterr()
    assert command(f"evaluate {line} --episodes 1 --json") == 0
    result = json.loads(capsys.readouterr().out)
    return result["mean"] / result["lengths"][0]


def test_they_apply_in_the_order_of_the_flags(capsys):
    assert reward_a_step(f"{BOTH} random --env CartPole-v1", capsys) == 3


def test_a_run_records_them_and_they_are_named_again(capsys):
    assert command(f"train {SMALL} {BOTH} --steps 128 --out run") == 0
    settings = tomllib.loads(Path("run/settings.toml").read_text())
    assert settings["wrappers"] == ["own.py:doubled", "own.py:plus_one"]

    Path("imported").unlink()
    for line in ("evaluate run", "train --out run --resume", "train --load-path run"):
        assert command(line) == 1
        assert "'own.py:doubled', 'own.py:plus_one'" in capsys.readouterr().err
    assert not Path("imported").exists()
    assert command("train --out run --resume --wrapper own.py:doubled") == 1
    assert "was trained with wrappers" in capsys.readouterr().err

    assert reward_a_step(f"run {BOTH}", capsys) == 3
    assert command(f"train --out run --resume --steps 256 {BOTH}") == 0
    assert command("train --config run/settings.toml --out again") == 0
    assert_array_equal(weights(tenon.load("run")), weights(tenon.load("again")))


@pytest.mark.slow
def test_play_and_record_take_them_and_export_names_them(capsys):
    assert command(f"train {SMALL} {BOTH} --steps 1 --out run") == 0
    assert command(f"play run {BOTH} --max-steps 3 --out a.gif") == 0
    assert command(f"record run {BOTH} --episodes 1 --max-steps 3 --out a.npz") == 0
    assert tenon.Demonstrations.load("a.npz").returns == [9]
    assert command("export run") == 0
    assert "around it: own.py:doubled, own.py:plus_one" in capsys.readouterr().out


@pytest.mark.slow
def test_a_study_takes_them_and_its_grid_can_vary_them(capsys):
    Path("grid.toml").write_text("[grid]\nwrappers = [[], ['own.py:doubled'], 'own.py:plus_one']")
    line = f"train {SMALL} --env-kwargs max_episode_steps=5 --steps 1 --jobs 1"
    assert command(f"{line} --config grid.toml --out grid") == 0
    assert [x["iqm"] for x in json.loads(Path("grid/results.json").read_text())] == [5, 5, 5]
    paid = (json.loads(x.read_text().splitlines()[0]) for x in Path("grid").rglob("metrics.jsonl"))
    assert sorted(x["episode_return"] for x in paid) == [5, 10, 10]
    assert command(f"{line} {BOTH} --seeds 0 --out seeds") == 0
    assert command(f"train --out seeds --resume --steps 256 {BOTH}") == 0
    assert json.loads(Path("seeds/results.json").read_text())[0]["iqm"] == 15


@pytest.mark.parametrize("code", ["wrappers = ['own.py:doubled']", "torso = 'own.py:doubled'"])
def test_resuming_a_study_imports_nothing_that_its_folder_names(code, capsys):
    Path("run").mkdir()
    Path("run/study.toml").write_text(f"env = 'CartPole-v1'\nseeds = [0]\n{code}")
    assert command("train --out run --resume") == 1
    assert "names code to run" in capsys.readouterr().err
    assert not Path("imported").exists()


def test_a_misspelt_wrapper_shows_before_a_study_begins(capsys):
    assert command(f"train {SMALL} --wrapper own.py:dubled --seeds 0-1 --out run") == 1
    assert "Did you mean doubled" in capsys.readouterr().err
    assert not Path("run").exists()
