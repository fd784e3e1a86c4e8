"""Each departure from a paper changes what it should, and its switch takes that away."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tenon
from tenon.algorithms.algorithm import algorithm_for
from tenon.distributions.basic import Categorical, Gaussian, Product
from tenon.distributions.deterministic import with_noise
from tenon.replay.batch import Batch
from tenon.replay.trajectory import View
from tests.environments import Scripted
from tests.support import learners
from tests.tasks import Cue, expert_episodes


def coding(name, action_space, **settings):
    agent = tenon.Agent(
        Scripted(action_space=action_space), getattr(tenon, name)(hidden=(), **settings)
    )
    return learners(agent)[0].state.critic.coding


@pytest.mark.parametrize("name", ["SAC", "TD3"])
@pytest.mark.parametrize("on", [True, False])
def test_the_pull_leads_to_a_best_combination_whose_neighbours_are_worse(name, on):
    switches, values = (
        coding(name, spaces.MultiBinary(2), pull_to_best=on),
        jnp.array([[1.0, -1, -1, 3]]),
    )

    def expected(logits):
        policy = Product((Categorical.bernoulli(logits),))
        _, chances, _ = switches.of_policy(policy, jnp.zeros((1, 4)))
        return switches.expectation(policy, chances, values)[0]

    value, slope = jax.jit(jax.value_and_grad(expected))(jnp.full((1, 2), -np.log(9), jnp.float32))
    # Each switch is on a tenth of the time, and the best combination leads the usual one by 2.
    assert value == pytest.approx(0.81 - 0.18 + 0.03)
    assert_allclose(slope, 0.09 * (0.1 * 4 - 0.9 * 2) + on * 2 * 0.9, rtol=1e-5)


@pytest.mark.parametrize("on", [True, False])
def test_the_push_restores_a_gradient_where_a_policy_has_lost_it(on):
    parts = coding("SAC", spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1)]), saturation_push=on)

    def entropy(logit, mean):
        choice = Categorical.bernoulli(jnp.full((1, 1), logit))
        policy = Product((choice, Gaussian(jnp.full((1, 1), mean), jnp.zeros((1, 1)))))
        return parts.of_policy(policy, jnp.full((1, 3), 0.5))[2].sum()

    slopes = jax.jit(jax.grad(entropy, (0, 1)))(30.0, 1.5)
    assert_allclose(slopes, on * np.array([-0.5, -0.5 / 0.25**2]), atol=1e-5)


@pytest.mark.parametrize("on", [True, False])
def test_the_push_brings_a_deterministic_actor_back_from_a_flat_tanh(on):
    settings = tenon.TD3(hidden=(), saturation_push=on)
    (learner,) = learners(tenon.Agent(Scripted(action_space=spaces.Box(-1, 1, (3,))), settings))

    def entropy(outputs):
        policy = with_noise(learner.policy.actor.head(outputs, None))
        return learner.state.critic.coding.of_policy(policy, jnp.full((1, 3), 0.5))[2].sum()

    assert_allclose(jax.grad(entropy)(jnp.array([[-20, 2.6, 2.7]])), [[on, 0, -on]], atol=1e-6)


def test_gail_eases_its_penalty_for_categories_and_explores_among_several_choices():
    def resolved(action_space, **settings):
        expert = [{"observations": [0], "actions": [action_space.sample()], "terminated": True}]
        settings = tenon.GAIL(tenon.Demonstrations(expert), discriminator_hidden=(), **settings)
        env = Scripted(spaces.Discrete(2), action_space, observe=lambda _: 0)
        return learners(tenon.Agent(env, settings))[0]

    def penalty(**settings):
        learner = resolved(spaces.Discrete(2), **settings)
        state = learner.additions[0].state
        network = jax.tree.map(jnp.ones_like, state.network)
        batch = Batch(View((np.zeros(1, np.int32),), None), np.zeros((1, 1), np.float32))
        features = network.features(state.normalizer, batch)
        return algorithm_for(learner.all_settings).at({})._squared_slope(network, *features)[0]

    assert penalty(category_penalty_share=1) == pytest.approx(100 * penalty()) == 2
    assert resolved(spaces.Discrete(2)).all_settings.gradient_penalty == 1
    assert resolved(spaces.MultiBinary(2)).all_settings.gradient_penalty == 0.1
    assert resolved(spaces.MultiBinary(2), gradient_penalty=1).all_settings.gradient_penalty == 1
    assert resolved(spaces.Discrete(2)).settings.entropy_bonus is None
    assert resolved(spaces.MultiBinary(2)).settings.entropy_bonus == 0.2
    assert resolved(spaces.MultiBinary(2), entropy_bonus=None).settings.entropy_bonus is None


@pytest.mark.parametrize("on", [True, False])
def test_the_discriminators_learnt_features_cannot_grow(on):
    task = {"observation": "picture", "action": "Box"}
    expert = tenon.Demonstrations(expert_episodes(**task))
    (learner,) = learners(tenon.Agent(Cue, tenon.GAIL(expert, bound_features=on), env_kwargs=task))
    (gail,) = learner.additions
    network = jax.tree.map(lambda x: 10 * x, gail.state.network)
    batch = Batch(gail.dataset.view.rows(slice(1)), np.float32([[0.25, -1]]))
    features = jax.jit(type(network).features)(network, gail.state.normalizer, batch)[0][0]
    assert (np.linalg.norm(features[:-2]) == pytest.approx(6, rel=1e-3)) == on
    assert features[-2:].tolist() == [0.25, -1]


@pytest.mark.parametrize("on", [True, False])
def test_a2c_is_pushed_back_toward_an_option_that_it_has_given_up(on):
    settings = tenon.A2C(hidden=(), saturation_push=on, learning_rate=0.5, rollout_steps=1)
    agent = tenon.Agent(Scripted(action_space=spaces.Discrete(2)), settings)
    (learner,) = learners(agent)
    lead = jnp.array([60.0, 0.0])
    learner.policy = eqx.tree_at(lambda x: x.actor.torso.output.bias, learner.policy, lead)
    with warnings.catch_warnings(action="ignore", category=tenon.TenonWarning):
        agent.learn(1)
    assert (np.ptp(learner.policy.actor.torso.output.bias) < 20) == on
