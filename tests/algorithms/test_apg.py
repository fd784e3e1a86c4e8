"""APG's gradient, against one that is worked out by hand, and what it refuses."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import tenon
from tenon.learners.differentiating import _where_needed
from tenon.losses.returns import short_horizon_returns
from tenon.replay.trajectory import Trajectory
from tests.support import learners


@dataclass(frozen=True)
class Drift:
    """x' = x / 2 + a, and the reward is x'. An episode has six steps."""

    blocks: str = ""
    observation_space, action_space = Box(-9, 9, (1,)), Box(-1, 1, (1,))

    def reset(self, key):
        return (jnp.zeros(1), 0), jnp.zeros(1)

    def step(self, key, state, action):
        x, time = state[0] / 2 + action, state[1] + 1
        x = jax.lax.stop_gradient(x) if self.blocks == "state" else x
        reward = x[0] > 0 if self.blocks == "reward" else x[0]
        return (x, time), x, reward, False, time == 6, {"cost": action[0] ** 2}


def test_short_horizon_returns_restart_at_each_episode():
    terminated, truncated = (np.arange(5)[:, None] == x for x in (1, 2))
    steps = Trajectory(
        *[None] * 4,
        jnp.arange(1.0, 6)[:, None],
        None,
        None,
        jnp.array(terminated),
        jnp.array(truncated),
        None,
    )
    total = (1 + 0.5 * 2) + (3 + 0.5 * 30) + (4 + 0.5 * 5 + 0.25 * 50)
    assert short_horizon_returns(steps, 10 * steps.reward, 0.5) == pytest.approx([total])


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_values_are_right_wherever_they_are_needed(share):
    is_needed, inputs = np.random.default_rng(0).random((16, 4)) < share, jnp.arange(64.0)
    values = _where_needed(lambda x: 2 * x, inputs, jnp.array(is_needed))
    np.testing.assert_array_equal(values[is_needed], 2 * inputs[is_needed.ravel()])


def test_the_gradient_runs_through_the_dynamics_and_the_critic():
    plain = {
        "normalize_observations": False,
        "normalize_rewards": False,
        "max_grad_norm": None,
        "entropy_bonus": None,
    }
    settings = tenon.APG(hidden=(), rollout_steps=3, gamma=0.9, learning_rate=1e-9, **plain)
    agent = tenon.Agent(Drift(), settings, num_envs=64).learn(2 * 3 * 64)
    (learner,) = learners(agent)
    actor, slope = learner.policy.actor, learner.state.critic.torso.output.weight.item()
    quiet = jax.tree.map(lambda x: x - 9, actor.head)
    learner.adopt(
        type(learner.policy)(
            **vars(learner.policy) | {"actor": type(actor)(actor.encoder, actor.torso, quiet)}
        )
    )
    before = np.asarray(learner.state.optimizer.mu)
    agent.learn(1)
    gradient = (np.asarray(learner.state.optimizer.mu) - 0.9 * before) / 0.1
    # With every action at the bias b, the three states are b, 1.5 b and 1.75 b. The critic
    # sees the last of them divided by its bound.
    expected = 1 + 0.9 * 1.5 + 0.81 * 1.75 + 0.729 * slope / 9 * 1.75
    assert gradient[1] == pytest.approx(-expected, rel=1e-3)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "needs a DynamicsModel or a JAX environment"),
        (tenon.Spaces(Drift.observation_space, Drift.action_space), {}, "needs a DynamicsModel"),
        ("tenon/JaxCartPole-v0", {}, "a choice has no gradient"),
        (Drift("state"), {}, "state has no gradient"),
        (Drift("reward"), {}, "reward has no gradient"),
        (Drift(), {"baseline": lambda _: [0.0], "authority": 0.5}, "can't go with baseline"),
    ],
)
def test_what_has_no_gradient_is_refused(env, options, message):
    with pytest.raises(tenon.TenonError, match=message):
        tenon.Agent(env, tenon.APG(), **options)


def test_it_refuses_overlap_gail_and_the_users_own_loop():
    with pytest.raises(tenon.TenonError, match="overlap can't go with APG"):
        tenon.APG(overlap=True)
    with pytest.raises(tenon.TenonError, match="other than APG"):
        tenon.GAIL("expert.npz", learner=tenon.APG())
    with pytest.raises(tenon.TenonError, match="can't learn in your own loop"):
        tenon.Agent(Drift(), tenon.APG()).explore([0.0])


@pytest.mark.slow
def test_it_keeps_a_limit():
    agent = tenon.Agent(Drift(), tenon.APG(limits={"cost": 1.5})).learn(3e5)
    # Exploration takes a part of the limit. Without one, the cost would be 6.
    assert 1.2 < np.mean(agent.evaluate().totals["cost"]) <= 1.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"memory": "gru"}, {"frame_stack": 2, "entropy_bonus": 1e-3}, {"distribution": "beta"}],
    ids=str,
)
def test_it_learns_with_other_features(settings):
    agent = tenon.Agent(Drift(), tenon.APG(rollout_steps=12, gamma=0.9, **settings)).learn(1e5)
    assert agent.evaluate().mean > 0.9 * 10.03


@pytest.mark.slow
def test_it_keeps_a_budget_and_starts_from_another_algorithm():
    budget = tenon.Budget([1.0], 0.5)
    first = tenon.Agent(Drift(), tenon.PPO(), budget=budget).learn(1)
    agent = tenon.Agent(Drift(), tenon.APG(gamma=0.9), budget=budget, start_from=first).learn(2e5)
    assert 0.4 < agent.act([0.5])[0] <= 0.5


@pytest.mark.slow
def test_it_swings_the_pendulum_up():
    agent = tenon.Agent("tenon/JaxPendulum-v0", tenon.APG()).learn(5e5)
    assert agent.evaluate(50).mean > -220


@pytest.mark.slow
def test_it_learns_in_64_bit_mode():
    with jax.enable_x64(True):
        assert tenon.Agent(Drift(), tenon.APG(rollout_steps=12)).learn(1e5).evaluate().mean > 9
