"""Simulators that are slow, or of which there can be only one."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError
from tenon.training import loop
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
