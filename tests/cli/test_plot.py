import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from tenon import TenonWarning
from tenon.studies import curves
from tests.support import command

FIXTURES = Path(__file__).parents[1] / "fixtures"


def run(name, returns, seed=0, settings='alg = "ppo"', pace=10):
    (folder := Path(name)).mkdir()
    (folder / "settings.toml").write_text(f"seed = {seed}\n{settings}\n")
    rows = [{"steps": pace * n, "seconds": n, "kl": 0.1} for n in range(len(returns) + 1)]
    rows[1:] = [row | {"episode_return": x} for row, x in zip(rows[1:], returns, strict=True)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def texts(path):
    return {each.text for each in ElementTree.parse(path).iterfind(".//{*}text")}


def test_seeds_share_a_curve_over_the_steps_that_all_have():
    ends = [1, 2, 3, 100]
    folders = [run(f"s{n}", [0, end, 50][: 2 + n % 2], seed=n) for n, end in enumerate(ends)]
    with pytest.warns(TenonWarning, match="s0 has 20 steps"):
        (group,) = curves.grouped(folders)
    x, middle, (low, high) = group.curve("episode_return", "steps", 9)
    assert (group.method, len(group.runs)) == ("PPO", 4)
    assert (x[0], x[-1], middle[0], middle[-1]) == (10, 20, 0, 2.5)
    assert 1 <= low[-1] < 2.5 < high[-1] <= 100


def test_a_long_run_is_averaged_down():
    (group,) = curves.grouped([run("a", range(6))])
    x, middle, interval = group.curve("episode_return", "seconds", 2)
    assert (x.tolist(), middle.tolist(), interval) == ([2, 5], [1, 4], None)


def test_runs_are_told_apart_by_what_differs():
    folders = [
        run("a", [1], settings='alg = "ppo"\ngamma = 0.9\n[env_kwargs]\ngamma = 3'),
        run("b", [1], seed=1, settings='alg = "ppo"\ngamma = 0.5\n[env_kwargs]\ngamma = 3'),
        run("c", [1], settings='alg = "sac"\ngamma = 0.9\n[env_kwargs]\ngamma = 3'),
        run("d", [1], settings='alg = "sac"\ngamma = 0.9\n[env_kwargs]\ngamma = 3'),
    ]
    labels = [group.method for group in curves.grouped([*folders, Path("a/../a")])]
    assert labels == ["PPO, gamma=0.9", "PPO, gamma=0.5", "SAC", "SAC, folder=d"]


def test_a_picture_has_each_panel_and_keeps_text_as_text():
    run("a", [1, 2], settings="env = '_$\\frac$ <b>'")
    with (run("b", [2, float("nan"), 4], settings="env = 'x'") / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 9')
    assert command("plot a b --diagnostics --by time --reference '$rule$=1e0' --out a.svg") == 0
    assert {"training return", "kl", "minutes", "$rule$", "_$\\frac$ <b>"} <= texts("a.svg")


def test_released_runs_and_studies_are_drawn():
    shutil.copytree(FIXTURES / "format-1/run", "run")
    shutil.copytree(FIXTURES / "format-2/study", "study")
    assert command("plot run study") == 0
    with Image.open("curves.png") as picture:
        assert (picture.format, picture.width) == ("PNG", 936)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a --metrics episode_retrun", "Did you mean episode_return?"),
        ("a nowhere", "nowhere has no metrics"),
        ("a --out a.jpg", ".png or .svg or .pdf"),
        ("a --reference 3", "NAME=X"),
        ("bad", "is damaged"),
    ],
)
def test_a_mistake_is_named(line, message, capsys):
    run("a", [1])
    (run("bad", [1]) / "metrics.jsonl").write_text("[1]\n")
    assert command(f"plot {line}") != 0
    assert message in capsys.readouterr().err
