"""A second CPU device stands in for an accelerator, in a process of its own."""

import os
import subprocess
import sys

import pytest

import tenon

SCRIPT = """
import jax, os, tenon
from tenon.acting.predictor import Predictor
from tenon.cli.main import main
from tenon.training.progress import summary

host, accelerator = jax.devices()
jax.config.update("jax_default_device", accelerator)

def places(agent):
    (seat,) = agent._run.seating.learning
    acting = seat.player(deterministic=True).behaviour
    acting(agent._environments.batch.view, None)
    arrays = seat.policy.actor.torso.output.weight, *acting._calls[8].apart[-1:]
    return [device for array in arrays for device in array.devices()]

small = tenon.PPO(rollout_steps=16, epochs=1)
agent = tenon.Agent("CartPole-v1", small).learn(256)
assert places(agent) == [host, host]
assert "too small to gain" in summary(agent._run)

# With its first array there, a process would have a share of the accelerator's memory.
agent.save("small.tenon")
loaded, started = tenon.load("small.tenon"), tenon.Agent("CartPole-v1", small, start_from=agent)
loaded.evaluate(1)
assert {device for x in jax.live_arrays() for device in x.devices()} == {host}
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"

act, precisions = Predictor.act, set()
def watched(*arguments, **options):
    precisions.add(jax.default_matmul_precision.value)
    return act(*arguments, **options)
Predictor.act = watched
assert main(["export", "small.tenon", "--out", "policy.onnx"]) == 0
assert precisions == {"highest"}

assert places(tenon.Agent("tenon/JaxCartPole-v0", small).learn(256))[0] == accelerator

agent = tenon.Agent("CartPole-v1", tenon.DQN(hidden=(300, 300), warmup_steps=384)).learn(1)
assert places(agent) == [accelerator, host]
agent.save("agent.tenon")
print(agent.evaluate(2).mean)
"""


@pytest.mark.slow
def test_small_work_stays_on_the_host_and_a_checkpoint_moves_between_devices():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    agent = tenon.load("agent.tenon")
    assert agent.evaluate(2).mean == pytest.approx(float(done.stdout.split()[-1]))
    assert agent.learn(1).steps == 1024
