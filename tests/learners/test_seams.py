"""What later features rest on: a trainer without an environment, extras, hooks, traced numbers."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tenon
from examples.own_off_policy import REDQ
from tenon import TenonError
from tenon.replay.trajectory import Trajectory, View
from tenon.resolving.draft import Task
from tenon.seats.learning import LearningSeat
from tenon.seats.seat import Assignment
from tenon.spaces.interface import SpacePair
from tenon.training.trainer import Trainer
from tests.environments import Drifting, Scripted
from tests.home_made import Script
from tests.support import KINDS, drawn, history, learners, small


def test_a_trainer_learns_from_transitions_with_no_environment():
    pair, rng = SpacePair(spaces.Discrete(1), spaces.Discrete(2)), np.random.default_rng(0)
    seat = LearningSeat.new(
        Assignment("", [None]), small("DQN", warmup_steps=64), Task(pair, 1), rng
    )
    trainer = Trainer([seat], 0)
    view, yes = View((np.zeros((128, 1), np.int32),), None), np.ones((128, 1), bool)
    while not trainer.has_a_report:
        action = rng.integers(2, size=(128, 1, 1)).astype(np.float32)
        reward = action[..., 0]
        steps = Trajectory(view, action, action, 0 * reward, reward, view, yes, yes, ~yes, yes)
        trainer.take(128, [steps], trainer.rng())
    metrics = trainer.report(0, 1.0, {})
    assert (metrics["steps"], metrics["gradient_steps"]) == (512, 224)
    assert (
        trainer.seats[0].player(True).behaviour(View((np.zeros(1, np.int32),), None), rng)[0, 0]
        == 1
    )


@dataclass(frozen=True, kw_only=True)
class Costed(REDQ):
    info_keys = ("cost",)


def costly():
    return Scripted(
        length=3, info=lambda env: {"cost": 10 * env.time, "other": 0} if env.time else {}
    )


class CostlyGame(Script):
    def __init__(self):
        super().__init__([("A", {}, {})] * 2 + [("A", {}, {"A": "cut", "B": "cut"})])

    def step(self, action):
        super().step(action)
        self.infos["A"] = {"cost": 10 * self.time}


PLACES = {
    "copies": lambda: costly,
    "a game": lambda: CostlyGame,
    **{x.value: lambda x=x: SyncVectorEnv([costly] * 8, autoreset_mode=x) for x in AutoresetMode},
}


@pytest.mark.parametrize("make", PLACES.values(), ids=PLACES)
def test_numbers_from_info_reach_a_batch_as_discounted_sums(make):
    agent = tenon.Agent(env := make(), Costed(hidden=(), warmup_steps=10**6)).learn(1)
    agent.save("agent.tenon")
    (learner,) = learners(tenon.load("agent.tenon", env=env, parts={"algorithm": Costed}))
    batch = drawn(learner.replay, (200,), n_step=2, gamma=0.5)
    pairs = set(zip(batch.view.observation[0][:, 0], batch.extras["cost"], strict=True))
    # A window that reaches the newest step has only one.
    assert {(0, 20), (1, 35), (2, 30)} <= pairs <= {(0, 20), (1, 35), (2, 30), (0, 10), (1, 20)}


def test_a_key_that_info_lacks_is_an_error_that_lists_the_others():
    env = Scripted(info=lambda _: {"costs": 1, "other": 0})
    with pytest.raises(TenonError, match=r"info has no 'cost'.*are: costs, other"):
        tenon.Agent(env, Costed(hidden=())).learn(1)
    with pytest.raises(TenonError, match="info has no 'cost'"):
        tenon.Agent("tenon/JaxCartPole-v0", Costed(hidden=()))


def test_a_hook_adds_metrics_for_those_after_it_and_may_stop_the_run():
    def add(metrics):
        metrics["twice"] = 2 * metrics["steps"]
        return metrics["iteration"] < 2

    agent = tenon.Agent(Drifting, small("PPO"))
    agent._hooks.append(lambda target: nullcontext(add))
    assert [each["twice"] for each in history(agent, 10_000)] == [256, 512]


@pytest.mark.parametrize("name", KINDS)
def test_other_numbers_compile_nothing(name, caplog):
    first = small(name)
    others = {"learning_rate": tenon.Linear(1e-3, 1e-4), "gamma": 0.8, "max_grad_norm": 3}
    others |= {x: 0.3 for x in ("tau", "clip", "gae_lambda", "temperature") if hasattr(first, x)}
    tenon.Agent(Drifting, first).learn(1)
    with jax.log_compiles():
        tenon.Agent(Drifting, replace(first, **others), seed=1).learn(1)
        assert not caplog.records
        jax.jit(lambda x: x + 1)(1)
        assert caplog.records
