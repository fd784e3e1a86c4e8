"""A fitted model's figures, its file, and its use as an environment."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import tenon
from tenon.dynamics.ensemble import JUDGES
from tenon.dynamics.rows import JUDGING_FOLD
from tenon.dynamics.simulator import _uniform
from tenon.training.scoring import evaluation_score
from tests.dynamics.plants import (
    DEAD_TIME,
    GAIN,
    NOISE,
    PI,
    SAVED,
    high,
    log_of,
    saved,
    table,
    true_return,
)
from tests.support import NAMES, command, quick_only, small, weights

PARTS = "--part reward=tests.dynamics.plants:reward high=tests.dynamics.plants:high"


def test_the_report_has_the_plants_figures():
    report = saved()._fitted.report
    figures = report.responses[0].figures(0)
    assert (figures.gain, figures.dead_time.usual) == (pytest.approx(GAIN, rel=0.03), DEAD_TIME)
    assert report.errors.model[[0, 49], 0] == pytest.approx(NOISE, rel=0.25)
    assert "Taken to act only through the controller: target" in str(saved())
    assert report.warnings == []


def test_it_simulates_another_controllers_log():
    frame = table(400, seed=5, controller=PI(0.8))
    (simulated,) = saved().simulate(log_of(frame), warmup=20)
    logged = frame.to_numpy()[:, :3]
    np.testing.assert_allclose(simulated[:20], logged[:20], 1e-6)
    np.testing.assert_allclose(simulated[:, 1:], logged[:, 1:], 1e-6)
    assert 0.5 * NOISE < (simulated - logged)[20:, 0].std() < 1.5 * NOISE
    with pytest.raises(tenon.TenonError, match="same ones, in the same order"):
        saved().simulate(log_of(frame, ["target", "level", "inflow"]))


def test_a_file_needs_its_functions_again_and_is_no_agent():
    saved().save("plant.tenon")
    bare = tenon.DynamicsModel.load("plant.tenon")
    assert str(bare) == str(saved())
    with pytest.raises(tenon.TenonError, match="Pass reward, high again"):
        tenon.Agent(bare, tenon.PPO())
    with pytest.raises(tenon.TenonError, match="holds a model of a plant, not an agent"):
        tenon.load("plant.tenon")
    tenon.Agent("CartPole-v1", tenon.RandomPlayer()).save("agent.tenon")
    with pytest.raises(tenon.TenonError, match="holds an agent, not a model"):
        tenon.DynamicsModel.load("agent.tenon")


def test_the_plot_names_the_reading():
    saved().plot("report.svg")
    assert "pump → level" in Path("report.svg").read_text("utf-8")


def test_evaluation_has_members_and_stretches_that_training_lacks():
    trainer, judge = saved()._simulator(False), saved()._simulator(True)
    assert (judge.rows.fold[judge.starts] == JUDGING_FOLD).all()
    assert (trainer.rows.fold[trainer.starts] != JUDGING_FOLD).all()
    judges = saved()._fitted.plant.predictor.ensemble.first[JUDGES]
    np.testing.assert_array_equal(judge._predictor.ensemble.first, judges)
    assert not (trainer._predictor.ensemble.first[:, None] == judges).all((2, 3)).any()


def test_only_training_is_penalized_outside_the_logs_support():
    for judges in (True, False):
        simulator, key = saved()._simulator(judges), jax.random.key(0)
        state, before = simulator.reset(key)
        _, seen, earned, *_, info = jax.jit(simulator.step)(key, state, np.float32([20]))
        assert info["unsupported"] == 1
        assert (earned == pytest.approx(-abs(seen[0] - before[1]))) == judges


def test_the_noise_is_uniform_and_new_at_each_step():
    keys = jax.random.wrap_key_data(np.uint32([(7, step) for step in range(20_000)]))
    draws = np.asarray(jax.vmap(lambda key: _uniform(key, 2))(keys))
    assert np.histogram(draws, 10, (0, 1))[0] == pytest.approx(4000, rel=0.06)
    assert np.abs(np.corrcoef([*draws[1:].T, draws[:-1, 0]]) - np.eye(3)).max() < 0.03


@pytest.mark.slow
def test_a_comparison_covers_the_truth_or_says_that_it_cannot_tell():
    players = {"pi": PI(), "brisk": PI(0.6), "off": PI(offset=0.4), "wild": PI(offset=4)}
    comparison = tenon.compare(players, env=saved(), episodes=12)
    for name in ("brisk", "off"):
        _, low, high = comparison.difference(name, "pi")
        assert -20 < low < true_return(players[name]) - true_return(PI()) < high < 20
    assert comparison.difference("wild", "pi")[1:] == (-np.inf, np.inf)
    text = " ".join(str(comparison).split())
    assert "can't tell" in text
    share = np.mean(comparison.evaluations["wild"][0].totals["unsupported"]) / 60
    assert f"wild: The model can't tell this score: the log doesn't support {share:.1%}" in text
    assert "The logged controller really had, in these episodes: return" in text
    logged = comparison.evaluations["logged"][0]
    assert logged.mean == pytest.approx(comparison.real[""].mean(), rel=0.05)


def test_a_rule_beyond_the_bounds_is_doubted_instead_of_refused():
    class Beyond(PI):
        def __call__(self, seen):
            return np.float32([25])

    assert "100% of the actions were outside" in tenon.Agent(saved(), Beyond()).evaluate(2).doubt


def test_a_doubted_return_ranks_below_any_other():
    def score(rule):
        agent = tenon.Agent(saved(), rule)
        return evaluation_score(agent._run.seating, agent._scored(2, None))

    assert score(PI(offset=4)).excess
    assert not score(PI()).excess


def test_a_policy_gets_the_setpoint_unless_its_history_is_given():
    def control(model=None, **settings):
        agent = tenon.Agent(model or saved(), tenon.PPO(**settings))
        return agent._run.seating.seats[0].interface.control.config(), agent.algorithm.frame_stack

    largest = pytest.approx(table()["pump"].diff().abs().max(), rel=1e-4)
    assert control() == ({"setpoints": {"level": "target"}, "max_change": largest}, None)
    assert control(frame_stack=None) == ({}, None)
    thrifty = tenon.DynamicsModel.load(
        SAVED, reward=lambda row, _: -row["pump"], costs={"high": high}
    )
    own, frames = control(thrifty)
    assert not own
    assert frames > DEAD_TIME


@pytest.mark.parametrize("name", quick_only([*NAMES, "APG"], "PPO"))
def test_every_algorithm_trains_within_limits_and_resumes_exactly(name):
    limits = {"high": 1, "action_change": 5}
    settings = (
        tenon.APG(limits=limits, rollout_steps=8) if name == "APG" else small(name, limits=limits)
    )
    agent = tenon.Agent(saved(), settings, num_envs=8).learn(512)
    agent.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=saved())
    np.testing.assert_array_equal(weights(resumed.learn(1)), weights(agent.learn(1)))
    with pytest.raises(tenon.TenonError, match=r"because it was a model. Pass --env MODEL.tenon"):
        tenon.load("agent.tenon").learn(1)


@pytest.mark.slow
def test_a_baseline_is_corrected_in_a_model():
    agent = tenon.Agent(saved(), small("SAC"), baseline=PI(), authority=1).learn(512)
    assert list(tenon.compare({"new": agent}, episodes=4).evaluations) == [
        "baseline",
        "new",
        "logged",
    ]


@pytest.mark.slow
def test_apg_beats_the_logged_controller_on_the_plant_and_goes_on_in_its_loop():
    agent = tenon.Agent(saved(), tenon.APG()).learn(1e6)

    class Played:
        reset, __call__ = agent.reset, staticmethod(agent.act)

    gain = true_return(Played()) - true_return(PI())
    assert gain > -0.3 * true_return(PI())
    _, low, high = tenon.compare({"new": agent}).difference("new", "logged")
    assert -gain < low < gain < high < 3 * gain

    spaces = tenon.Spaces(saved().observation_space, saved().action_space)
    for settings in (tenon.PPO(), tenon.SAC(), tenon.TD3()):
        live, seen = tenon.Agent(spaces, settings, start_from=agent), np.float32([5, 5.3, 1])
        for each in (live, agent):
            each.reset(action=[8])
        assert live.act(seen) == pytest.approx(agent.act(seen), abs=1e-5)
        live.explore(seen)
        live.observe(seen, -0.3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The logged actions", "ignore:The critics expect")
def test_an_offline_agent_is_judged_and_one_with_moved_columns_is_refused():
    log = log_of(table())
    agent = tenon.Agent(log.spaces, tenon.IQL(log)).learn(5e4)
    _, low, high = tenon.compare({"iql": agent}, env=saved()).difference("iql", "logged")
    assert low < 0 < high
    other = log_of(table(), ["target", "level", "inflow"])
    with pytest.raises(tenon.TenonError, match="Name them in the first order"):
        tenon.Agent(other.spaces, tenon.BC(other)).evaluate(env=saved())


@pytest.mark.slow
def test_commands_take_a_model_and_its_parts(capsys):
    shutil.copy(SAVED, "plant.tenon")
    model = f"--env plant.tenon {PARTS}"
    train = f"train {model} --alg apg --num-envs 8 --rollout-steps 8 --limits high=1"
    assert command(f"{train} --steps 256 --out run") == 0
    assert command(f"{train} --steps 512 --out run --resume") == 0
    assert command("train --config run/settings.toml --steps 64 --out again") == 1
    assert "--part NAME=FILE.py:name" in capsys.readouterr().err
    assert command(f"{train} --steps 128 --seeds 0-1 --jobs 1 --out study") == 0
    assert (
        command(f"tune {model} --alg apg --num-envs 8 --steps 256 --trials 2 --jobs 1 --out search")
        == 0
    )
    assert command(f"check {model} --seconds 0.2") == 0
    assert command(f"evaluate run {model} --episodes 2") == 0
    assert command(f"plot run --episode {model} --out day.png") == 0
    assert command(f"compare run study {model} --episodes 2") == 0
    assert "The logged controller really had" in capsys.readouterr().out
    assert command("evaluate run") == 1
    assert "Pass --env plant.tenon" in capsys.readouterr().err
