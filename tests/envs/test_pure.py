from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tenon.envs.batch import AgentSpec
from tenon.envs.jax_envs.functions import JaxFunctions
from tenon.rollout import single_agent
from tenon.spaces.interface import Interface
from tenon.tasks.pure import CartPole, Pendulum, State
from tests.support import NAMES, collect, small, small_ppo, weights
from tests.tasks import ACTIONS


@pytest.mark.parametrize(
    ("ours", "env_id"), [(CartPole(), "CartPole-v1"), (Pendulum(), "Pendulum-v1")]
)
def test_the_bundled_ones_match_gymnasiums_step_for_step(ours, env_id):
    theirs, step, key = gym.make(env_id), jax.jit(ours.step), jax.random.key(0)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    theirs.action_space.seed(0)
    starts, ends = [], set()
    for seed in range(4):
        seen, _ = theirs.reset(seed=seed)
        steps, flags = 0, (False, False)
        while not any(flags):
            balances = env_id == "CartPole-v1" and seed == 0
            action = int(seen @ [0.3, 1, 10, 2] > 0) if balances else theirs.action_space.sample()
            state = State(np.float32(theirs.unwrapped.state), steps)
            state, *result = step(key, state, action)
            seen, reward, *flags, _ = theirs.step(action)
            assert_allclose(result[0], seen, atol=2e-5)
            assert result[1:] == [pytest.approx(reward, abs=1e-4), *flags]
            steps = int(state.steps)
        ends.add(tuple(flags))
    assert (False, True) in ends
    assert ((True, False) in ends) == (env_id == "CartPole-v1")
    for seed in range(500):
        theirs.reset(seed=seed)
        starts.append(theirs.unwrapped.state)
    drawn = jax.vmap(ours.reset)(jax.random.split(key, 500))[0].coordinates
    assert_allclose(*(np.percentile(x, [0, 100], axis=0) for x in (drawn, starts)), rtol=0.05)


@dataclass(frozen=True)
class Doors:
    """One door is barred. A cue names the prize's, and a dial's setting; both pay a step later."""

    observation_space = spaces.Dict(cue=spaces.Discrete(3, start=-1), owed=spaces.Box(0, 2, ()))
    action_space = spaces.Dict(door=spaces.Discrete(3, start=1), dial=spaces.Box(15, 30, (1,)))
    max_episode_steps = 2

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return {"cue": cue, "owed": 0.0, "key": key}, {"cue": cue, "owed": 0.0}

    def step(self, key, state, action):
        cue = state["cue"]
        near = jnp.exp(-(((action["dial"][0] - 18 - 9 * cue) / 6) ** 2))
        seen = {"cue": -1, "owed": (near + (action["door"] == cue + 2)) * (cue >= 0)}
        reward = jnp.where(action["door"] == 1, jnp.nan, state["owed"])
        return seen | {"key": key}, seen, reward, cue < 0, False

    def action_masks(self, state):
        return {"door": jnp.array([0, 1, 1])}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_learns_in_one_program_and_resumes_exactly(name, monkeypatch):
    settings = small(name, prioritized=True) if name == "DQN" else small(name)
    agent, updates, roll = tenon.Agent(Doors(), settings), [], single_agent.compiled_rollout
    monkeypatch.setattr(
        single_agent, "compiled_rollout", lambda *x: updates.append(x[-1]) or roll(*x)
    )
    assert agent.learn(4000).evaluate(20).mean > 1.8
    assert all(update is not None for update in updates[10:])
    agent.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=Doors)
    assert_array_equal(weights(resumed.learn(1)), weights(agent.learn(1)))


@pytest.mark.slow
def test_gail_and_cloning_learn_from_what_was_recorded_in_one():
    shown = tenon.Agent(Doors(), small_ppo()).learn(4000).record(50)
    assert tenon.Agent(Doors(), tenon.BC(shown)).learn(30_000).evaluate(20).mean > 1.8
    gail = tenon.GAIL(shown, learner=small_ppo(), discriminator_interval=4)
    assert tenon.Agent(Doors(), gail).learn(6000).evaluate(20).mean > 1.6


@dataclass(frozen=True)
class Counter:
    truncates: bool = True
    spoil: object = None

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, key, time, action):
        ends, time = time == 2, time + 1
        result = time, time[None], 1.0, ends & (not self.truncates), ends & self.truncates
        return self.spoil(*result) if self.spoil else result


