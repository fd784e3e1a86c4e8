"""Rules that have state, such as a controller's integral."""

import threading

import gymnasium as gym
import pytest
from gymnasium import spaces

import tenon
from tests.environments import Scripted


class Counter:
    def __init__(self):
        self.count, self.resets = 99, 0

    def __call__(self, observation):
        self.count += 1
        return self.count

    def reset(self):
        self.count, self.resets = 0, self.resets + 1


def paying_the_action():
    return Scripted(action_space=spaces.Discrete(200), reward=lambda env, action: float(action))


@pytest.mark.parametrize(
    ("env", "num_envs"),
    [
        (paying_the_action, None),
        (paying_the_action, 3),
        (lambda: gym.vector.SyncVectorEnv([paying_the_action] * 2), None),
    ],
)
@pytest.mark.parametrize("as_a_method", [False, True])
def test_each_episode_begins_with_a_reset_and_has_a_state_of_its_own(env, num_envs, as_a_method):
    rule = Counter()
    agent = tenon.Agent(env, rule.__call__ if as_a_method else rule, num_envs=num_envs)
    assert agent.evaluate(4).returns == agent.evaluate(4).returns == [1 + 2 + 3 + 4 + 5] * 4


def test_episodes_one_after_another_are_played_by_the_users_own_object():
    tenon.Agent(paying_the_action, rule := Counter()).evaluate(3)
    assert rule.resets == 3


def test_acting_follows_reset_and_is_apart_from_an_evaluation():
    agent = tenon.Agent(paying_the_action, Counter())
    assert [agent.act([0]), agent.evaluate(1).mean, agent.act([0])] == [1, 15, 2]
    agent.reset()
    assert [agent.act([0]), agent.predict([0])[0]] == [1, 2]
    assert agent.predict([0], episode_start=True)[0] == 1


def test_agents_that_share_a_rule_do_not_share_its_state():
    class Watchful:
        def reset(self):
            self.names = set()

        def __call__(self, observation, name):
            self.names.add(name)
            assert len(self.names) == 1
            return 0

    agent = tenon.Agent("tenon/Market-v0", {"*": Watchful()})
    assert agent.evaluate(3) == agent.evaluate(3)


@pytest.mark.parametrize("holds_a_lock", [False, True])
def test_a_rule_that_cannot_be_copied_is_warned_of_where_it_needs_to_be(holds_a_lock):
    rule = Counter() if holds_a_lock else lambda observation: 0
    vars(rule).update({"lock": threading.Lock()} if holds_a_lock else {"reset": lambda: None})
    tenon.Agent(paying_the_action, rule).evaluate(2)
    with pytest.warns(tenon.TenonWarning, match="they share its state"):
        tenon.Agent(paying_the_action, rule, num_envs=2).evaluate(2)


def test_a_reset_that_is_not_for_a_rules_episodes_is_left_alone():
    class Controller(Counter):
        def reset(self, setpoint):
            raise AssertionError

    assert tenon.Agent(paying_the_action, Controller().__call__).evaluate(1).mean == 510
    source = tenon.Agent("CartPole-v1", tenon.PPO())
    assert tenon.Agent("CartPole-v1", source.act, num_envs=4).evaluate(4) == source.evaluate(4)
