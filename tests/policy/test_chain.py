"""A link that is added to the chain once reaches every way of acting."""

import numpy as np
import pytest
from gymnasium import spaces

import tenon
from tenon.policy import chain
from tests.environments import Scripted
from tests.exports import Exports, needs_a_compiler
from tests.support import learners, small


@pytest.fixture(autouse=True)
def _a_link_that_sets_the_action(monkeypatch):
    def step(*arguments, real=chain.step):
        seen, rows, state = real(*arguments)
        first = np.arange(rows.shape[1])[None] == 0
        return seen, rows.__array_namespace__().where(first, 0.25, rows), state

    monkeypatch.setattr(chain, "step", step)


def valve():
    """A row of 0.25 means 62.5 here."""
    return Scripted(action_space=spaces.Box(0, 100, (1,)))


def settings(**others):
    # No other test has this width, so none shares a program that was compiled with the link.
    return small("SAC", hidden=(13,), warmup_steps=10**6, **others)


@pytest.mark.parametrize("history", [{}, {"frame_stack": 2}, {"memory": "gru"}], ids=str)
def test_it_reaches_training_and_every_call_that_acts(history):
    agent = tenon.Agent(env := valve(), settings(**history)).learn(1)
    batch, _ = agent.predict(np.zeros((3, 1)))
    agent.evaluate(1, env=(other := valve()))
    actions = [*env.actions, *other.actions, *batch, agent.act([0]), agent.explore([0])]
    assert len(actions) > 30
    assert set(np.ravel(actions)) == {62.5}


def test_it_reaches_a_compiled_rollout():
    (learner,) = learners(tenon.Agent("tenon/JaxPendulum-v0", settings()).learn(1))
    steps = next(learner.replay.steps(np.arange(8), learner.settings.span))
    assert set(steps.action.ravel()) == {0.25}


@needs_a_compiler
def test_it_reaches_both_exports():
    exports = Exports(tenon.Agent(valve, settings(frame_stack=2)))
    given = {name: np.zeros((1, *shape), np.float32) for name, shape in exports.inputs.items()}
    assert exports.onnx(given)["action"] == exports.c(given)["action"] == 62.5
