import json
import tomllib
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import tenon
from tenon.cli.main import main
from tests.support import weights

CONFIG = """
env = "tenon/Market-v0"
steps = 300
gamma = 0.9
rollout_steps = 16

[env_kwargs]
sellers = 4

[seats]
C = "rivals.py:matcher"
D = "random"

[seats.A]
alg = "ppo"
epochs = 4

[seats.B]
alg = "dqn"
gamma = 0.5
"""


@pytest.fixture(autouse=True)
def files(in_a_folder_of_its_own, monkeypatch):
    monkeypatch.syspath_prepend("nowhere")
    Path("rivals.py").write_text("def matcher(prices):\n    return prices[1]\n")
    Path("game.toml").write_text(CONFIG)


def tenon_command(text):
    return main(text.split())


def test_a_game_trains_resumes_and_is_reproduced_from_its_settings(capsys):
    assert tenon_command("train --config game.toml --out run --seat A.clip=0.1") == 0
    assert "C: rivals.py:matcher" in capsys.readouterr().out.replace(f"{Path.cwd()}/", "")
    seats = tomllib.loads(Path("run/settings.toml").read_text())["seats"]
    assert [seats["A"][name] for name in ("gamma", "epochs", "clip")] == [0.9, 4, 0.1]
    assert (seats["B"]["gamma"], seats["D"]) == (0.5, {"player": "random"})
    assert tenon_command("train --config run/settings.toml --out again") == 0
    assert_array_equal(weights(tenon.load("again")), weights(tenon.load("run")))

    before = tenon.load("run")
    assert (
        tenon_command(f"train --config game.toml --out run --resume --steps {before.steps + 1}")
        == 0
    )
    after = tenon.load("run")
    assert after.steps > before.steps
    assert after.algorithm["B"].gamma == 0.5
    assert "D/episode_return" in json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])

    capsys.readouterr()
    assert tenon_command("evaluate run --episodes 2 --json --seat C=again/best.tenon") == 1
    assert "several policies that could play it" in capsys.readouterr().err
    assert tenon_command("evaluate run --episodes 2 --json --seat C=rivals.py:matcher B=again") == 0
    assert list(json.loads(capsys.readouterr().out)["by_agent"]) == ["A", "B", "C", "D"]


def test_the_alg_flag_overrides_a_files_learners():
    Path("two.toml").write_text('steps = 1\n[seats]\nA = "dqn"\nB = "random"')
    assert tenon_command("train --config two.toml --env tenon/Market-v0 --alg trpo --out run") == 0
    players = tenon.load("run").algorithm
    assert [type(players[key]) for key in "AB"] == [tenon.TRPO, tenon.RandomPlayer]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seat B=other.tenon", "in seat B 'rival.tenon', not 'other.tenon'"),
        ("--seat B=./rival.tenon --alg dqn", "in seat A 'ppo', not 'dqn'"),
    ],
)
def test_a_saved_run_keeps_its_players(flags, message, capsys):
    tenon.Agent("tenon/Market-v0", tenon.PPO()).save("rival.tenon")
    tenon.Agent("tenon/Market-v0", {"A": tenon.PPO(), "B": "rival.tenon"}).save("game.tenon")
    assert tenon_command(f"train --load-path game.tenon --out run {flags}")
    assert message in capsys.readouterr().err


def test_a_game_and_its_rival_may_share_a_file():
    with Path("rivals.py").open("a") as file:
        file.write("from tenon.tasks.market import Market\n")
    seats = "--seat A.alg=ppo B=rivals.py:matcher --rollout-steps 16"
    assert tenon_command(f"train --env rivals.py:Market {seats} --steps 1 --out run") == 0
    assert tenon_command("train --config run/settings.toml --out again") == 0
    assert_array_equal(weights(tenon.load("again")), weights(tenon.load("run")))


def test_self_play_is_a_flag():
    command = (
        "train --env classic/tictactoe-v3 --self-play --pool-size 3 --rollout-steps 16 --out run"
    )
    assert tenon_command(f"{command} --steps 1") == 0
    assert tenon_command(f"{command} --steps 600 --resume") == 0
    assert tenon_command("train --config run/settings.toml --out run --resume --steps 900") == 0
    assert tenon.load("run").algorithm["*"].pool_size == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seat A=ppo", "No key covers B"),
        ("--seat A", "takes AGENT=PLAYER"),
        ("--seat *=pppo", "Did you mean ppo"),
        ("--seat A=ppo B=random B.gamma=0.5", "gamma can't apply to random"),
        ("--seat A=ppo B=rivals.py:macher", "Did you mean matcher"),
        ("--seat A=ppo B=dqn A.gama=0.5", "Did you mean gamma"),
        ("--seat A=ppo B=trpo --tau 0.1", "no setting 'tau'"),
        ("--seat A=ppo B=random B.self_play=true", "self_play can't apply to B"),
        ("--seat A=ppo B=trpo --alg dqn", "alg can't apply"),
        ("--pool-size 3", "belongs to self_play"),
        ("--seat *=random --self-play", "self_play can't apply"),
        ("--seat A=ppo B=absent.tenon", "Can't read absent.tenon"),
    ],
)
def test_a_mistake_gets_one_line(flags, message, capsys):
    assert tenon_command(f"train --env tenon/Market-v0 --out run {flags}")
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_resuming_refuses_other_players(capsys):
    tenon.Agent("tenon/Market-v0", {"A": tenon.PPO(), "B": tenon.DQN()}).save("run/latest.tenon")
    for flags in ("--seat A=dqn", "--seat *=ppo", "--seat B=random", "--self-play"):
        assert tenon_command(f"train --out run --resume {flags}") == 1
        assert "was trained with" in capsys.readouterr().err
