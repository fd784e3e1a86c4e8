"""What tests of several parts share."""

import os
import shlex

import jax
import numpy as np
import psutil

import tenon
from tenon.cli.main import main
from tenon.data.transforms import n_step_returns
from tenon.envs.batch import AgentSpec
from tenon.envs.environment import Environment
from tenon.rollout.collector import RolloutSpec
from tenon.rollout.players import BehaviourPlayer
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.interface import Interface

NAMES = ["PPO", "TRPO", "SAC", "DQN"]


def small_ppo(**settings):
    """Tests that use the same settings on the same spaces share one compilation."""
    return small("PPO", **settings)


def learners(agent):
    return [seat.learner for seat in agent._run.seating.learning]


def weights(agent):
    policies = [learner.policy for learner in learners(agent)]
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(policies)])


def history(agent, steps):
    metrics = []
    agent.learn(steps, callback=metrics.append)
    return metrics


def timeless(metrics):
    return [{key: each[key] for key in each if "second" not in key} for each in metrics]


def command(line):
    return main(shlex.split(line))


def children():
    """Those that Tenon has started, which multiprocessing's own tracker is not."""
    return [x for x in psutil.Process().children() if "spawn_main" in " ".join(x.cmdline())]


def first_option(view, rng):
    return np.zeros((len(view.observation[0]), 3), np.float32)


def collecting(env, length, copies=2, behaviour=first_option):
    """A collector, and a function that gives its next trajectory."""
    environment = Environment(env)
    interface = Interface(*environment.spaces()[None], tenon.PPO())
    orders = [RolloutSpec([None], length)]
    collector = SingleAgentCollector(0, orders)
    collector.enter(environment.open({None: AgentSpec(interface)}, copies), restore=True)
    players = {None: BehaviourPlayer(behaviour, interface.actions, deterministic=True)}

    def next_trajectory(steps=length):
        orders[0] = RolloutSpec([None], steps)
        return collector.collect(lambda _: players, None)[1][0]

    return collector, next_trajectory


def collect(*arguments, **options):
    return collecting(*arguments, **options)[1]()


def small(name, **settings):
    """Any algorithm, at a size that learns a small task in a few thousand steps."""
    replay = {"hidden": (32, 32), "batch_size": 32, "warmup_steps": 256, "learning_rate": 3e-3}
    sizes = {
        "PPO": {"rollout_steps": 16, "epochs": 4, "learning_rate": 3e-3},
        "TRPO": {"rollout_steps": 16, "epochs": 4, "learning_rate": 3e-3, "max_kl": 0.02},
        "SAC": replay | {"updates_per_step": 0.5},
        "DQN": replay | {"updates_per_step": 0.5, "n_step": 1, "epsilon": 0.5},
    }
    return getattr(tenon, name)(**sizes[name] | settings)


def compile_quickly():
    """Small trainings spend most of their time compiling, and these flags halve it.

    It must be called before JAX computes anything. Child processes inherit it.
    """
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
    )


def drawn(source, shape, n_step=1, gamma=1.0, span=SequenceSpec()):  # noqa: B008  It is a tuple.
    rows = source.draw(shape, np.random.default_rng(0))
    return n_step_returns(source.steps(rows, span, n_step), gamma)
