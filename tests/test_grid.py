"""Cells in which every two of the grid's values meet: traced, and in the slow tier trained."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import tenon
from tenon.learners import gail, logged_data, off_policy, offline, offline_rl, on_policy
from tenon.policy.chain import CompiledPolicy, decide
from tenon.rollout.players import at_random
from tests.grid import (
    ALGORITHMS,
    CELLS,
    EXTRA_CELLS,
    PASS_MARK,
    VARYING_CELLS,
    VARYING_KINDS,
    Cell,
    grade,
    pairwise,
    settings_of,
    task_of,
)
from tests.tasks import Cue

AWKWARD = [
    Cell(algorithm, observation, action, None, True)
    for algorithm in ALGORITHMS
    for observation, action in [
        ("Box near 1e6", "partly bounded Box"),
        ("bytes", "many choices"),
        ("large Discrete", "integer Box"),
    ]
]


# Each algorithm meets each kind of varying size and each extra, and those two meet each other.
FURTHER = pairwise(
    [cell for cell in EXTRA_CELLS if cell.observation in VARYING_KINDS],
    ("algorithm", "observation", "extra"),
) + [cell for cell in VARYING_CELLS if (cell.observation, cell.action) == ("Box", "OneOf")]


HARDEST = [
    Cell("SAC", "Graph", "MultiBinary", None, True, "gru"),
    Cell("GAIL", "Text", "MultiBinary", None, True, "lstm", "PPO"),
    Cell("GAIL", "picture", "Box", "beta", True),
]
PAIRWISE = pairwise(CELLS) + FURTHER


class _TracedError(Exception):
    pass


def form(tree):
    return jax.tree.map(lambda x: (x.shape, x.dtype), tree)


@pytest.mark.parametrize("cell", PAIRWISE, ids=str)
def test_acting_and_an_update_keep_their_shapes(cell, monkeypatch):
    """Real rollouts of random actions reach the update, which is traced but never compiled."""
    settings = settings_of(cell, random_episodes=20)
    replays = hasattr(getattr(settings, "learner", settings), "warmup_steps")
    early = {"warmup_steps": 0} if replays else {}
    monkeypatch.setattr(logged_data, "with_statistics_of_log", lambda log, policy, _: policy)
    agent = tenon.Agent(Cue, replace(settings, **early), env_kwargs=task_of(cell))
    (seat,) = agent._run.seating.learning
    policy, chance, rows = seat.policy, at_random(seat.interface.actions), []

    def act(self, view, rng):
        if not rows:
            noise = np.zeros((8, policy.actor.head.noise_size), np.float32)
            rows.append(np.zeros(jax.eval_shape(decide, policy, view, noise).shape, "f"))
        actions = chance.behaviour(view, rng)
        return np.hstack([actions, rows[0][:, actions.shape[1] :]])

    def tracing(module, name, state_in, state_out):
        function = getattr(module, name)

        def trace(*arguments):
            results = function.eval_shape(*arguments)
            assert form(results[state_out]) == form(arguments[state_in])
            assert {x.shape for x in results[-1].values()} == {()}
            if module is not gail:
                raise _TracedError
            return arguments[state_in], {"finite": True}

        monkeypatch.setattr(module, name, trace)

    def logits(state, batches, real=gail._logits):
        return np.zeros(real.eval_shape(state, batches).shape, np.float32)

    tracing(on_policy, "_update", 2, 1)
    tracing(off_policy, "replay_updates", 1, 1)
    tracing(offline_rl, "replay_updates", 1, 1)
    tracing(offline, "updates", 2, 0)
    tracing(gail, "_train", 1, 0)
    monkeypatch.setattr(gail, "_logits", logits)
    monkeypatch.setattr(off_policy, "_fold", lambda policy, _, before, gamma: (policy, before))
    monkeypatch.setattr(CompiledPolicy, "__call__", act)
    with pytest.raises(_TracedError):
        agent.learn(1)


@pytest.mark.slow
@pytest.mark.parametrize("cell", [*dict.fromkeys(PAIRWISE + AWKWARD + HARDEST)], ids=str)
def test_it_learns(cell):
    assert grade(cell) >= PASS_MARK
