import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from numpy.testing import assert_array_equal

import tenon
from examples.limits import Pump
from tenon import TenonError, TenonWarning
from tenon.evaluation.scores import Evaluation
from tests.environments import Drifting, Scripted
from tests.support import command, small_ppo, timeless, weights


class Superstitious(Drifting):
    def step(self, action):
        return super().step(action + np.random.normal())


def logged(folder, key):
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return {row["steps"]: row[key] for row in rows if key in row}


@pytest.mark.parametrize(("env", "copies"), [(Drifting, 8), (Superstitious, 8), (Drifting, 1)])
def test_it_leaves_the_training_as_it_was(env, copies):
    def trained(**options):
        np.random.seed(1)
        agent = tenon.Agent(env, small_ppo(rollout_steps=128 // copies), num_envs=copies)
        return agent.learn(640, callback=(metrics := []).append, **options), metrics

    (plain, expected), (agent, metrics) = (
        trained(),
        trained(evaluate_every=300, evaluate_episodes=2),
    )
    scores = {x["steps"]: x.pop("evaluation_return") for x in metrics if "evaluation_return" in x}
    assert list(scores) == [384, 640]
    assert env is Superstitious or scores[640] == agent.evaluate(2).mean
    assert timeless(metrics) == timeless(expected)
    assert_array_equal(weights(agent), weights(plain))


def scripted(monkeypatch, *results):
    """Evaluations with these returns and totals."""
    each = (Evaluation([x], [1], totals={"water": [y]}) for x, y in results)
    monkeypatch.setattr(tenon.Agent, "evaluate", lambda *_, **__: next(each))


def test_the_best_keeps_its_limits_and_only_such_a_return_stops_the_run(monkeypatch):
    def best_after(*results, **options):
        scripted(monkeypatch, *results)
        agent.learn(128 * len(results), evaluate_every=1, **options)
        return tenon.load("run/best.tenon").steps // 128

    agent = tenon.Agent(Pump, small_ppo(limits={"water": 6}), run_dir="run")
    assert best_after((9, 12), (1, 7), (9, 8)) == 2
    assert best_after((2, 6), (9, 7), (3, 0), (2, 1)) == 6
    agent = tenon.load("run", env=Pump, run_dir="run")
    assert best_after((2, 0), (9, 7), (5, 6), (8, 0), stop_at=5) == agent.steps // 128 == 10
    with pytest.warns(TenonWarning, match="chosen by evaluation, and stays"):
        agent.learn(128)
    assert tenon.load("run/best.tenon").steps == 1280
    # Other episodes give returns that can't be held against the earlier ones.
    assert best_after((1, 0), evaluate_episodes=3) == 12


def test_without_evaluation_the_best_goes_by_the_trainings_totals():
    def make():
        return Scripted(
            length=16,
            reward=lambda env, _: env.steps,
            info=lambda env: {"water": float(env.steps > 32)},
            observation_space=Pump.observation_space,
            observe=lambda _: [0.5],
        )

    tenon.Agent(make, small_ppo(limits={"water": 0}), run_dir="run").learn(512)
    assert list(logged("run", "total/water").values()) == [0, 0, pytest.approx(16 / 3), 8]
    assert tenon.load("run/best.tenon").steps == 256


def test_the_flags_last_through_resuming(capsys):
    line = "train --env CartPole-v1 --rollout-steps 16 --epochs 4 --learning-rate 3e-3 --out run"
    assert command(f"{line} --steps 256 --evaluate-every 256 --evaluate-episodes 2") == 0
    assert "evaluated" in capsys.readouterr().out
    assert command("train --out run --resume --steps 1e6 --stop-at 1") == 0
    assert command("train --out run --resume") == 0
    assert list(logged("run", "evaluation_return")) == [256, 512]
    assert "evaluate_episodes = 2" in Path("run/settings.toml").read_text()
    assert command(f"{line} --overwrite --stop-at 1") == 1
    assert "stop_at belongs to evaluate_every" in capsys.readouterr().err


def test_an_environment_that_cannot_serve_is_refused_before_any_step():
    agent = tenon.Agent(env := Drifting(), small_ppo())
    for given in (None, env):
        with pytest.raises(TenonError, match="Pass another as evaluate_env"):
            agent.learn(1, evaluate_every=1, evaluate_env=given)
    with pytest.raises(TenonError, match="observation"):
        agent.learn(1, evaluate_every=1, evaluate_env="CartPole-v1")
    assert env.steps == 0
    with pytest.raises(TenonError, match="its episode would be lost"):
        tenon.Agent(Drifting, small_ppo(restore_environments=False), num_envs=1).learn(
            1, evaluate_every=1
        )


def test_an_environment_that_is_named_gets_the_agents_wrappers():
    def richer(env):
        return TransformReward(env, lambda reward: 1000 * reward)

    agent = tenon.Agent("CartPole-v1", small_ppo(), wrappers=[richer])
    options = {"evaluate_every": 1, "evaluate_env": "gymnasium.envs.classic_control:CartPoleEnv"}
    agent.learn(1, callback=(metrics := []).append, **options)
    assert metrics[0]["evaluation_return"] > 5000


def test_totals_and_finals_have_the_numbers_in_info():
    def info(env):
        rare = {"alarm": True} if env.time == 2 and env.seeds[-1] % 2 else {}
        others = {"name": "pump", "vector": np.ones(2), "word": np.array(["a"]), "nested": {"x": 1}}
        return {"heat": np.float32([env.time]), **others, **rare}

    env = Scripted(spaces.Discrete(1), length=3, observe=lambda _: 0, info=info)
    result = tenon.Agent(env, lambda _: 0).evaluate(2)
    assert (result.totals["heat"], result.finals["heat"]) == ([6, 6], [3, 3])
    assert list(result.totals) == ["heat", "alarm"]
    assert sorted(result.totals["alarm"]) == [0, 1]
    assert np.isnan(result.finals["alarm"]).sum() == 1
