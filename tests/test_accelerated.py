"""What only an accelerator gains from is made to happen on the CPU, and must change no result."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon
from tenon.learners import device_replay, off_policy
from tenon.runtime import devices, seed_batcher
from tenon.runtime.seed_batcher import SeedBatcher
from tenon.studies import supervisor
from tenon.tasks.pure import CartPole
from tests.envs.test_pure import Doors
from tests.support import command, learners, quick_only, small, small_ppo, weights

pytestmark = pytest.mark.filterwarnings("default::tenon.TenonWarning")

CARTPOLE = "tenon/JaxCartPole-v0"
REPLAYS = {
    "wrapping around": (CARTPOLE, small("DQN", buffer_size=400)),
    "frames": ("CartPole-v1", small("DQN", buffer_size=900, frame_stack=3, prioritized=True)),
    "memory and masks": (Doors(), small("SAC", memory="gru", sequence_length=4, burn_in=2)),
    "overlap": (CARTPOLE, small("DQN", overlap=True)),
}


@pytest.mark.parametrize("case", quick_only(REPLAYS, "wrapping around", "frames"))
def test_observations_on_the_device_give_the_same_updates(case, monkeypatch):
    def trained():
        tenon.Agent(*case).learn(512).save("agent.tenon")
        agent = tenon.load("agent.tenon", env=case[0]).learn(1024)
        agent.set_env(case[0])
        return weights(agent.learn(512))

    on_the_host, copied, with_rows = trained(), [], device_replay._with_rows
    monkeypatch.setattr(off_policy, "belongs_on_the_device", lambda _: True)
    monkeypatch.setattr(
        device_replay, "_with_rows", lambda *x: copied.append(len(x[1])) or with_rows(*x)
    )
    assert_allclose(trained(), on_the_host, atol=1e-4)
    assert np.median(copied) <= 256


def test_replay_goes_only_to_an_accelerator_and_only_if_it_is_small(monkeypatch):
    def belongs(size):
        return device_replay.belongs_on_the_device((np.broadcast_to(np.uint8(0), size),))

    assert not belongs(2**20)
    monkeypatch.setattr(device_replay, "default_device", lambda: "gpu")
    assert belongs(2**30)
    assert not belongs(2**30 + 1)
    with SeedBatcher(1).joined(0):
        assert not belongs(2**20)


@pytest.mark.parametrize("name", quick_only(["PPO", "DQN", "SAC"], "PPO"))
def test_batched_seeds_are_the_runs_that_they_would_be_alone(name, monkeypatch):
    steps, sizes, mapped = [512, 1024, 1024], [], seed_batcher._mapped
    monkeypatch.setattr(seed_batcher, "_mapped", lambda *x: sizes.append(len(x[2])) or mapped(*x))
    settings, batcher = small(name, learning_rate=1e-4), SeedBatcher(4)

    def alone(seed):
        return weights(tenon.Agent(CARTPOLE, settings, seed=seed).learn(steps[seed]))

    def batched(seed):
        with batcher.joined(seed):
            return alone(seed)

    with ThreadPoolExecutor(4) as threads:
        *runs, failed = [threads.submit(batched, seed) for seed in range(4)]
    assert isinstance(failed.exception(), IndexError)
    assert [*dict.fromkeys(sizes)] == [3, 2]
    for seed, run in enumerate(runs):
        assert_allclose(run.result(), alone(seed), rtol=1e-3, atol=1e-3)
    assert not np.allclose(runs[1].result(), runs[2].result(), atol=1e-2)


class Drawn(CartPole):
    """As if its constructor had drawn the reward."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, reward):
        vars(self)["rewards"] = np.full(4096, reward, np.float32)

    def step(self, key, state, action):
        state, observation, _, *ends = super().step(key, state, action)
        return state, observation, jnp.asarray(self.rewards)[action], *ends


def test_only_seeds_whose_environments_compute_the_same_share_a_program(monkeypatch):
    sizes, mapped, batcher = [], seed_batcher._mapped, SeedBatcher(3)
    monkeypatch.setattr(seed_batcher, "_mapped", lambda *x: sizes.append(len(x[2])) or mapped(*x))

    def largest_reward(seed):
        with batcher.joined(seed):
            settings = small("DQN", warmup_steps=1000)
            agent = tenon.Agent(Drawn([1, 1, 3][seed]), settings, seed=seed).learn(1)
        return float(learners(agent)[0].policy.rewards.largest_reward)

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(largest_reward, range(3))) == [1, 1, 3]
    assert set(sizes) == {1, 2}


