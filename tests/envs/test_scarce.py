"""Simulators that are slow, or of which there can be only one."""

import json
import re
from contextlib import nullcontext
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError
from tenon.settings import ALGORITHMS
from tenon.settings.config import read_config
from tenon.training import loop, waiting
from tenon.training.run import Pace
from tenon.training.waiting import RECIPE, suggest_the_recipe
from tests.environments import Drifting, Factory, Licensed
from tests.support import (
    command,
    history,
    learners,
    quick_only,
    small,
    small_ppo,
    timeless,
    weights,
)


@pytest.fixture(autouse=True)
def with_the_licence_free():
    Licensed.is_open = False


@pytest.mark.parametrize("workers", quick_only([0, 1], 0))
def test_one_instance_trains_and_evaluates_as_if_there_were_more(workers):
    undisturbed = tenon.Agent(Drifting, small_ppo(), num_envs=1).learn(48)
    with tenon.Agent(Licensed, small_ppo(), num_envs=1, workers=workers) as agent:
        agent.learn(48, callback=lambda _: agent.evaluate(2))
        assert_array_equal(weights(agent), weights(undisturbed))
        assert agent.evaluate(2) == agent.evaluate(2, env=Licensed) == undisturbed.evaluate(2)


def test_one_instance_passes_the_check():
    assert command("check --env tests.environments:Licensed --seconds 0.1") == 0


def test_several_instances_need_a_worker_each():
    with pytest.raises(TenonError, match=r"(?s)licence is in use.*num_envs=1.*workers"):
        tenon.Agent(Licensed, small_ppo())
    with tenon.Agent(Licensed, small_ppo(), num_envs=2, workers=2) as agent:
        assert len(agent.evaluate(2).returns) == 2


@pytest.mark.parametrize(
    ("env", "name"),
    [(Drifting, "PPO"), (Drifting, "DQN"), ("tenon/Market-v0", "PPO")],
    ids=["on-policy", "off-policy", "a game"],
)
def test_interim_reports_and_their_checkpoints_change_no_result(env, name, monkeypatch):
    unbroken = tenon.Agent(env, small(name))
    expected = timeless(history(unbroken, 1))

    monkeypatch.setattr(loop, "SECONDS_TO_REPORT", -1)
    stopped = tenon.Agent(env, small(name), run_dir="run")
    stopped._hooks.append(lambda _: nullcontext(lambda metrics: metrics["steps"] < 40))
    assert history(stopped, 1) == []
    before = Path("run/metrics.jsonl").read_text().splitlines()
    resumed = tenon.load("run", env=env, run_dir="run")
    reports = timeless(history(resumed, 1))
    assert_array_equal(weights(resumed), weights(unbroken))
    assert [x.keys() for x in reports] == [x.keys() for x in expected]
    assert [x["steps"] for x in reports] == [x["steps"] for x in expected]

    lines = list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()))
    steps = [line["steps"] for line in lines]
    assert steps == sorted(set(steps))
    assert lines[: len(before)] == list(map(json.loads, before))
    assert [line.get("interim") for line in lines] == [1] * (len(lines) - 1) + [None]
    assert len(lines) > 8


def test_every_step_of_the_warm_up_can_be_learnt_from():
    make = Factory(lambda _: Drifting())
    agent = tenon.Agent(make, small("DQN", warmup_steps=512)).learn(1)
    links = learners(agent)[0].replay.snapshot()["columns"]["link"]
    assert sum(env.steps for env in make.made) == (links > 0).sum() == agent.steps == 512


def paced(settings, steps, seconds, waited):
    run = tenon.Agent(Drifting, settings)._run
    run.pace = Pace(steps, seconds, waited)
    return run


def recipe():
    settings = read_config(RECIPE)
    return ALGORITHMS[settings.pop("alg")](**settings)


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_a_learner_that_mostly_waits_is_told_of_the_recipe_once(name):
    run = paced(small(name), 2000, 125, 100)
    with pytest.warns(tenon.TenonWarning, match="takes 50 ms.*waits for 80%") as caught:
        suggest_the_recipe(run, {})
    suggest_the_recipe(run, {})
    (message,) = (str(x.message) for x in caught)
    python, flag = re.search(
        r"(tenon\.SAC\(.*\)), or in place of --alg, (--config .*)\.$", message
    ).groups()
    assert eval(python) == recipe()
    assert command(f"train --env CartPole-v1 {flag} --steps 1 --out run") == 0
    assert tenon.load("run").algorithm.updates_per_step == recipe().updates_per_step


@pytest.mark.parametrize(
    ("settings", "pace"),
    [
        (small_ppo, (100, 31, 30)),
        (small_ppo, (100_000, 110, 100)),
        (small_ppo, (2000, 200, 100)),
        (small_ppo, (0, 100, 100)),
        (recipe, (2000, 101, 100)),
    ],
    ids=[
        "too early to tell",
        "quick steps",
        "a busy learner",
        "only failures",
        "the recipe itself",
    ],
)
def test_others_are_not(settings, pace):
    run = paced(settings(), *pace)
    suggest_the_recipe(run, {})
    assert run.trainer.online[0].health.warned == []


def test_a_run_measures_its_own_waiting(monkeypatch):
    for name in ("SECONDS_TO_TELL", "_SLOW_STEP", "_MOSTLY"):
        monkeypatch.setattr(waiting, name, 1e-9)
    with pytest.warns(tenon.TenonWarning, match="recipe for slow simulators"):
        agent = tenon.Agent(Drifting, small_ppo()).learn(200)
    steps, seconds, waited = agent._run.pace
    assert steps == agent.steps
    assert 0 < waited < seconds == pytest.approx(agent._run.trainer.seconds)
