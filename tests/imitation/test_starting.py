from functools import cache

import gymnasium as gym
import numpy as np
import pytest

import tenon
from examples.cells import play
from tenon import BC, GAIL, TenonError, TenonWarning
from tests.support import NAMES, history, quick_only, small, weights
from tests.tasks import OBSERVATIONS, Cue, expert_episodes, grade_of

MIXED = {"observation": "Box", "action": "Dict and Tuple"}


@cache
def balancing_clone():
    expert = play(gym.make("CartPole-v1"), lambda seen: int(seen @ [0.1, 0.5, 3, 1] > 0), 5)
    return tenon.Agent("CartPole-v1", BC(expert)).learn(40_000)


@cache
def cue_clone(action, distribution="auto"):
    expert = tenon.Demonstrations(expert_episodes("Box", action))
    settings = BC(expert, distribution=distribution, hidden=(24,), learning_rate=3e-3)
    return tenon.Agent(Cue, settings, env_kwargs={"action": action}).learn(30_000)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_clones_score_does_not_collapse(name):
    settings = getattr(tenon, name)(handover_steps=6000)
    agent = tenon.Agent("CartPole-v1", settings, start_from=balancing_clone())
    first = weights(agent)
    scores = [agent.evaluate(8).mean]

    def evaluate_now_and_then(metrics):
        if metrics["steps"] >= 1500 * len(scores):
            scores.append(agent.evaluate(8).mean)

    # Far past the handover's end, and in one call, since the learning rate falls over the first.
    agent.learn(24_000, callback=evaluate_now_and_then)
    assert min(scores) > 450
    assert not np.array_equal(weights(agent), first)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("action", "distribution"),
    [("Dict and Tuple", "squashed"), ("partly bounded Box", "gaussian"), ("many choices", "auto")],
)
def test_every_algorithm_begins_with_the_same_choices(name, action, distribution):
    clone = cue_clone(action, distribution)
    agent = tenon.Agent(
        Cue, getattr(tenon, name)(), env_kwargs={"action": action}, start_from=clone
    )
    space, half_a_bin = Cue(action=action).action_space, 0.31 if name == "DQN" else 1e-4
    assert agent.algorithm.hidden == (24,)
    for state in range(5):
        seen = OBSERVATIONS["Box"].show(state)
        ours, theirs = (gym.spaces.flatten(space, each.act(seen)) for each in (agent, clone))
        assert ours == pytest.approx(theirs, abs=half_a_bin)


@pytest.mark.slow
def test_another_kind_of_network_is_cloned_and_that_is_said():
    with pytest.warns(TenonWarning, match="played for 16,384 steps and cloned"):
        values = tenon.Agent(
            Cue, small("DQN"), env_kwargs=MIXED, start_from=cue_clone(MIXED["action"])
        )
    values.save("values.tenon")
    again = tenon.Agent(Cue, tenon.DQN(), env_kwargs=MIXED, start_from="values.tenon")
    assert again.algorithm.epsilon == 0.05
    assert grade_of(again, **MIXED) == grade_of(values, **MIXED) > 0.9


@pytest.mark.parametrize("name", quick_only(NAMES, "DQN"))
def test_the_handover_resumes_exactly_also_under_gail(name):
    expert = tenon.Demonstrations(expert_episodes())
    settings = GAIL(expert, learner=name, rollout_steps=16, handover_steps=1500)
    unbroken = tenon.Agent(Cue, settings, start_from=cue_clone("Discrete")).learn(1100)
    unbroken.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=Cue)
    assert np.array_equal(weights(resumed.learn(600)), weights(unbroken.learn(600)))


def test_the_critic_learns_alone_at_first():
    settings = tenon.PPO(rollout_steps=16, handover_steps=512)
    metrics = history(tenon.Agent(Cue, settings, start_from=cue_clone("Discrete")), 640)
    assert [each["handover"] for each in metrics] == [0, 0, 0, 0.5, 1]
    assert [each["kl"] > 1e-9 for each in metrics] == [False, False, False, True, True]


def test_each_seat_starts_from_its_namesake():
    first = tenon.Agent("tenon/Market-v0", {"A": small("PPO"), "B": small("PPO")}).learn(1000)
    second = tenon.Agent("tenon/Market-v0", {"A": tenon.DQN(), "B": tenon.SAC()}, start_from=first)
    for name in "AB":
        for seen in np.ndindex(4, 4):
            assert second.act(seen, name=name) == first.act(seen, name=name)
    with pytest.raises(TenonError, match=r"would share a policy, but in .* they have 2"):
        tenon.Agent("tenon/Market-v0", tenon.PPO(), start_from=first)


def test_what_cannot_apply_is_refused():
    with pytest.raises(TenonError, match="was an unordered choice, and is a bounded value"):
        tenon.Agent("Pendulum-v1", tenon.PPO(), start_from=cue_clone("Discrete"))
    with pytest.raises(TenonError, match="handover_steps can't apply without start_from"):
        tenon.Agent(Cue, tenon.PPO(handover_steps=10))
