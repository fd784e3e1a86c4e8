import json
import signal
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal

import tenon
from tenon import Linear, TenonError, TenonWarning
from tenon.rollout import action_log
from tests.environments import Drifting, Factory, Masked
from tests.support import history, quick_only, small_ppo, timeless, weights

ENVIRONMENTS = {
    "copies": lambda: Drifting,
    "an instance": Drifting,
    "masks": lambda: Masked,
    "JAX": lambda: "tenon/JaxCartPole-v0",
    "MuJoCo": lambda: "Hopper-v5",
    "native vector": lambda: gym.make_vec("CartPole-v1", 8, "vector_entry_point"),
    **{
        mode.value: lambda mode=mode: SyncVectorEnv([Drifting] * 8, autoreset_mode=mode)
        for mode in AutoresetMode
    },
}


@pytest.mark.parametrize(
    "make",
    quick_only(ENVIRONMENTS, "copies", "masks", "JAX", *(mode.value for mode in AutoresetMode)),
)
def test_a_resumed_run_equals_an_unbroken_one(make):
    settings = small_ppo(learning_rate=Linear(1e-3, 1e-4, 700), kl_penalty=1)
    unbroken, broken = tenon.Agent(make(), settings), tenon.Agent(make(), settings)
    for _ in range(3):
        broken.save("agent.tenon")
        tenon.load("agent.tenon").save("agent.tenon")
        broken = tenon.load("agent.tenon", env=make())
        assert timeless(history(broken, 250)) == timeless(history(unbroken, 250))
    assert_array_equal(weights(broken), weights(unbroken))
    assert broken.algorithm == unbroken.algorithm


@pytest.mark.parametrize(
    ("kwargs", "settings", "reason", "most_replayed"),
    [
        ({"obeys_seed": False}, {}, "led somewhere else", 0),
        ({"end_chance": 0}, {}, "more than 20 steps back", 0),
        ({}, {"restore_environments": False}, "restore_environments is off", 0),
    ],
)
def test_environments_that_cannot_go_back_start_new_episodes(
    kwargs, settings, reason, most_replayed, monkeypatch
):
    if "end_chance" in kwargs:
        monkeypatch.setattr(action_log, "MAX_STEPS", 20)
    tenon.Agent(lambda: Drifting(**kwargs), small_ppo()).learn(256).save("agent.tenon")
    factory = Factory(lambda _: Drifting(**kwargs))
    agent = tenon.load("agent.tenon", env=factory, settings=settings)
    with pytest.warns(TenonWarning, match=f"^Starting new episodes.*{reason}") as seen:
        agent.learn(128)
    assert len(seen) == 1
    assert sum(env.steps for env in factory.made) == 128


def test_a_run_can_go_on_in_another_number_of_environments():
    tenon.Agent(Drifting, small_ppo()).learn(128).save("agent.tenon")
    with pytest.warns(TenonWarning, match="there were 8 and are now 1"):
        tenon.load("agent.tenon", env=Drifting()).learn(16).save("agent.tenon")
    assert tenon.load("agent.tenon", env=Drifting(), settings={"gamma": 0.9}).learn(16).steps == 160


def test_a_schedule_given_on_loading_begins_there():
    tenon.Agent(Drifting, small_ppo()).learn(256).save("agent.tenon")
    agent = tenon.load("agent.tenon", env=Drifting, settings={"learning_rate": Linear(3e-3, 1e-3)})
    assert [each["learning_rate"] for each in history(agent, 256)] == pytest.approx([3e-3, 2e-3])


def logged(folder="run"):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def test_the_folder_holds_the_metrics_and_the_best_policy():
    agent, policies = tenon.Agent(Drifting, small_ppo(), run_dir="run"), []
    agent.learn(1280, callback=lambda metrics: policies.append((metrics, weights(agent))))
    assert logged() == [metrics for metrics, _ in policies]
    best = max(policies, key=lambda pair: pair[0]["episode_return"])
    assert_array_equal(weights(tenon.load("run/best.tenon")), best[1])
    assert_array_equal(weights(tenon.load("run")), weights(agent))
    (events,) = Path("run").glob("events.out.tfevents.*")
    assert events.read_bytes().count(b"explained_variance") == 10


def test_resuming_drops_what_was_logged_after_the_checkpoint():
    tenon.Agent(Drifting, small_ppo(), run_dir="run").learn(256)
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"steps": 384}\n{"steps": 5')
    tenon.load("run", env=Drifting, run_dir="run").learn(256)
    assert [each["steps"] for each in logged()] == [128, 256, 384, 512]


def test_a_run_is_never_overwritten_unasked():
    first, second = (tenon.Agent(Drifting, small_ppo(), run_dir="run") for _ in range(2))
    first.learn(128).save("earlier.tenon")
    first.learn(128)
    for attempt in (
        lambda: second.learn(1),
        lambda: tenon.Agent(Drifting, small_ppo(), run_dir="run"),
        lambda: tenon.load("earlier.tenon", run_dir="run"),
        lambda: tenon.load("run/best.tenon", run_dir="run"),
    ):
        with pytest.raises(TenonError, match="already holds a run"):
            attempt()
    assert tenon.load("run").steps == 256


def test_ctrl_c_waits_for_the_iteration_and_saves():
    agent = tenon.Agent(Drifting, small_ppo(), run_dir="run")
    with pytest.raises(KeyboardInterrupt):
        agent.learn(10_000, callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert tenon.load("run").steps == agent.steps == 128
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_an_override_is_judged_as_it_would_be_for_a_new_agent():
    tenon.Agent("Pendulum-v1", tenon.SAC(hidden=[8])).save("agent.tenon")
    changes = {"target_interval": 500, "tune_temperature": False}
    new = tenon.Agent("Pendulum-v1", tenon.SAC(hidden=[8], **changes))
    assert tenon.load("agent.tenon", settings=changes).algorithm == new.algorithm
    with pytest.raises(TenonError, match=r"^SAC has no setting 'lr'\. Did you mean learning_rate"):
        tenon.load("agent.tenon", settings={"lr": 1e-3})


def test_a_penalty_turned_on_later_starts_at_its_first_coefficient():
    tenon.Agent(Drifting, small_ppo()).learn(1024).save("agent.tenon")
    agent = tenon.load("agent.tenon", env=Drifting, settings={"kl_penalty": 1})
    assert history(agent, 1)[0]["kl_penalty"] == 1
