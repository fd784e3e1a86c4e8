import multiprocessing
import os
import subprocess
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tenon.envs.workers import pool
from tests.environments import Drifting, Faulty, Masked, Slow
from tests.home_made import Secret
from tests.support import children, history, small, small_ppo, timeless, weights


@pytest.fixture(autouse=True)
def on_two_cores_and_leaving_no_process(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 2)
    before = children()
    yield
    assert set(children()) <= set(before)


def outcome(env, settings, steps=256, **options):
    with tenon.Agent(env, settings, **options) as agent:
        return timeless(history(agent, steps)), weights(agent).tolist(), agent.workers


@pytest.mark.parametrize(
    ("env", "settings", "workers"),
    [
        (Drifting, small_ppo(), 1),
        (Drifting, small_ppo(step_timeout=60), 3),
        (lambda: Masked("method"), small("DQN"), 2),
        ("tenon/Market-v0", small_ppo(), 1),
        (Secret, small_ppo(centralized_critic=True), 2),
    ],
)
def test_results_are_the_same_for_any_number_of_workers(env, settings, workers):
    *spread, hired = outcome(env, settings, workers=workers)
    *alone, _ = outcome(env, replace(settings, step_timeout=None), workers=0)
    assert spread == alone
    assert hired == workers


def test_a_run_resumes_with_another_number_of_workers():
    unbroken = tenon.Agent(Drifting, small_ppo()).learn(128)
    unbroken.save("agent.tenon")
    with tenon.load("agent.tenon", env=Drifting, workers=1) as resumed:
        assert_array_equal(weights(resumed.learn(128)), weights(unbroken.learn(128)))
        assert resumed.workers == 1


def test_slow_steps_bring_workers_and_change_nothing():
    *by_default, hired = outcome(Slow, small_ppo())
    *alone, _ = outcome(Drifting, small_ppo())
    assert by_default == alone
    assert hired == 1


@pytest.mark.parametrize(
    ("env", "settings", "kwargs"),
    [
        (Drifting, {}, {}),
        (Slow, {}, {"obeys_seed": False}),
        (Slow, {"restore_environments": False}, {}),
        (lambda: Slow(), {}, {}),
        (type("Scripted", (Slow,), {"__module__": "__main__"}), {}, {}),
    ],
    ids=["fast", "unrepeatable", "a real device", "a function", "a script's class"],
)
def test_workers_stay_away_where_they_gain_nothing_or_might_do_harm(env, settings, kwargs):
    assert outcome(env, small_ppo(**settings), env_kwargs=kwargs)[2] == 0


def test_a_process_that_may_have_no_children_goes_on_alone(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert outcome(Slow, small_ppo())[2] == 0
    with pytest.raises(TenonError, match="daemonic"):
        tenon.Agent(Drifting, small_ppo(), workers=1)


@pytest.mark.parametrize(
    ("fault", "settings", "message"),
    [
        ("raises", {}, r"(?s)Environment 4, at step 20, in worker 0.*Traceback.*the boiler burst"),
        ("is NaN", {}, r"Environment 4, at step 20, in worker 0: observation is .* nan at \[1\]"),
        ("exits", {}, "Worker 0, which had environments 4 to 7, ended with exit code 3"),
        ("hangs", {"step_timeout": 3}, "Worker 0, which had environments 0 to 7.*step_timeout=3"),
    ],
)
def test_a_failure_is_named_the_run_is_saved_and_no_process_is_left(fault, settings, message):
    kwargs, before = {"fault": fault, "parent": os.getpid()}, children()
    agent = tenon.Agent(Faulty, small_ppo(**settings), env_kwargs=kwargs, workers=1, run_dir="run")
    with pytest.raises(TenonError, match=message):
        agent.learn(1000)
    assert set(children()) <= set(before)
    assert tenon.load("run").steps == agent.steps == 128


def test_learning_goes_on_after_a_worker_is_killed():
    before, unbroken = children(), tenon.Agent(Drifting, small_ppo()).learn(256)
    with tenon.Agent(Drifting, small_ppo(), workers=1) as agent:
        agent.learn(128)
        (worker,) = set(children()) - set(before)
        worker.kill()
        with pytest.raises(TenonError, match=r"Worker 0.*exit code -9"):
            agent.learn(128)
        assert_array_equal(weights(agent.learn(128)), weights(unbroken))


def test_a_workers_warning_reaches_the_user():
    class Chatty(Drifting):
        def reset(self, **options):
            warnings.warn("mind the gap", TenonWarning, stacklevel=1)
            return super().reset(**options)

    with pytest.warns(TenonWarning, match="mind the gap"):
        tenon.Agent(Chatty, small_ppo(), workers=1, num_envs=1).close()


SCRIPT = """
import os, sys
import gymnasium, psutil, tenon
print("ran", flush=True)

class Mine(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        assert ("jax" in sys.modules) == (os.getpid() == PARENT)

PARENT = os.getpid()
gymnasium.register("Mine-v0", Mine)
agents = [tenon.Agent(env, tenon.PPO(), workers=1) for env in (Mine, "Mine-v0")]
print(*[child.pid for child in psutil.Process().children()], flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["", "psutil.Process().kill()"])
def test_a_script_needs_no_main_guard_and_takes_its_workers_with_it(ending):
    Path("script.py").write_text(SCRIPT + ending)
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=200
    )
    ran, pids = done.stdout.splitlines()
    assert (ran, done.stderr) == ("ran", "")
    assert len(pids.split()) >= 2
    for pid in map(int, pids.split()):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            psutil.wait_procs([process], 2)
            assert process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("env", "settings", "options", "message"),
    [
        (Drifting(), {}, {"workers": 1}, "can't apply"),
        ("tenon/JaxCartPole-v0", {"step_timeout": 1}, {}, "can't apply"),
        (Drifting, {}, {"workers": 9}, "more than the 8 environments"),
        (Drifting, {}, {"workers": -1}, "workers must be"),
        (Drifting, {"step_timeout": 1}, {"workers": 0}, "step_timeout needs workers"),
        (Drifting, {}, {"workers": 1, "env_kwargs": {"obeys_seed": threading.Lock()}}, "be sent"),
    ],
)
def test_workers_that_cannot_be_had_are_refused(env, settings, options, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(env, tenon.PPO(**settings), **options)