def test_a_fault_in_a_batched_call_reaches_every_run():
    batcher, faults = SeedBatcher(2), []

    def run(number):
        with batcher.joined(number), pytest.raises(ZeroDivisionError) as fault:
            batcher.call(divided, 1, "kind", np.ones(2))
        faults.append(fault)

    def divided(static, array):
        return static / 0

    threads = [threading.Thread(target=run, args=(number,)) for number in range(2)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert len(faults) == 2


def test_a_study_batches_seeds_on_an_accelerator_unless_it_is_told_how_to_run(monkeypatch):
    assert not supervisor.machines_for(None, None, may_batch=True).together
    monkeypatch.setattr(devices, "default_device", lambda: "gpu")
    assert supervisor.machines_for(None, None, may_batch=True).together
    assert not supervisor.machines_for(2, None, may_batch=True).together
    assert not supervisor.machines_for(None, None).together


@pytest.mark.slow
def test_a_study_of_batched_seeds_takes_them_in_groups_and_resumes(monkeypatch, capsys):
    Path("study.toml").write_text(
        f'env = "{CARTPOLE}"\nrollout_steps = 16\nepochs = 4\nseeds = "0-2"\n'
        "[grid]\nlearning_rate = [1e-4, 10.0]"
    )
    with monkeypatch.context() as patch:
        patch.setattr(supervisor, "MOST_RUNS", 4)
        patch.setattr(devices, "default_device", lambda: "gpu")
        assert command("train --config study.toml --steps 256 --out run") == 0
        said = capsys.readouterr()
        assert command("train --out run --resume --steps 512") == 0
    assert "4 at a time, together" in said.out
    warned = {line.split(": ")[1] for line in said.err.splitlines()}
    assert warned == {f"learning_rate=10.0/seed-{seed}" for seed in range(3)}
    assert [len(x["returns"]) for x in json.loads(Path("run/results.json").read_text())] == [3, 3]
    batched = tenon.load("run/learning_rate=0.0001/seed-1")
    alone = tenon.Agent(CARTPOLE, small_ppo(learning_rate=1e-4), seed=1).learn(512)
    assert batched.steps == alone.steps
    assert_allclose(weights(batched), weights(alone), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_crash_is_the_failure_of_the_runs_that_shared_its_process(monkeypatch, capsys):
    Path("envs.py").write_text(
        "import os\nfrom tenon.tasks.pure import CartPole\n"
        "def make(crashes):\n"
        "    return os._exit(7) if crashes and os.path.exists('run') else CartPole()"
    )
    Path("study.toml").write_text(
        'env = "envs.py:make"\nrollout_steps = 16\nepochs = 4\nseeds = "0-1"\n'
        "[grid.env_kwargs]\ncrashes = [true, false]"
    )
    monkeypatch.setattr(supervisor, "MOST_RUNS", 2)
    monkeypatch.setattr(devices, "default_device", lambda: "gpu")
    assert command("train --config study.toml --steps 256 --out run") == 1
    assert capsys.readouterr().err.count("ended with exit code 7") == 2
    assert [len(x["returns"]) for x in json.loads(Path("run/results.json").read_text())] == [0, 2]


OWN_STATE = """
from typing import NamedTuple
import jax
from gymnasium import spaces

class State(NamedTuple):
    time: int

class Env:
    observation_space, action_space = spaces.Box(0, 1, ()), spaces.Discrete(2)

    def reset(self, key):
        return State(0), 0.0

    def step(self, key, state, action):
        seen = jax.random.uniform(key)
        return State(state.time + 1), seen, seen * action, False, state.time > 8
"""
AS_IF_ON_A_GPU = """
import sys
from tenon.cli.main import main
from tenon.runtime import devices
devices.default_device = lambda: "gpu"
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it signals a process group")
def test_batched_runs_of_a_users_file_are_saved_when_a_scheduler_ends_them():
    Path("own.py").write_text(OWN_STATE)
    line = "train --env own.py:Env --alg a2c --steps 1e9 --seeds 0-1 --out run"
    study = subprocess.Popen(
        [sys.executable, "-c", AS_IF_ON_A_GPU, *line.split()], start_new_session=True
    )
    logs = [Path(f"run/seed-{seed}/metrics.jsonl") for seed in range(2)]
    try:
        while not all(log.exists() and log.read_text().count("\n") > 5 for log in logs):
            assert study.poll() is None
            time.sleep(0.1)
    finally:
        os.killpg(study.pid, signal.SIGTERM)
        study.wait()
    for log in logs:
        last = json.loads(log.read_text().splitlines()[-1])
        assert tenon.load(log.parent).steps == last["steps"]