@pytest.mark.parametrize("truncates", [False, True])
def test_a_trajectory_has_true_last_observations_and_both_kinds_of_end(truncates):
    agent = tenon.Agent(Counter(truncates), small_ppo(rollout_steps=4))
    compiled = agent._run.collector.collect(
        agent._run.seating.players_by_seed(), np.random.default_rng()
    )
    for trajectory in (compiled[1][0], collect(Counter(truncates), 4)):
        assert trajectory.view.observation[0][:, 0, 0].tolist() == [0, 1, 2, 0]
        assert trajectory.next_view.observation[0][:, 0, 0].tolist() == [1, 2, 3, 1]
        assert trajectory.start[:, 0].tolist() == [True, False, False, True]
        assert trajectory.truncated[:, 0].tolist() == [False, False, truncates, False]
        assert trajectory.terminated[:, 0].tolist() == [False, False, not truncates, False]


# A JAX environment can't declare a OneOf.
@pytest.mark.parametrize("action", [name for name in ACTIONS if name != "OneOf"])
def test_actions_are_those_that_a_python_environment_would_get(action):
    interface = Interface(spaces.Discrete(2), ACTIONS[action].space, tenon.PPO())
    functions = JaxFunctions(None, AgentSpec(interface), None)
    interface.spaces.action.seed(0)
    for _ in range(5):
        flat = interface.given_actions.read(interface.spaces.action.sample())
        (row,) = interface.given_actions.rows(flat).astype(np.float32)
        (expected,) = interface.actions.members(row[None])
        for ours, theirs in zip(
            *map(jax.tree.leaves, (functions.member(row), expected)), strict=True
        ):
            assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
            assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda t, x, *rest: (t, x / (t != 2), *rest),
            r"Environment 0, at step 2: .* inf at \[0\]",
        ),
        (lambda t, x, r, *ends: (t, x, r / (t != 3), *ends), "at step 3: The reward is inf"),
        (lambda t, x, *rest: (t, x[None][:, [0, 0]], *rest), r"shape \(1, 2\) came"),
        (lambda t, *rest: (t * 1.0, *rest), r"int32\[\] from reset, and float32\[\] from step"),
        (lambda *result: result[:4], r"must return \(state, observation, reward, terminated"),
        (lambda t, *rest: (t if t > 1 else 0, *rest), "TracerBoolConversionError .test_pure.py"),
    ],
)
def test_faults_are_named_before_anything_is_learnt_from_them(spoil, message):
    agents = []
    with pytest.raises(TenonError, match=message):  # noqa: PT012  Some show at construction.
        agents.append(tenon.Agent(Counter(spoil=spoil), small_ppo()))
        agents[0].learn(1)
    assert all(x.steps == 0 and np.isfinite(weights(x)).all() for x in agents)


def test_a_changed_environment_is_compiled_anew():
    class Plain:
        observation_space, action_space = Counter.observation_space, Counter.action_space
        reset, step = Counter().reset, Counter().step

    env = Plain()
    assert collect(env, 3).truncated.any()
    env.step = Counter(truncates=False).step
    assert not collect(env, 3).truncated.any()


def test_an_agent_moves_between_a_jax_environment_and_gymnasiums():
    tenon.Agent("tenon/JaxCartPole-v0", small_ppo()).learn(128).save("agent.tenon")
    with pytest.warns(TenonWarning, match="a JAX environment's"):
        assert tenon.load("agent.tenon", env="CartPole-v1").learn(128).steps == 256


class Box(NamedTuple):
    low: float
    high: float
    shape: tuple
    dtype: type = jnp.float32


class Discrete(NamedTuple):
    n: int


class Clock(NamedTuple):
    time: int


class OldGymnax:
    """As gymnax 0.0.9 has it: one flag, which the time limit raises too."""

    default_params = SimpleNamespace(max_steps_in_episode=3, last=9)

    def observation_space(self, params):
        return Box(0.0, 9.0, (1,))

    def action_space(self, params):
        return Discrete(2)

    def reset_env(self, key, params):
        return jnp.zeros(1), Clock(0)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        return time[None], Clock(time), 1.0, (time == params.last) | self.is_late(time, params), {}

    def is_late(self, time, params):
        return time >= params.max_steps_in_episode


class Gymnax(OldGymnax):
    def is_late(self, time, params):
        return False

    def is_truncated(self, state, params):
        return state.time >= params.max_steps_in_episode


@pytest.mark.parametrize("kind", [OldGymnax, Gymnax])
def test_gymnax_environments_keep_a_time_limit_apart_from_an_ending(kind):
    limited = collect(kind(), 4)
    assert limited.truncated[:, 0].tolist() == [False, False, True, False]
    assert not limited.terminated.any()
    ending = collect((kind(), SimpleNamespace(max_steps_in_episode=3, last=2)), 4)
    assert ending.terminated[:, 0].tolist() == [False, True, False, True]
    assert not ending.truncated.any()
