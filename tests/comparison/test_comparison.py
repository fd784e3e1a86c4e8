import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import tenon
from examples.limits import Pump
from tenon import TenonError, TenonWarning
from tenon.comparison.intervals import paired_difference
from tests.environments import Drifting
from tests.home_made import Script
from tests.support import command, small_ppo


def above(threshold):
    return lambda price: int(price[0] > threshold)


def test_one_run_each_gives_students_paired_interval():
    result = tenon.compare({"a": above(0.5), "b": above(0.8)}, env=Pump, episodes=9, seed=3)
    a, b = (tenon.Agent(Pump, above(x)).evaluate(9, seed=3) for x in (0.5, 0.8))
    for key, scores in (
        (None, (a.returns, b.returns)),
        ("water", (x.totals["water"] for x in (a, b))),
    ):
        interval = stats.ttest_rel(*scores).confidence_interval()
        assert result.difference("a", "b", key) == pytest.approx((np.mean(interval), *interval))
    assert re.search(r"^water +a +1 .*\n +b +1 +[\d.]+ +-[\d.]+ +-[\d.]+ to -", str(result), re.M)
    with pytest.raises(TenonError, match=r"no total 'waters'. Did you mean water"):
        result.difference("a", "b", "waters")


@pytest.mark.parametrize(
    ("runs", "spread"), [((1, 1), 0), ((3, 1), 1), ((5, 5), 1), ((10, 3), 0.2), ((5, 5), 0)]
)
def test_the_interval_holds_the_truth_95_times_in_100(runs, spread):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(2000):
        weather = 10 * rng.normal(size=30)
        a, b = (
            weather
            + rng.normal(size=30)
            + rng.normal(size=(n, 30))
            + spread * (n > 1) * rng.normal(size=(n, 1))
            for n in runs
        )
        _, low, high = paired_difference(a + 2, b)
        hits += low < 2 < high
    assert 93 <= hits / 20 <= 97


@pytest.mark.slow
def test_it_does_so_on_a_task_whose_difference_is_known():
    # Pumping above t earns (1 - t²) / 2 an hour.
    players, truth = {"a": above(0.5), "b": above(0.8)}, 20 * (0.8**2 - 0.5**2) / 2
    found = (tenon.compare(players, env=Pump, seed=n).difference("a", "b") for n in range(600))
    assert 93 <= sum(low < truth < high for _, low, high in found) / 6 <= 97


def test_agents_files_and_rules_meet_in_the_agents_environment():
    first, second = (tenon.Agent(Pump, small_ppo(), env_kwargs={"hours": x}) for x in (5, 6))
    first.save("agent.tenon")
    players = {"both": [first, "agent.tenon"], "always": above(-1), "chance": tenon.RandomPlayer()}
    result = tenon.compare(players, episodes=2)
    assert result.evaluations["both"] == [first.evaluate(2, seed=0)] * 2
    assert result.evaluations["always"][0].totals["water"] == [5, 5]
    for others, message in (
        ({"other": second}, "with hours 5 and 6"),
        ({"other": tenon.Agent("CartPole-v1", small_ppo())}, "and in CartPole-v1"),
        ({"other": 3}, "Pass an agent"),
    ):
        with pytest.raises(TenonError, match=message):
            tenon.compare({"first": first} | others)
    with pytest.raises(TenonError, match="Pass env="):
        tenon.compare({"rule": above(0)})


class Superstitious(Drifting):
    def step(self, action):
        return super().step(action + np.random.normal())


def test_episodes_that_do_not_repeat_are_said_with_the_cause():
    for env, cause in (
        (Superstitious, "generator of np.random"),
        (Drifting(False), "ignores its seed"),
    ):
        with pytest.warns(TenonWarning, match=f"don't repeat.*{cause}"):
            tenon.compare({"rest": lambda _: [0]}, env=env, episodes=2)


def test_in_a_game_a_rule_takes_the_learners_seat():
    agent = tenon.Agent("tenon/Market-v0", {"A": tenon.DQN(hidden=(8,)), "B": tenon.RandomPlayer()})
    result = tenon.compare({"agent": agent, "rule": lambda _: 1}, episodes=2)
    expected = agent.evaluate(2, seed=0, opponents={"A": lambda _: 1}).by_agent["A"]
    assert result.evaluations["rule"] == [expected]


@pytest.mark.slow
@pytest.mark.filterwarnings("default::tenon.TenonWarning")
def test_a_study_is_scored_compared_and_drawn_on_common_episodes(capsys):
    Path("grid.toml").write_text('env = "CartPole-v1"\nsteps = 1\n[grid]\ngamma = [0.9, 0.8]')
    small = "--rollout-steps 16 --epochs 4 --learning-rate 3e-3"
    assert command(f"train --config grid.toml {small} --seeds 1-2 --jobs 1 --out s --quiet") == 0
    assert command("compare chance=random s s/gamma=0.8/seed-2 --episodes 10 --json") == 0
    players = json.loads(capsys.readouterr().out)["players"]
    assert list(players) == ["chance", "s/gamma=0.8", "s/gamma=0.9", "s/gamma=0.8/seed-2"]
    scores = json.loads(Path("s/results.json").read_text())[0]["returns"]
    assert [run["mean"] for run in players["s/gamma=0.9"]["runs"]] == list(scores.values())
    assert command("evaluate s/gamma=0.8/seed-2") == 0
    assert "--seed 2" in capsys.readouterr().out

    assert command("plot s/gamma=0.8/seed-2 '$x$=random' --episode 1 --out episode.svg") == 0
    drawing = Path("episode.svg").read_text()
    expected = players["s/gamma=0.8/seed-2"]["runs"][0]["returns"][1]
    for text in (
        "observation[3]",
        ">action<",
        ">value<",
        "$x$, return",
        f"2, return {expected:g}<",
    ):
        assert text in drawing
    assert command("plot s --seed 1") == command("plot s --episode --points 3") == 2


def test_learners_whose_returns_cancel_are_said_to_have_no_score():
    def game():
        return Script([("A", {"A": 1, "B": -1}, {}), ("B", {}, {"A": "die", "B": "die"})])

    with pytest.warns(TenonWarning, match="returns cancel"):
        tenon.compare({"both": tenon.Agent(game, tenon.DQN(hidden=(8,)))}, episodes=2)
