"""FMUs in training, and on the command line."""

import os
import shutil
import tomllib
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import tenon
from tenon.errors import TenonError, TenonWarning
from tests.fmus.building import tank
from tests.fmus.tanks import LEVEL, rule, task
from tests.support import command, history, quick_only, small, weights

DRAWN = {"parameters": {LEVEL: (0, 3), "tank.area": (1, 2)}}
KINDS = {f"{x} {y}": (x, y) for x in (2, 3) for y in ("CoSimulation", "ModelExchange")}


@pytest.mark.parametrize("kind", quick_only(KINDS, "2 CoSimulation", "3 ModelExchange"))
def test_a_run_resumes_exactly(kind):
    env = task(tank(*kind), **DRAWN, episode_steps=13)
    (unbroken := tenon.Agent(env, small("PPO")).learn(256)).save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=env).learn(256)
    assert_array_equal(weights(resumed), weights(unbroken.learn(256)))


@pytest.mark.parametrize("version", quick_only([2, 3], 3))
def test_it_is_learnt(version):
    env = task(tank(version), parameters={LEVEL: (0, 3)})
    learnt = tenon.Agent(env, tenon.PPO()).learn(15_000).evaluate(20).mean
    assert learnt > tenon.Agent(env, rule).evaluate(20).mean - 0.5


@pytest.mark.slow
def test_an_fmu_that_must_be_alone_gets_workers_and_the_same_results():
    agents = [tenon.Agent(task(tank(alone=x), **DRAWN), small("DQN"), num_envs=2) for x in (0, 1)]
    assert [agent.learn(256).workers for agent in agents] == [0, 2]
    assert_array_equal(*map(weights, agents))
    assert agents[0].evaluate(1) == agents[1].evaluate(1)
    agents[1].close()
    (first := task(tank(alone=True))).reset()
    first.reset()
    with pytest.raises(TenonError, match="one instance in a process"):
        first.copy().reset()
    first.close()


def test_failures_are_tolerated_where_that_is_asked_for():
    env = task(parameters={"burst": 1.9})
    with pytest.raises(TenonError, match=r"(?s)has burst.*max_failure_rate"):
        tenon.Agent(env, small("PPO")).learn(1024)
    assert (
        history(tenon.Agent(env, small("PPO", max_failure_rate=0.3)), 512)[-1]["env_failures"] > 0
    )


def test_with_workers_none_of_it_runs_in_the_training_process():
    parent = os.getpid()
    env = task(reward=lambda row, after: os.getpid() == parent)
    with tenon.Agent(env, tenon.RandomPlayer(), num_envs=2, workers=1) as agent:
        assert agent.evaluate(2).returns == [0, 0]


def test_its_names_serve_limits_setpoints_and_changes_of_task():
    plan = {"time": [0, 99], "target": [1, 2]}
    costs = {"high": lambda row, after: after[LEVEL] > 2.2}
    env = task(observations=[LEVEL, "target"], inputs=plan, costs=costs)
    control = {"setpoints": {LEVEL: "target"}, "max_change": {"valve": 0.1}}
    agent = tenon.Agent(env, small("PPO", limits={"high": 1}), **control)
    assert "high" in agent.evaluate(1).totals
    with pytest.raises(TenonError, match="Name them in the first order"):
        agent.evaluate(env=env.copy(observations=["target", LEVEL]))
    with pytest.warns(TenonWarning, match=r"steps of 0.5 s, and these last 2 s"):
        agent.evaluate(1, env=env.copy(period=2))
    agent.set_env(env_kwargs={"episode_steps": 3})
    assert agent.evaluate(1).lengths == [3]


@pytest.fixture
def config(capsys):
    """The config that `tenon check` prints, with the reward that it suggests."""
    shutil.copy(tank(3), "plant.fmu")
    assert not command("check --env plant.fmu")
    listed, _, config = capsys.readouterr().out.partition("# A config")
    assert "valve m3/s 0 0 to 4" in " ".join(listed.split())
    Path("task.py").write_text(config.splitlines()[2].lstrip("# ") + "\nopen('ran', 'w').close()")
    Path("plant.toml").write_text("#" + config)
    return "--config plant.toml --quiet --rollout-steps 16 --hidden 8"


def test_the_printed_config_trains_and_no_checkpoint_runs_code(config, capsys):
    assert not command("check --config plant.toml --seconds 0.1")
    assert not command(f"train {config} --steps 128 --out run")
    saved = tomllib.loads(Path("run/settings.toml").read_text())
    assert (saved["env"], saved["env_kwargs"]["reward"]) == ("plant.fmu", "task.py:reward")
    assert not command("train --config run/settings.toml --out run --resume --steps 256")
    Path("ran").unlink()
    capsys.readouterr()
    assert command("evaluate run")
    assert "only where you name it. Pass --env plant.fmu" in capsys.readouterr().err
    assert command("evaluate run --env plant.fmu")
    assert "--env-kwargs reward=" in capsys.readouterr().err
    assert not Path("ran").exists()
    assert not command("evaluate run --env plant.fmu --env-kwargs reward=task.py:reward")
    Path("rule.py").write_text("class Shut:\n    def __call__(self, seen):\n        return [0.0]\n")
    assert not command(
        "compare run rule.py:Shut --env plant.fmu --env-kwargs reward=task.py:reward --episodes 2"
    )


@pytest.mark.slow
def test_a_study_runs_no_fmu_that_only_its_folder_names(config, capsys):
    assert not command(f"train {config} --steps 128 --seeds 2 --out study")
    assert command("train --out study --resume --steps 256")
    assert "names code to run" in capsys.readouterr().err
