"""Which defaults a run takes when it joins a study that has begun."""

import shutil
from copy import deepcopy
from pathlib import Path

import pytest

import tenon
from tenon.studies.defaults import keep_first_defaults
from tenon.studies.design import trials
from tests.recorded import FIXTURES

OLD_SAC = FIXTURES / "format-3/sac-study/gamma=0.9/seed-0/latest.tenon"


def configs(file, common, grid):
    """Of each variant, when only the first run has begun."""
    runs = trials(deepcopy(common), grid, [0, 1])
    (folder := Path("study", runs[0].name)).mkdir(parents=True)
    shutil.copy(file, folder / "latest.tenon")
    keep_first_defaults(runs, Path("study"))
    return [run.variant.config for run in runs[::2]]


def test_a_value_in_the_grid_wins_over_the_older_default():
    _, second = configs(OLD_SAC, {"alg": "sac"}, {"n_step": [1, 5]})
    assert (second["n_step"], second["policy_delay"]) == (5, 1)


@pytest.mark.parametrize("grid", [{"env": ["A", "B"]}, {"tune_temperature": [True, False]}])
def test_a_variant_with_no_run_like_it_is_warned_of(grid):
    with pytest.warns(tenon.TenonWarning, match="older Tenon.*takes today's defaults"):
        first, second = configs(OLD_SAC, {"alg": "sac"}, grid)
    assert first["continuous_entropy"] == -1
    assert second.keys() == {"alg", *grid}


@pytest.mark.parametrize("given", [{}, {"robust_normalization": False}])
def test_a_study_of_this_version_is_left_alone(given):
    tenon.Agent("Pendulum-v1", tenon.SAC(hidden=(2,), **given)).save("new.tenon")
    for config in configs("new.tenon", given, {"env": ["A", "B"]}):
        assert config.keys() == {"env", *given}


def test_only_a_games_learning_seats_take_them():
    seats = {"A": "ppo", "B": "opponent.tenon"}
    agent = tenon.Agent("tenon/Market-v0", tenon.PPO())
    players = {"A": tenon.PPO(robust_normalization=False), "B": agent}
    tenon.Agent("tenon/Market-v0", players).save("game.tenon")
    (config,) = configs("game.tenon", {"seats": seats}, {})
    assert config["seats"]["A"].items() >= {"alg": "ppo", "robust_normalization": False}.items()
    assert config["seats"]["B"] == "opponent.tenon"


@pytest.mark.parametrize(
    ("grid", "size"), [({"rollout_steps": [256, 4]}, None), ({"num_envs": [8, 4]}, 64)]
)
def test_ppo_goes_without_a_plain_tasks_defaults_and_its_sizes_still_fit(grid, size):
    settings = {"activation": "tanh", "minibatch_size": 64, "robust_normalization": False}
    tenon.Agent("CartPole-v1", tenon.PPO(**settings)).save("old.tenon")
    _, second = configs("old.tenon", {"alg": "ppo"}, grid)
    assert (second["activation"], second.get("minibatch_size")) == ("tanh", size)
