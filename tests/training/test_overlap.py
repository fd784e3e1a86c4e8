"""Collecting one rollout while the one before it is learnt from."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from dataclasses import dataclass

import jax
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples.limits import Pump
from tenon import TenonError, extend
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.distributions.basic import Categorical
from tenon.learners.on_policy import _decoupled
from tenon.replay.batch import Batch
from tenon.training import loop
from tests.environments import Drifting
from tests.support import NAMES, history, learners, quick_only, small, timeless, weights

CASES = {
    **{name: (Drifting, name, {}) for name in NAMES},
    "a game": ("tenon/Market-v0", "PPO", {}),
    "JAX": ("tenon/JaxCartPole-v0", "PPO", {}),
    "memory": (Drifting, "PPO", {"memory": "gru"}),
    "limits": (Pump, "SAC", {"limits": {"water": 6}}),
}


@pytest.mark.parametrize("case", quick_only(CASES, "PPO", "DQN"))
def test_no_pause_or_resuming_changes_a_result(case, monkeypatch):
    env, settings = case[0], small(case[1], overlap=True, **case[2])
    unbroken = tenon.Agent(env, settings)
    expected = timeless(history(unbroken, 1) + history(unbroken, 1) + history(unbroken, 1))

    tenon.Agent(env, settings).learn(1).save("agent.tenon")
    monkeypatch.setattr(loop, "SECONDS_TO_REPORT", -1)
    stopped = tenon.load("agent.tenon", env=env)
    pause_at = stopped.steps + 40
    stopped._hooks.append(lambda _: nullcontext(lambda metrics: metrics["steps"] < pause_at))
    reports = history(stopped, 1)
    stopped.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=env)
    reports += history(resumed, unbroken.steps - resumed.steps)
    assert_array_equal(weights(resumed), weights(unbroken))
    assert [x["steps"] for x in reports] == [x["steps"] for x in expected[1:]]


def test_a_rollout_is_made_during_the_last_ones_update_by_the_policy_from_before_it():
    is_updating, has_stepped, seen = threading.Event(), threading.Event(), []

    class Watched(Drifting):
        def step(self, action):
            if agent.steps:
                assert is_updating.wait(60)
                has_stepped.set()
            return super().step(action)

    agent = tenon.Agent(Watched, small("PPO", overlap=True))
    (learner,) = learners(agent)
    learn = learner.learn

    def spy(trajectory, *rest):
        is_updating.set()
        assert has_stepped.wait(60)
        seen.append((learner.policy, trajectory))
        learn(trajectory, *rest)

    learner.learn = spy
    assert agent.learn(4 * 128).steps == 4 * 128
    _, (before, _), (present, played) = seen
    view, draw = jax.tree.map(lambda x: x[0], (played.view, played.draw))
    log_prob = jax.jit(lambda policy: policy(view).log_prob(draw))
    assert_allclose(played.log_prob[0], log_prob(before), atol=1e-6)
    assert np.abs(played.log_prob[0] - log_prob(present)).max() > 1e-4


def test_a_lagging_policys_steps_are_weighted_and_clipped_around_the_present_one():
    now = Categorical(np.log(np.float32([[[0.8, 0.2]], [[0.8, 0.2]], [[0.5, 0.5]]])))
    rows = Batch(
        None,
        None,
        weight=np.ones(3, bool),
        draw=np.float32([[0], [1], [1]]),
        log_prob=np.log(np.float32([0.4, 0.6, 0.01])),
        old_policy=now,
        advantage=np.float32([1, 2, 3]),
    )
    rollout = _decoupled(RolloutBuffer(rows, None, None, None, None))
    assert_allclose(np.exp(rollout.rows.log_prob), [0.8, 0.2, 0.5], rtol=1e-5)
    assert_allclose(rollout.with_weighted_advantages().rows.advantage, [2, 2 / 3, 30], rtol=1e-5)
    standardized = rollout.with_standardized_advantages().rows.advantage
    assert_allclose(standardized, np.sqrt(1.5) * np.array([-2, 0, 10]), atol=1e-4)


def test_a_fault_in_an_update_ends_learn_and_keeps_the_rollout_made_meanwhile():
    agent = tenon.Agent(Drifting, small("PPO", overlap=True))
    learners(agent)[0].learn = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        agent.learn(1)
    assert agent.steps == 2 * 128


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it signals a thread")
def test_after_a_second_ctrl_c_no_update_goes_on():
    agent, done = tenon.Agent(Drifting, small("PPO", overlap=True)), []

    def learn(*_):
        for _ in range(2):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)
        done.append(True)

    learners(agent)[0].learn = learn
    with pytest.raises(KeyboardInterrupt):
        agent.learn(1)
    assert done


def test_a_held_rollout_is_learnt_from_whatever_changes():
    agent = tenon.Agent(Drifting, small("DQN", overlap=True)).learn(1)
    agent.save("agent.tenon")
    plain = tenon.load("agent.tenon", env=Drifting, settings={"overlap": False}).learn(1)
    assert learners(plain)[0]._steps == plain.steps
    before, earlier = agent.steps, weights(agent)
    agent.set_env(Drifting, env_kwargs={"end_chance": 0.1})
    assert (weights(agent) != earlier).any()
    assert agent.learn(1).steps - before == learners(agent)[0]._steps + 128


@dataclass(frozen=True, kw_only=True)
class Reporting(extend.PolicyGradient):
    def loss(self, batch):
        return batch.ppo_loss

    def metrics(self, batch):
        return {"mean": batch.advantage, "square": batch.advantage**2}


def test_an_own_loss_still_gets_standardized_advantages():
    settings = Reporting(overlap=True, rollout_steps=16, minibatch_size=128, learning_rate=3e-3)
    last = history(tenon.Agent(Drifting, settings), 4 * 128)[-1]
    assert (last["own/mean"], last["own/square"]) == pytest.approx((0, 1), abs=1e-4)


def test_where_it_cannot_apply_it_says_why():
    settings = tenon.PPO(overlap=True)
    with pytest.raises(TenonError, match="all or none"):
        tenon.Agent("tenon/Market-v0", {"A": settings, "B": tenon.PPO()})
    with pytest.raises(TenonError, match="can't go with SelfPlay"):
        tenon.Agent("tenon/Market-v0", tenon.SelfPlay(settings))
    with pytest.raises(TenonError, match="can't go with hindsight"):
        tenon.SAC(overlap=True, hindsight=True)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(psutil.Process, "cpu_affinity"), reason="it sets the cores")
def test_one_core_gives_the_same_weights_as_all():
    script = (
        "import os, sys, psutil; own = psutil.Process(); os.environ.pop('PJRT_NPROC', None)\n"
        "own.cpu_affinity(own.cpu_affinity()[: int(sys.argv[1])]); import tenon\n"
        "tenon.Agent('CartPole-v1', tenon.PPO(overlap=True)).learn(8192).save(sys.argv[1])"
    )
    for cores in ("1", "64"):
        subprocess.run([sys.executable, "-c", script, cores], check=True)
    assert_array_equal(*(weights(tenon.load(cores)) for cores in ("1", "64")))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_learns(name):
    agent = tenon.Agent(Pump, small(name, overlap=True, gamma=0.5)).learn(6000)
    # Pumping in every hour earns 10, and at random 5.
    assert agent.evaluate(50).mean > 9
