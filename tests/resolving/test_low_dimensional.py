"""Where the defaults that were tuned for the time to a score apply."""

from dataclasses import dataclass, replace

import pytest
from gymnasium import spaces

import tenon
from tenon import Linear
from tenon.settings import core
from tests.tasks import Cue


def box(size):
    return spaces.Box(0, 1, (size,))


def on(observation, action, algorithm, **options):
    return core(tenon.Agent(tenon.Spaces(observation, action), algorithm, **options).algorithm)


def tuned_ones(x):
    return x.learning_rate, x.activation, x.actor_layer_norm, x.max_grad_norm, x.minibatch_size


def test_ppo_takes_larger_steps_on_a_plain_task():
    chosen = tenon.Agent("CartPole-v1", tenon.PPO()).algorithm
    assert tuned_ones(chosen) == (Linear(1e-3, 1e-4), "relu", True, 10, 128)
    assert (chosen.max_kl, chosen.rollout_steps) == (0.05, 128)


def test_what_the_user_gives_wins_though_it_is_the_usual_default():
    chosen = on(box(3), box(1), tenon.PPO(activation="tanh", max_kl=None, minibatch_size=2048))
    assert tuned_ones(chosen) == (Linear(1e-3, 1e-4), "tanh", True, 10, 2048)
    assert (chosen.max_kl, chosen.rollout_steps) == (None, 2048)


@pytest.mark.parametrize(
    "make",
    [
        lambda: on(box(3), box(9), tenon.PPO()),
        lambda: on(box(3), box(2), tenon.PPO(), budget=tenon.Budget([1, 1], 1)),
        lambda: on(box(3), box(1), tenon.PPO(limits={"cost": 1})),
        lambda: on(spaces.Sequence(box(3)), box(1), tenon.PPO()),
        lambda: on(spaces.Box(0, 255, (16, 16, 3), "uint8"), box(1), tenon.PPO()),
        lambda: on(box(3), box(1), tenon.PPO(memory="gru", sequence_length=8)),
        lambda: tenon.Agent(
            "tenon/Market-v0", {"A": tenon.PPO(), "B": tenon.RandomPlayer()}
        ).algorithm["A"],
        lambda: core(
            tenon.Agent(Cue, tenon.GAIL(tenon.Agent(Cue, tenon.RandomPlayer()).record(4))).algorithm
        ),
    ],
    ids=["wide", "budget", "limits", "varying", "image", "memory", "game", "GAIL"],
)
def test_other_tasks_keep_the_smaller_steps(make):
    assert tuned_ones(make())[:4] == (Linear(3e-4, 3e-5), "tanh", False, 0.5)


def test_a_trained_policy_keeps_its_network_and_goes_on_with_smaller_steps():
    first = tenon.Agent("CartPole-v1", tenon.PPO())
    chosen = tenon.Agent("CartPole-v1", tenon.PPO(), start_from=first).algorithm
    assert tuned_ones(chosen) == (Linear(3e-4, 3e-5), "relu", True, 0.5, 64)


def test_its_sizes_still_count_as_left_to_tenon_when_a_load_changes_one():
    tenon.Agent("CartPole-v1", tenon.PPO()).save("agent.tenon")
    assert tenon.load("agent.tenon", settings={"gamma": 0.9}).algorithm.rollout_steps == 128
    for change, sizes in (({"rollout_steps": 8}, (8, 64)), ({"minibatch_size": 2048}, (256, 2048))):
        loaded = tenon.load("agent.tenon", settings=change).algorithm
        assert (loaded.rollout_steps, loaded.minibatch_size, loaded.max_kl) == (*sizes, 0.05)


@pytest.mark.parametrize(
    ("change", "sizes"),
    [
        ({}, (128, 128)),
        ({"rollout_steps": 8}, (8, 64)),
        ({"rollout_steps": 4}, (4, 32)),
        ({"minibatch_size": 2048}, (256, 2048)),
    ],
)
def test_its_sizes_give_way_when_an_agents_settings_are_changed_for_another(change, sizes):
    (first := tenon.Agent("CartPole-v1", tenon.PPO())).save("agent.tenon")
    for source in first, tenon.load("agent.tenon"):
        settings = replace(source.algorithm, **change)
        chosen = tenon.Agent("CartPole-v1", settings).algorithm
        assert (chosen.rollout_steps, chosen.minibatch_size) == sizes


def test_its_sizes_give_way_to_fewer_copies_but_the_users_do_not():
    many = tenon.Agent("CartPole-v1", tenon.PPO(), num_envs=64).algorithm
    chosen = tenon.Agent("CartPole-v1", many, num_envs=2).algorithm
    assert (chosen.rollout_steps, chosen.minibatch_size) == (512, 128)
    with pytest.raises(tenon.TenonError, match="more than a rollout holds"):
        tenon.Agent("CartPole-v1", replace(many, rollout_steps=8, minibatch_size=64), num_envs=2)


def test_its_defaults_give_way_to_the_network_of_a_policy_to_start_from():
    narrow = tenon.Agent("Pendulum-v1", tenon.SAC()).algorithm
    source = tenon.Agent("Pendulum-v1", tenon.SAC(hidden=(5,)))
    assert tenon.Agent("Pendulum-v1", narrow, start_from=source).algorithm.hidden == (5,)


def test_an_algorithm_of_ones_own_keeps_its_defaults():
    @dataclass(frozen=True, kw_only=True)
    class Careful(tenon.extend.PolicyGradient):
        learning_rate: float = 1e-5

        def loss(self, batch):
            return batch.ppo_loss

    assert tuned_ones(on(box(3), box(1), Careful())) == (1e-5, "tanh", False, 0.5, 64)


@pytest.mark.parametrize("kind", [tenon.SAC, tenon.TD3])
def test_few_inputs_get_narrower_networks(kind):
    assert [on(box(x), box(1), kind()).hidden for x in (8, 9)] == [(128, 128), (256, 256)]
