"""Files that a release wrote. They are never written again: a later Tenon must open them.

That each checkpoint also trains on, from its very place, is in test_further_update.py.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenon
from examples.own_algorithm import GentlePPO, Logistic
from tenon.cli.main import main
from tests.environments import film
from tests.grid import Flat, two_layers
from tests.support import command, drawn, history, learners
from tests.tasks import OBSERVATIONS, Cue

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")
FORMAT_3 = FORMAT_1.with_name("format-3")
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_checkpoint_acts_as_it_did(name):
    agent, expected = tenon.load(FORMAT_1 / f"{name}.tenon", env=Cue), EXPECTED[name]
    actions = [agent.act(OBSERVATIONS[expected["observation"]].show(cue)) for cue in range(5)]
    flat = [float(value) for action in actions for value in action["move"]]
    assert flat == pytest.approx(expected["actions"], abs=1e-4)
    assert agent.steps == expected["steps"]


def test_demonstrations_open_whole():
    demonstrations = tenon.Demonstrations.load(FORMAT_1 / "demonstrations.npz")
    assert demonstrations.returns == [0, 1, 1]
    last = demonstrations[2]
    assert [seen["a"]["b"] for seen in last["observations"]] == [0, 1, 1]
    assert (last["actions"].tolist(), last["terminated"]) == ([2, 1], True)
    assert last["masks"][:, 0].tolist() == [False, True]
    demonstrations.save("again.npz")
    assert tenon.Demonstrations.load("again.npz").steps == 6


def test_a_run_folder_resumes():
    shutil.copytree(FORMAT_1 / "run", "run")
    assert tenon.load("run/best.tenon").evaluate(1).mean > 0
    assert (
        main(
            ["train", "--config", "run/settings.toml", "--out", "run", "--resume", "--steps", "384"]
        )
        == 0
    )
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["steps"] for line in lines] == [128, 256, 384]


def test_a_game_plays_as_it_did_and_repeats_its_moves(monkeypatch):
    # A fingerprint holds a reward's last bit, and the market's depends on the processor's exp.
    monkeypatch.setattr("tenon.rollout.action_log.require_match", lambda _: None)
    agent = tenon.load(FORMAT_1 / "self-play.tenon")
    assert agent.evaluate(2).mean == pytest.approx(32.11614)
    assert history(agent, 1)[0]["steps"] > 320
    fixed = tenon.load(FORMAT_1 / "fixed-seats.tenon", parts={"B": lambda observation: 0})
    assert fixed.act([2, 5], name="A") == agent.act([2, 5], name="A") == 3
    assert fixed.evaluate(1).mean > 0


def test_a_replay_of_frames_opens_whole():
    agent = tenon.load(FORMAT_2 / "frames.tenon", env=film)
    (learner,) = learners(agent)
    batch = drawn(learner.replay, (50,))
    now, then = batch.view.observation[0], batch.next_view.observation[0]
    assert_array_equal(now[:, 1], then[:, 0])
    assert_array_equal(np.roll(now[:, 1], 1, (1, 2)), then[:, 1])
    assert history(agent, 1)[0]["value"] == pytest.approx(2.62, rel=0.05)


def test_a_study_in_a_jax_environment_keeps_its_scores_and_its_place():
    shutil.copytree(FORMAT_2 / "study", "study")
    assert command("train --out study --resume") == 0
    assert Path("study/results.json").read_text() == (FORMAT_2 / "study/results.json").read_text()
    assert tenon.load("study/gamma=0.9/seed-0").learn(1).steps == 256


@pytest.mark.slow
def test_a_run_that_joins_an_older_study_of_ppo_is_not_tuned_for_a_plain_task():
    shutil.copytree(FORMAT_2 / "study", "study")
    assert command("train --out study --resume --seeds 0,7 --jobs 1") == 0
    first, joined = (tenon.load(f"study/gamma=0.9/seed-{x}").algorithm for x in (0, 7))
    assert joined == first


@pytest.mark.slow
def test_a_study_with_replay_trains_on():
    shutil.copytree(FORMAT_3 / "study", "study")
    assert command("train --out study --resume --steps 1024 --jobs 1") == 0
    (row,) = json.loads(Path("study/results.json").read_text())
    assert (row["settings"], list(row["returns"])) == ({"gamma": 0.9}, ["0", "1"])
    lines = Path("study/gamma=0.9/seed-1/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["steps"] for line in lines] == [512, 1024]


def test_runs_that_join_an_older_study_have_its_defaults():
    shutil.copytree(FORMAT_3 / "sac-study", "study")
    Path("more.toml").write_text(Path("study/study.toml").read_text().replace("0.9,", "0.9, 0.8"))
    assert command("train --config more.toml --out study --resume --seeds 0-1 --jobs 1") == 0
    first = replace(tenon.load("study/gamma=0.9/seed-0").algorithm, gamma=0.5)
    assert (first.n_step, first.continuous_entropy, first.weight_norm) == (1, -1, False)
    for run in ("gamma=0.9/seed-1", "gamma=0.8/seed-0"):
        assert replace(tenon.load(f"study/{run}").algorithm, gamma=0.5) == first


def test_a_change_on_loading_leaves_what_an_older_version_decided():
    def loaded(**changes):
        return tenon.load(FORMAT_3 / "sac-study/gamma=0.9/seed-0", settings=changes).algorithm

    assert loaded(gamma=0.5) == replace(loaded(), gamma=0.5)
    assert loaded(tune_temperature=False).continuous_entropy is None


PARTS = {"encoder": Flat, "torso": two_layers, "distribution": Logistic, "algorithm": GentlePPO}
REMEMBERED = json.loads((FORMAT_3 / "expected.json").read_text())


@pytest.mark.parametrize("name", REMEMBERED)
def test_memory_varying_sizes_and_own_parts_act_as_they_did(name):
    parts, expected = PARTS if name == "own-parts" else None, REMEMBERED[name]
    agent = tenon.load(FORMAT_3 / f"{name}.tenon", env=Cue, parts=parts)
    actions = [agent.act(OBSERVATIONS[expected["observation"]].show(cue)) for cue in range(5)]
    assert np.ravel(actions) == pytest.approx(expected["actions"], abs=1e-3)
    assert agent.steps == expected["steps"]


def test_demonstrations_of_varying_size_open_whole():
    first, _ = tenon.Demonstrations.load(FORMAT_3 / "demonstrations.npz")
    assert [seen["words"] for seen in first["observations"]] == ["raté", ""]
    assert [seen["map"].edge_links.tolist() for seen in first["observations"]] == [[[5, 1]]] * 2
    assert [len(seen["set"]) for seen in first["observations"]] == [3, 0]
    assert [index for index, _ in first["actions"]] == [1]
