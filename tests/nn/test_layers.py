"""Normalized layers, and weights on a sphere."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon
from tenon.nn.layers import MLP
from tenon.nn.optimizer import Adam
from tests.recorded import FIXTURES
from tests.support import learners, quick_only, small
from tests.tasks import OBSERVATIONS, Cue


def lengths(mlp):
    return np.concatenate([np.linalg.norm(layer.weight, axis=0) for layer in mlp.hidden])


def networks(agent):
    (learner,) = learners(agent)
    nodes = jax.tree.leaves((learner.policy, learner.state), lambda x: isinstance(x, MLP))
    return [node for node in nodes if isinstance(node, MLP)]


@pytest.mark.parametrize("weight_norm", [True, False])
def test_a_step_ends_with_each_hidden_unit_back_on_its_sphere(weight_norm):
    mlp = MLP(3, (5,), 2, "relu", np.random.default_rng(0), 1.0, True, weight_norm)
    adam, slope = Adam(0.1), jax.tree.map(np.ones_like, mlp)
    new, _ = jax.jit(adam.descend)(mlp, slope, adam.init(mlp))
    stepped = np.array(mlp.hidden[0].weight) - 0.1
    expected = stepped / np.linalg.norm(stepped, axis=0) if weight_norm else stepped
    assert_allclose(new.hidden[0].weight, expected, atol=1e-5)
    assert_allclose(new.output.weight, np.array(mlp.output.weight) - 0.1, atol=1e-5)
    assert np.allclose(lengths(mlp), 1) == weight_norm


@pytest.mark.parametrize("name", quick_only(["SAC", "TD3", "DQN", "REDQ"], "SAC"))
def test_only_normalized_layers_are_kept_on_spheres(name):
    every = networks(tenon.Agent(Cue, small(name, weight_norm=True)).learn(1))
    # A target network is a mean of points on the sphere, and so lies a little inside it.
    on_spheres = [mlp for mlp in every if np.allclose(lengths(mlp), 1, atol=1e-5)]
    assert all(mlp.layer_norm for mlp in on_spheres)
    assert len(on_spheres) == {"DQN": 1}.get(name, 3)


def test_a_single_input_keeps_its_size_through_the_norm():
    mlp = MLP(1, (64,), 16, "relu", np.random.default_rng(0), 1.0, True, True)
    near, far = np.array(mlp(np.float32([[1], [2]])))
    assert np.linalg.norm(far - near) > 0.15 * np.linalg.norm(near)


def test_weights_without_a_norm_after_them_are_not_put_on_spheres():
    with pytest.raises(tenon.TenonError, match="weight_norm belongs to layer_norm"):
        tenon.DQN(weight_norm=True, layer_norm=False)


def test_critics_have_widths_of_their_own():
    agent = tenon.Agent(Cue, tenon.TD3(hidden=(3,), critic_hidden=(5, 7)))
    assert sorted(len(lengths(mlp)) for mlp in networks(agent)) == [3] * 2 + [12] * 4


@pytest.mark.parametrize("file", ["format-1/sac.tenon", "format-4/td3.tenon"])
def test_older_agents_keep_their_plain_networks(file):
    agent = tenon.load(FIXTURES / file)
    assert agent.algorithm.value_atoms is None
    assert agent.algorithm.policy_delay == (1 if "sac" in file else 2)
    assert not learners(agent)[0].policy.actor.torso.layer_norm
    assert not any(mlp.weight_norm for mlp in networks(agent))


def test_a_normalized_actor_is_handed_from_one_algorithm_to_the_next_as_it_is():
    agent, seen = tenon.Agent(Cue, small("SAC")).learn(1), OBSERVATIONS["Box"].show(0)
    outputs = networks(agent)[0]
    for kind in (tenon.TD3, tenon.PPO, tenon.SAC, tenon.DQN):
        action, agent = agent.act(seen), tenon.Agent(Cue, kind(), start_from=agent)
        assert agent.act(seen) == action
        torso = networks(agent)[0]
        assert torso.layer_norm
        assert torso.weight_norm == (kind is tenon.TD3)
        assert_allclose(torso.hidden[1].weight, outputs.hidden[1].weight)
