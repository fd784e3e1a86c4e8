"""What tests of several parts share."""

import os
import shlex
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest

import tenon
from examples.own_off_policy import REDQ
from tenon.cli.main import main
from tenon.envs.batch import AgentSpec
from tenon.envs.environment import Environment
from tenon.replay.transforms import n_step_returns
from tenon.rollout.collector import RolloutSpec
from tenon.rollout.players import BehaviourPlayer
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.settings import ALGORITHMS
from tenon.settings.algorithm import RLSettings, SequenceSpec
from tenon.spaces.interface import Interface

KINDS = {
    x.__name__: x for x in ALGORITHMS.values() if issubclass(x, RLSettings) and x is not tenon.APG
} | {"REDQ": REDQ}
NAMES = [name for name in KINDS if name != "REDQ"]
"""The built-in algorithms that learn from rewards in any environment."""
OFF_POLICY = [name for name, kind in KINDS.items() if hasattr(kind, "warmup_steps")]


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
    kind = KINDS[name]
    sizes = {"learning_rate": 3e-3}
    if name in OFF_POLICY:
        sizes |= {
            "hidden": (32, 32),
            "batch_size": 32,
            "warmup_steps": 256,
            "updates_per_step": 0.5,
        }
    elif hasattr(kind, "epochs"):
        sizes |= {"rollout_steps": 16, "epochs": 4}
    else:
        sizes |= {"rollout_steps": 4}
    own = {"TRPO": {"max_kl": 0.02}, "DQN": {"n_step": 1, "epsilon": 0.5}}
    return kind(**sizes | own.get(name, {}) | settings)


def quick_only(cases, *quick):
    """Parameters of which only some are in the quick tier. A mapping gives them their names."""
    named = cases if isinstance(cases, dict) else {case: case for case in cases}
    assert set(quick) <= named.keys()
    return [
        pytest.param(case, id=str(name), marks=() if name in quick else pytest.mark.slow)
        for name, case in named.items()
    ]


def compile_quickly(trains_long=False):
    """Small trainings spend most of their time compiling. These flags and a cache cut that.

    It must be called before JAX computes anything. Child processes inherit both.
    """
    flags = [
        f"--xla_backend_optimization_level={int(trains_long)}",
        "--xla_llvm_disable_expensive_passes=true",
        "--xla_cpu_parallel_codegen_split_count=1",
    ]
    # Later releases have dropped this flag, and XLA ends the process for one that it doesn't know.
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join(flags)
    cache = {
        "jax_compilation_cache_dir": str(Path(__file__).parents[1] / ".jax_cache"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in cache.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


def drawn(source, shape, n_step=1, gamma=1.0, span=None):
    rows = source.draw(shape, np.random.default_rng(0))
    return n_step_returns(source.steps(rows, span or SequenceSpec(), n_step), gamma)
