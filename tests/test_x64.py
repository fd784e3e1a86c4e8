"""JAX's 64-bit mode, which many simulators need, changes nothing of Tenon's."""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tenon
from tenon import checkpoint
from tests.environments import Scripted
from tests.grid import Flat, two_layers
from tests.support import NAMES, command, quick_only, small, small_ppo, weights
from tests.test_regression import CASES, alone
from tests.training.test_layout import tensors

SETUPS = {
    **{name: CASES[name] for name in CASES if name.endswith(("plain", "a start"))},
    **{
        name: CASES[name]
        for name in ("PPO, memory", "SAC, memory", "PPO, a game", "DQN, priorities")
    },
    "own parts": lambda: alone("PPO", encoder=Flat, torso=two_layers),
}


@pytest.mark.parametrize("case", quick_only([*SETUPS], "PPO, plain", "DQN, a start"))
def test_it_trains_to_the_same_files(case):
    usual = SETUPS[case]().learn(500)
    usual.save("usual.tenon")
    with jax.enable_x64():
        wide = SETUPS[case]().learn(500)
        wide.save("wide.tenon")
        if case == "PPO, plain":
            assert command("export wide.tenon --out policy.onnx") == 0
            assert tenon.load("usual.tenon").act(np.zeros((2, 3))) == usual.act(np.zeros((2, 3)))
    assert_allclose(weights(wide), weights(usual), atol=1e-5)
    assert [*tensors(checkpoint.read(Path("wide.tenon")))] == [
        *tensors(checkpoint.read(Path("usual.tenon")))
    ]


@dataclass(frozen=True)
class Clock:
    """It pays for telling two moments apart that float32 can't."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        cue = jax.random.bernoulli(key).astype(jnp.float64)
        return cue, 1.7e9 + 30 * cue[None]

    def step(self, key, cue, action):
        return *self.reset(key), (action == cue) * jnp.float64(1), True, False


@pytest.mark.parametrize("name", quick_only(NAMES, "PPO"))
def test_a_jax_environment_keeps_its_64_bits(name):
    with jax.enable_x64():
        agent = tenon.Agent(Clock(), small(name, frame_stack=2)).learn(3000)
        assert agent.evaluate(20).mean == 1
        agent.save("agent.tenon")
        assert_allclose(
            weights(tenon.load("agent.tenon", env=Clock()).learn(1)), weights(agent.learn(1))
        )


def test_a_python_environment_and_a_callback_keep_them_too():
    def third(*_):
        assert (jnp.ones(1) / 3).dtype == np.float64
        return 1.0

    with jax.enable_x64():
        agent = tenon.Agent(lambda: Scripted(reward=third), small_ppo())
        assert agent.learn(128, callback=third).steps == 128
