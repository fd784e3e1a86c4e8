"""What tests of several parts share."""

import jax
import numpy as np

import tenon
from tenon.collection.collector import Collector
from tenon.collection.environment import Environment
from tenon.spaces.interface import Interface


def small_ppo(**settings):
    """Tests that use the same settings on the same spaces share one compilation."""
    return tenon.PPO(**{"rollout_steps": 16, "epochs": 4, "learning_rate": 3e-3} | settings)


def weights(agent):
    return np.concatenate(
        [np.ravel(x) for x in jax.tree.leaves(agent._run.training.learner.policy)]
    )


def history(agent, steps):
    metrics = []
    agent.learn(steps, callback=metrics.append)
    return metrics


def first_option(view, rng):
    return np.zeros((len(view.observation[0]), 3), np.float32)


def collector_in(env, copies=2):
    environment = Environment(env)
    source = environment.open(Interface(*environment.spaces(), tenon.PPO()), copies, None)
    collector = Collector(first_seed=0)
    collector.enter(source, restore=True)
    return collector


def collect(env, length, copies=2, behaviour=first_option):
    return collector_in(env, copies).collect(behaviour, length, np.random.default_rng(0))
