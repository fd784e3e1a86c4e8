import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import psutil
import pytest
from numpy.testing import assert_array_equal

import tenon
from tenon.settings import ALGORITHMS
from tenon.settings.declaring import assuming, by_name
from tenon.studies.runner import Event, Job, Runner, Scoring, train
from tenon.studies.search_space import settings_at, space_for
from tenon.training.score import Score
from tests.studies.test_study import is_alive
from tests.support import command, weights

LINE = "tune --env CartPole-v1 --rollout-steps 16 --epochs 4 --jobs 1 --out s"


def journal():
    return json.loads(Path("s/trials.json").read_text())


class Immediate(Runner):
    """It trains in this process, or gives the score that `score` makes up."""

    score, jobs = None, None
    steps = staticmethod(lambda job: job.scoring.at or 0)

    def __init__(self, *_):
        self._events = []

    def start(self, job: Job):
        self.jobs.append(job)
        if Immediate.score is None:
            train(job, self._events.append)
        else:
            self._events += [Event("steps", Immediate.steps(job)), Immediate.score(job)]

    def events(self):
        events, self._events = self._events, []
        return events

    def hang_up(self):
        pass

    close = hang_up


@pytest.fixture
def jobs(monkeypatch):
    monkeypatch.setattr("tenon.studies.supervisor.LocalRunner", Immediate)
    monkeypatch.setattr("tenon.studies.supervisor.time.sleep", lambda _: None)
    monkeypatch.setattr(Immediate, "jobs", [])
    return Immediate.jobs


def test_a_trial_in_stages_is_the_run_that_best_toml_makes(jobs, capsys, caplog):
    Path("c.toml").write_text("[search]\nentropy_bonus = false")
    flags = f"{LINE} --config c.toml --steps 512 --episodes 2 --seeds 5"
    assert command(f"{flags} --trials 1") == 0
    with jax.log_compiles():
        assert command(f"{flags} --trials 2 --resume") == 0
    assert not caplog.records
    assert [job.scoring.at for job in jobs] == [128, 256, 512, None] * 2
    assert [trial["settings"].keys() for trial in journal()] == [
        set(),
        {"learning_rate", "gamma", "gae_lambda", "clip"},
    ]
    assert command("train --config s/best.toml --out again --quiet") == 0
    best = int("gamma" in Path("s/best.toml").read_text())
    assert_array_equal(weights(tenon.load("again")), weights(tenon.load(f"s/trial={best}/seed-0")))
    confirmed = tenon.load(f"s/trial={best}/seed-5").evaluate(2, seed=1).mean
    assert f"a mean return {confirmed:.5g} on new seeds" in capsys.readouterr().out


def test_the_first_trials_vary_only_the_pace(jobs, monkeypatch):
    monkeypatch.setattr(Immediate, "score", lambda job: Event("score", Score(1.0)))
    assert command("tune --env CartPole-v1 --steps 5120 --trials 20 --jobs 1 --out s") == 0
    rates = "linear(0.00316, 0.000316)", "linear(0.001, 0.0001)", "linear(0.000316, 3.16e-05)"
    grid = [{"rollout_steps": x, "learning_rate": rate} for x in (32, 256) for rate in rates]
    assert [trial["settings"] for trial in journal()[1:7]] == grid
    assert all(len(trial["settings"]) == 7 for trial in journal()[7:])


