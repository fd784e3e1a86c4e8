import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import tenon
from tenon.losses.trust_region import conjugate_gradient, fisher_product
from tenon.replay.trajectory import View
from tests.support import history, learners, quick_only, small
from tests.tasks import Cue

MIXED = {"action": "Dict and Tuple"}


def test_conjugate_gradient_solves_a_system():
    root = np.random.default_rng(0).standard_normal((6, 6), np.float32)
    matrix, b = root @ root.T + np.eye(6, dtype=np.float32), np.arange(6, dtype=np.float32)
    solution = conjugate_gradient(lambda x: matrix @ x, jnp.array(b), 20)
    assert_allclose(solution, np.linalg.solve(matrix, b), atol=1e-4)
    assert not conjugate_gradient(lambda x: matrix @ x, jnp.zeros(6), 20).any()


def test_the_fisher_product_is_the_hessian_of_the_kl():
    rng = np.random.default_rng(0)
    agent = tenon.Agent(Cue, tenon.TRPO(hidden=(5,), distribution="beta"), env_kwargs=MIXED)
    weights, unravel = ravel_pytree(learners(agent)[0].policy.actor)
    weights, vector = 0.5 * rng.standard_normal((2, len(weights)), np.float32)
    view = View((rng.standard_normal((9, 2, 3), np.float32),), None)

    @jax.jit
    def both():
        def kl(moved):
            return unravel(weights)(view).kl(unravel(moved)(view)).mean()

        ours = fisher_product(unravel(weights), view, jnp.ones(9, bool))(vector)
        return ours, jax.jvp(jax.grad(kl), (weights,), (vector,))[1]

    assert_allclose(*both(), atol=1e-4)


@pytest.mark.parametrize("distribution", quick_only(["gaussian", "squashed", "beta"], "gaussian"))
def test_every_update_holds_the_kl_limit(distribution):
    """With this little damping and this wide a limit, the quadratic model is often far off."""
    settings = small("TRPO", distribution=distribution, max_kl=0.2, cg_damping=1e-4)
    metrics = history(tenon.Agent(Cue, settings, env_kwargs=MIXED), 2000)
    assert 0.1 < max(each["kl"] for each in metrics) <= 0.2
    assert any(0 < each["step_share"] < 1 for each in metrics)


class Alive(gym.Env):
    """Its episodes take 50 steps, whatever is done."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def __init__(self, reward=1.0, terminates=False):
        self.reward, self.terminates = reward, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        ends = self.steps == 50
        return self.np_random.random(2, np.float32), self.reward, ends and self.terminates, ends, {}


MASTERED = {
    "mastered": ("TRPO", {}, {}, False),
    "terminating": ("TRPO", {"terminates": True}, {}, True),
    "penalized": ("TRPO", {"reward": -1.0}, {}, True),
    "short": ("TRPO", {}, {"rollout_steps": 16}, True),
    "turned off": ("TRPO", {}, {"rest_when_mastered": False}, True),
    "PPO": ("PPO", {}, {}, True),
}


@pytest.mark.parametrize("case", quick_only(MASTERED, "mastered", "terminating", "PPO"))
def test_a_rollout_without_a_failure_trains_only_the_critic(case):
    name, task, settings, moves = case
    agent = tenon.Agent(Alive, small(name, **{"rollout_steps": 128} | settings), env_kwargs=task)
    (learner,) = learners(agent)
    before = learner.policy.actor, learner.state.critic
    agent.learn(1)
    pairs = zip(before, (learner.policy.actor, learner.state.critic), strict=True)
    assert [(ravel_pytree(a)[0] != ravel_pytree(b)[0]).any() for a, b in pairs] == [moves, True]


@pytest.mark.slow
def test_a_mastered_balance_lasts():
    """Without rest_when_mastered, this seed ended with a score of 584."""
    agent, metrics = tenon.Agent("InvertedPendulum-v5", tenon.TRPO(), seed=10), []
    agent.learn(500_000, evaluate_every=100_000, callback=metrics.append)
    assert min(each["evaluation_return"] for each in metrics if "evaluation_return" in each) > 950
