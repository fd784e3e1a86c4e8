"""Takes an agent through acting and an update, which are traced but never compiled."""

import jax
import numpy as np
import pytest

from tenon.learners import gail, logged_data, off_policy, offline, offline_rl, on_policy
from tenon.learners.statistics import fold_statistics
from tenon.policy.chain import CompiledPolicy, decide
from tenon.rollout.players import at_random


class _TracedError(Exception):
    pass


def form(tree):
    return jax.tree.map(lambda x: (x.shape, x.dtype), tree)


def traced_statistics(policy, trajectory, so_far, gamma):
    folded = jax.eval_shape(fold_statistics, policy, trajectory, so_far, gamma)
    assert form(folded) == form((policy, so_far))
    return policy, so_far


def trace(agent):
    """Real rollouts of random actions reach the update, whose state must keep its shapes."""
    with pytest.MonkeyPatch.context() as patches:
        _replace_the_programs(agent, patches)
        with pytest.raises(_TracedError):
            agent.learn(1)


def _replace_the_programs(agent, monkeypatch):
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

    tracing(on_policy, "update_on_a_rollout", 2, 1)
    tracing(off_policy, "replay_updates", 1, 1)
    tracing(offline_rl, "replay_updates", 1, 1)
    tracing(offline, "updates", 2, 0)
    tracing(gail, "_train", 1, 0)
    monkeypatch.setattr(gail, "_logits", logits)
    for module in (on_policy, off_policy):
        monkeypatch.setattr(module, "folded_statistics", traced_statistics)
    monkeypatch.setattr(CompiledPolicy, "__call__", act)
    monkeypatch.setattr(logged_data, "with_statistics_of_log", lambda log, policy, _: policy)