def test_a_long_rollout_gains_nothing_by_overshooting_its_stage(jobs, monkeypatch):
    def steps(job):
        rollout = 8 * job.trial.variant.config.get("rollout_steps", 128)
        return -(-(job.scoring.at or 5120) // rollout) * rollout

    def score(job):
        # Short rollouts learn a little more from each step.
        is_short = job.trial.variant.config.get("rollout_steps") == 32
        return Event("score", Score(min(steps(job), 5120) * (1.1 if is_short else 1.0)))

    monkeypatch.setattr(Immediate, "steps", steps)
    monkeypatch.setattr(Immediate, "score", score)
    Path("c.toml").write_text("[search]\nrollout_steps = [256, 128, 32]")
    line = "tune --env CartPole-v1 --config c.toml --steps 5120 --trials 30 --jobs 1 --out s"
    assert command(line) == 0
    short = [x for x in journal() if x["settings"].get("rollout_steps") == 32]
    assert len(short) >= 4
    assert {(x["state"], *x["steps"]) for x in short} == {("complete", 1280, 2560, 5120)}


@pytest.mark.filterwarnings("default::tenon.TenonWarning")
def test_poor_trials_are_pruned_and_new_seeds_and_limits_choose(jobs, monkeypatch, capsys):
    def score(job):
        gamma = job.trial.variant.config.get("gamma", 0.0)
        if job.trial.name == "trial=2/seed-0":
            return Event("error", "it diverged")
        # The highest discount is the best in the search, and the worst on new seeds.
        return Event(
            "score", Score(gamma and (2 - gamma if job.trial.seed else gamma), gamma > 0.99)
        )

    monkeypatch.setattr(Immediate, "score", score)
    assert command(f"{LINE} --steps 400 --trials 12") == 0
    assert command("tune --out s --resume --trials 24 --jobs 1") == 0
    trials = journal()
    assert {trial["state"] for trial in trials} == {"complete", "pruned", "failed"}
    assert len({json.dumps(trial["drawn"]) for trial in trials}) == 24
    allowed = [x["settings"].get("gamma", 0) for x in trials[1:] if x["state"] == "complete"]
    third = sorted(x for x in allowed if x <= 0.99)[-3]
    assert f"gamma = {third}\n" in Path("s/best.toml").read_text()
    assert f"a mean return {2 - third:.5g} on new seeds" in capsys.readouterr().out
    assert {job.scoring for job in jobs if job.trial.seed} == {Scoring(20, seed=1, passed_over=20)}
    assert (
        command("tune --out s --resume --steps 500")
        == command("train --env CartPole-v1 --out s")
        == 1
    )


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_algorithm_takes_all_of_its_search_space(name):
    kind, space = ALGORITHMS[name], space_for([name], 1000, (), {})
    source = ["log.npz"] if name in ("iql", "bc", "gail") else []
    for setting, dimension in space.items():
        ends = dimension.distribution
        for drawn in getattr(ends, "choices", None) or (ends.low, ends.high):
            settings = settings_at(space, {setting: drawn}, by_name(kind(*source)))
            assert by_name(kind(*source, **settings)).keys() >= settings.keys()


def test_a_rate_keeps_its_schedule_and_whole_numbers_stay_whole():
    asked = {
        "epochs": {"low": 2, "high": 9},
        "gamma": {"low": 0.9, "high": 0.999, "scale": "horizon"},
    }
    space = space_for(["ppo"], 1000, (), asked | {"gae_lambda": {"low": 0, "high": 1}})
    assert [type(space[x].distribution.low) for x in ("epochs", "gae_lambda")] == [int, float]
    drawn = {"learning_rate": 2.00001e-3, "epochs": 3, "gamma": 0.01}
    expected = {"learning_rate": "linear(0.002, 0.0002)", "epochs": 3, "gamma": 0.99}
    assert settings_at(space, drawn, by_name(assuming(tenon.PPO()))) == expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[search]\ngama = [0.9]", "Did you mean gamma"),
        ("[search]\ngamma = {low = 0.5, high = 2.0}", "search.gamma: gamma must be"),
        ("[search]\nclip = {low = 0, high = 0.3, scale = 'log'}", "above 0 for log"),
        ("[search]\nclip = 0.3", "Write a list of values"),
        ("[search]\nepochs = [1, 2]", "is also set"),
        ("seeds = '0-2'", "are to be new ones"),
        ("[grid]\ngamma = [0.9]", "grid can't apply"),
    ],
)
def test_mistakes_show_before_anything_is_written(config, message, capsys):
    Path("c.toml").write_text(config)
    assert command(f"{LINE} --steps 10 --config c.toml") != 0
    assert message in capsys.readouterr().err
    assert not Path("s").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*the critic has predicted")  # Of a trial's random settings.
def test_a_killed_search_goes_on():
    line = f"{LINE} --steps 2048 --trials 4 --seeds 1 --episodes 2 --quiet"
    with subprocess.Popen([sys.executable, "-m", "tenon", *line.split()]) as search:
        while not Path("s/trial=2").exists():
            assert search.poll() is None
            time.sleep(0.01)
        runners = psutil.Process(search.pid).children()
        search.kill()
    while any(map(is_alive, runners)):
        time.sleep(0.05)
    before = journal()
    assert command("tune --out s --resume --jobs 1") == 0
    assert journal()[:2] == before[:2]
    assert journal()[2]["settings"] == before[2]["settings"]
    assert [trial["state"] for trial in journal()] == ["complete"] * 4
