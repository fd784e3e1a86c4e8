"""An addition reaches every algorithm and is saved with it, and sources share a batch."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from jax.tree_util import Partial
from numpy.testing import assert_array_equal

import tenon
from tenon import learners as package
from tenon.learners.additions import Addition, RewardAddition
from tenon.replay.sources import Draw, shares_of
from tenon.settings.algorithm import SequenceSpec
from tests.environments import Scripted
from tests.support import KINDS, history, learners, quick_only, small, weights


def bandit():
    """Action 0 earns 1, and action 1 earns nothing."""
    return Scripted(length=1, reward=lambda _, action: 1.0 - action, observe=lambda _: np.zeros(1))


def added(monkeypatch, make):
    monkeypatch.setattr(package, "_additions", lambda learner, rng: [make(learner.interface)])


def _unlikelihood(weight, algorithm, actor, batch):
    return -weight * actor(batch.view).log_likelihood(0 * batch.action + 1)


class Pull(Addition):
    """Pulls the policy toward action 1."""

    name = "pull"

    def loss_term(self, scheduled):
        return Partial(_unlikelihood, np.float32(100))


class Bonus(RewardAddition):
    """Pays for action 1. Its one weight is the amount, which grows with every rollout, up to 3."""

    name = "bonus"

    def __init__(self, interface):
        super().__init__(interface, SequenceSpec())
        self.amount = 0.0

    def learn(self, owner, rollout, scheduled, rng):
        super().learn(owner, rollout, scheduled, rng)
        self.amount = min(self.amount + 0.5, 3.0)

    def rewards(self, steps):
        return np.float32(self.amount) * steps.action[..., 0]

    def report(self):
        return {"bonus": self.amount}

    def snapshot(self):
        return super().snapshot() | {"amount": self.amount}

    def restore(self, snapshot):
        super().restore(snapshot)
        self.amount = snapshot["amount"]


def offline(name):
    episode = {"observations": [[0.0], [0.0]], "actions": [0], "rewards": [1], "terminated": True}
    return getattr(tenon, name)(tenon.Demonstrations([episode] * 50), hidden=(8,))


@pytest.mark.parametrize("name", quick_only([*KINDS, "BC", "IQL"], "PPO", "TRPO", "DQN", "BC"))
def test_a_loss_term_moves_the_policy_of_every_algorithm(name, monkeypatch):
    settings = small(name) if name in KINDS else offline(name)
    assert tenon.Agent(bandit, settings).learn(1024).act([0]) == 0
    added(monkeypatch, lambda _: Pull())
    assert tenon.Agent(bandit, settings).learn(1024).act([0]) == 1


@pytest.mark.parametrize("name", quick_only([*KINDS], "PPO", "DQN"))
def test_a_reward_is_added_for_every_algorithm_and_resumes_exactly(name, monkeypatch):
    added(monkeypatch, Bonus)
    agent = tenon.Agent(bandit, small(name)).learn(256)
    agent.save("agent.tenon")
    parts = {"algorithm": KINDS[name]} if name == "REDQ" else None
    resumed = tenon.load("agent.tenon", env=bandit, parts=parts).learn(2048)
    last = history(agent, 2048)[-1]
    assert_array_equal(weights(resumed), weights(agent))
    assert (agent.act([0]), last["bonus"]) == (1, 3)
    assert last["episode_return"] <= 1


def test_replay_holds_the_environments_rewards_so_that_none_is_added_twice(monkeypatch):
    added(monkeypatch, Bonus)
    (learner,) = learners(tenon.Agent(bandit, small("DQN")).learn(1024))
    batch = learner._draw(4, 4, {}, np.random.default_rng(0))[1][1]
    assert set(zip(batch.action.ravel(), batch.reward.ravel(), strict=True)) == {(0, 1), (1, 3)}


def test_a_further_source_fills_its_share_of_each_batch():
    def trained(reward):
        env = Scripted(action_space=spaces.Discrete(2), length=1, reward=lambda *_: reward)
        return learners(tenon.Agent(env, small("DQN", warmup_steps=10**6)).learn(512))[0]

    learner, other = trained(1.0), trained(2.0).replay

    def draw(shape, rng):
        return Draw(other, other.draw(shape, rng), np.ones(shape, np.float32))

    learner.sources.append(SimpleNamespace(share=0.25, draw=draw))
    batch = learner._draw(4, 4, {}, np.random.default_rng(0))[1][1]
    assert (batch.reward == 2).mean(-1).tolist() == [0.25] * 4


def test_the_shares_of_a_batch_always_add_up():
    rng = np.random.default_rng(0)
    for _ in range(500):
        size, collected = int(rng.integers(1, 300)), int(rng.integers(3000))
        shares = rng.dirichlet(np.ones(rng.integers(2, 5)))[1:]
        own, *others = shares_of(size, [SimpleNamespace(share=x) for x in shares], collected)
        assert own + sum(others) == size
        assert 0 <= own <= collected / 8
        assert np.abs(others - shares / shares.sum() * (size - own)).max() <= 1
