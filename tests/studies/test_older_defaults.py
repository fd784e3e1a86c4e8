"""Which defaults a run takes when it joins a study that has begun."""

import shutil
from copy import deepcopy
from pathlib import Path

import pytest

import tenon
from tenon.cli.single import settings_for
from tenon.resolving import resolve
from tenon.resolving.cases import SPACES
from tenon.resolving.rules import FOR_THE_TASK, Rule
from tenon.studies.defaults import keep_first_defaults
from tenon.studies.design import trials
from tests.recorded import FIXTURES

OLD_SAC = FIXTURES / "format-3/sac-study/gamma=0.9/seed-0/latest.tenon"
SAC = {"alg": "sac", "env": "Pendulum-v1"}
PPO = {"alg": "ppo", "env": "CartPole-v1"}


def configs(file, common, grid, today=settings_for):
    """Returns each variant's config, when only the first run has begun."""
    runs = trials(deepcopy(common), grid, [0, 1])
    (folder := Path("study", runs[0].name)).mkdir(parents=True)
    shutil.copy(file, folder / "latest.tenon")
    keep_first_defaults(runs, Path("study"), today)
    return [run.variant.config for run in runs[::2]]


def test_a_value_in_the_grid_wins_over_the_older_default():
    _, second = configs(OLD_SAC, SAC, {"n_step": [1, 5]})
    assert (second["n_step"], second["policy_delay"]) == (5, 1)


def test_a_variant_that_an_older_default_doesnt_fit_is_warned_of():
    with pytest.warns(tenon.TenonWarning, match="older Tenon.*some of today's defaults"):
        first, second = configs(OLD_SAC, SAC, {"tune_temperature": [True, False]})
    assert first["continuous_entropy"] == -1
    assert (second["policy_delay"], "continuous_entropy" in second) == (1, False)


@pytest.mark.parametrize("given", [{}, {"robust_normalization": False}])
def test_a_study_of_this_version_is_left_alone(given):
    tenon.Agent("CartPole-v1", tenon.PPO(**given)).learn(1).save("new.tenon")
    for config in configs("new.tenon", PPO | given, {"gamma": [0.99, 0.9]}):
        assert config.keys() == {"gamma", *PPO, *given}


def test_any_default_that_changes_later_is_kept(monkeypatch):
    tenon.Agent("CartPole-v1", tenon.PPO()).save("first.tenon")
    later = Rule(SPACES, tenon.PPO, {"epochs": 4, "hidden": (32,)})
    monkeypatch.setattr(resolve, "FOR_THE_TASK", (later, *FOR_THE_TASK))
    for config in configs("first.tenon", PPO, {"gamma": [0.99, 0.9]}):
        assert (config["epochs"], config["hidden"]) == (10, [64, 64])


def test_only_a_games_learning_seats_take_them():
    agent = tenon.Agent("tenon/Market-v0", tenon.PPO())
    agent.save("opponent.tenon")
    players = {"A": tenon.PPO(robust_normalization=False), "B": agent}
    tenon.Agent("tenon/Market-v0", players).save("game.tenon")
    common = {"env": "tenon/Market-v0", "seats": {"A": "ppo", "B": "opponent.tenon"}}
    (config,) = configs("game.tenon", common, {})
    assert config["seats"] == {
        "A": {"alg": "ppo", "robust_normalization": False},
        "B": "opponent.tenon",
    }


@pytest.mark.filterwarnings("ignore:This study was begun")
@pytest.mark.parametrize(
    ("grid", "sizes"), [({"rollout_steps": [256, 4]}, (4, 32)), ({"num_envs": [8, 4]}, (512, 64))]
)
def test_ppo_goes_without_later_defaults_and_its_sizes_still_fit(grid, sizes):
    tenon.Agent("CartPole-v1", tenon.PPO(activation="tanh", minibatch_size=64)).save("old.tenon")
    _, config = configs("old.tenon", PPO, grid)
    (second,) = settings_for(config).values()
    assert (second["activation"], second["rollout_steps"], second["minibatch_size"]) == (
        "tanh",
        *sizes,
    )
