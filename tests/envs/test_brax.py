"""The interface of Brax and MuJoCo Playground: stand-ins, and the packages if they are here."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import tenon
from tenon import TenonError
from tests.support import collect, small


class State(NamedTuple):
    obs: Any
    reward: Any
    done: Any
    metrics: dict


class Counter:
    def __init__(self, last=99, **config):
        self._last, self._config = last, config

    action_size = 1

    @property
    def observation_size(self):
        raise AssertionError("Brax would run a reset for it, without compiling")

    def reset(self, rng):
        assert rng.dtype == np.uint32
        return State({"state": jnp.zeros(1)}, jnp.zeros(()), jnp.zeros(()), {"wear": jnp.zeros(())})

    def step(self, state, action):
        count = state.obs["state"] + 1
        state.metrics.update(wear=count[0])
        done = jnp.where(count[0] == self._last, 1.0, 0.0)
        return state._replace(obs={"state": count}, reward=jnp.ones(()), done=done)


def wrapper(name, env, **attributes):
    members = {"observation_size": 1, "action_size": 1, "step": lambda _, state, action: state}
    return type(name, (), members | attributes | {"env": env})()


def test_a_time_limit_is_kept_apart_from_an_ending():
    limited = collect(Counter(episode_length=3), 4)
    assert limited.truncated[:, 0].tolist() == [False, False, True, False]
    assert limited.next_view.observation[0][:, 0, 0].tolist() == [1, 2, 3, 1]
    assert not limited.terminated.any()
    ending = collect(Counter(2, episode_length=2), 4)
    assert ending.terminated[:, 0].tolist() == [False, True, False, True]
    assert not ending.truncated.any()


def test_the_wrappers_for_training_give_only_their_settings():
    timed = wrapper("EpisodeWrapper", Counter(), episode_length=6, action_repeat=2)
    agent = tenon.Agent(wrapper("AutoResetWrapper", timed), tenon.RandomPlayer())
    assert agent.observation_space == spaces.Dict(state=spaces.Box(-np.inf, np.inf, (1,)))
    assert agent.action_space == spaces.Box(-1, 1, (1,))
    result = agent.evaluate(1)
    assert (result.returns, result.lengths, result.finals["wear"]) == ([6], [3], [6])
    with pytest.raises(TenonError, match="EpisodeWrapper resets, times or copies"):
        tenon.Agent(wrapper("Mine", timed), tenon.PPO())
    with pytest.raises(TenonError, match="'impl': 'jax'"):
        tenon.Agent(Counter(impl="warp"), tenon.PPO())


def test_a_config_of_another_kind_is_left_alone():
    env = Counter()
    env._config = object()
    assert not collect(env, 4).truncated.any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("package", "env"),
    [("brax", "brax/inverted_pendulum"), ("mujoco_playground", "playground/CartpoleBalance")],
)
@jax.numpy_rank_promotion("allow")
def test_the_real_ones_train_and_resume(package, env):
    pytest.importorskip(package)
    agent = tenon.Agent(env, small("PPO"), env_kwargs={"episode_length": 100})
    before = agent.evaluate(8, deterministic=False).mean
    agent.learn(20_000).save("agent.tenon")
    assert agent.evaluate(8, deterministic=False).mean > 1.1 * before
    assert max(agent.evaluate(8).lengths) == 100
    assert tenon.load("agent.tenon").learn(1).evaluate(8) == agent.learn(1).evaluate(8)
