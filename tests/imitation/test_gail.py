import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenon
from examples.cells import play
from tenon import GAIL, Demonstrations, TenonError
from tenon.losses.adversarial import absorbing_reward
from tenon.replay.batch import Batch
from tenon.replay.trajectory import View
from tests.environments import Drifting
from tests.support import NAMES, history, learners, quick_only, small, weights
from tests.tasks import Cue, expert_episodes, grade_of


class Corridor(gym.Env):
    """Going right ends the episode, after three to five steps. It pays for dawdling."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = int(self.np_random.integers(3)), 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = max(self.place + 2 * int(action) - 1, 0), self.time + 1
        return self.place, 1.0, self.place == 5, self.time == 50, {}


def drifting_expert():
    return play(Drifting(), lambda seen: np.clip(1000 - seen[:1], -2, 2), 5)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_learns_to_finish(name):
    agent = tenon.Agent(Corridor, GAIL(play(Corridor(), lambda _: 1, 10), learner=small(name)))
    assert max(agent.learn(4000).evaluate(20).lengths) == 5


@pytest.mark.slow
def test_it_falls_over_as_the_expert_does():
    expert = play(gym.make("CartPole-v1"), lambda _: 0, 10)
    # Falling either way ends an episode, so the discriminator must keep pace with the learner.
    pace = {"discriminator_learning_rate": 3e-3, "discriminator_interval": 4}
    agent = tenon.Agent("CartPole-v1", GAIL(expert, learner=small("PPO"), **pace)).learn(10_000)
    sampled = np.concatenate([each["actions"] for each in agent.record(50, deterministic=False)])
    assert np.mean(sampled == 0) > 0.95


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_the_environments_reward_is_reported_and_never_learnt_from(name):
    def scrambled():
        return gym.wrappers.TransformReward(Drifting(), lambda reward: 500 + np.sin(99 * reward))

    settings = GAIL(drifting_expert(), learner=small(name))
    plain, other = tenon.Agent(Drifting, settings), tenon.Agent(scrambled, settings)
    assert (
        history(plain, 1000)[-1]["episode_return"] < 0 < history(other, 1000)[-1]["episode_return"]
    )
    assert_array_equal(weights(plain), weights(other))


@pytest.mark.parametrize("name", quick_only(NAMES, "PPO", "DQN"))
def test_resuming_is_exact_and_needs_no_file(name):
    drifting_expert().save("expert.npz")
    settings = GAIL("expert.npz", learner=small(name), discriminator_interval=20)
    unbroken, broken = (tenon.Agent(Drifting, settings).learn(600) for _ in range(2))
    Path("expert.npz").unlink()
    broken.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=Drifting)
    assert_array_equal(weights(resumed.learn(600)), weights(unbroken.learn(600)))
    assert resumed.algorithm == unbroken.algorithm


def test_replay_pays_what_the_present_discriminator_says():
    agent = tenon.Agent(Drifting, GAIL(drifting_expert(), learner=small("DQN"))).learn(1000)
    (learner,) = learners(agent)
    scheduled = agent._run.seating.learning[0].scheduled(agent.steps)
    _, (_, batch, *_) = learner._draw(2, 2, scheduled, np.random.default_rng(0))
    assert batch.reward.std() > 0
    assert_array_equal(batch.reward, learner.additions[0].rewards(batch))


@pytest.mark.parametrize(("penalty", "gap"), [(None, math.log(9)), (1, None)])
def test_the_reward_is_the_log_ratio_of_chances_and_the_penalty_smooths_it(penalty, gap):
    """The expert goes right nine times as often as left, and the policy is kept uniform."""
    episodes = [{"observations": [0], "actions": [n > 0], "terminated": True} for n in range(10)]
    learner = small("PPO", learning_rate=1e-12)
    settings = GAIL(
        Demonstrations(episodes),
        learner=learner,
        gradient_penalty=penalty,
        discriminator_interval=8,
    )
    (gail,) = learners(tenon.Agent(Corridor, settings).learn(4000))[0].additions
    left, right, elsewhere = gail.rewards(
        Batch(View((np.int32([[0, 0, 4]]),), None), np.float32([[[0], [1], [1]]]))
    )[0]
    if gap:
        assert right - left == pytest.approx(gap, abs=0.4)
    assert (right - elsewhere > 4) == (penalty is None)


@pytest.mark.parametrize("rate", [0, 1e-9, 1e-4, 1e-3, 0.3])
def test_the_absorbing_state_pays_nothing_where_both_terminate_equally_often(rate):
    assert absorbing_reward(rate, rate) == 0


def test_the_absorbing_state_pays_by_who_reaches_it():
    assert [absorbing_reward(0, 1e-5), absorbing_reward(1e-5, 0)] == [-5, 5]
    assert [absorbing_reward(1e-6, 0.1), absorbing_reward(0.1, 1e-6)] == [-5, 5]
    for rate in (1e-5, 0.1):
        assert absorbing_reward(2 * rate, rate) == pytest.approx(math.log(2))


def test_the_learners_settings_go_by_their_own_names():
    settings = GAIL("a.npz", learner="trpo", max_kl="0.5")
    assert settings == GAIL(Path("a.npz"), learner=tenon.TRPO(max_kl=0.5))
    with pytest.raises(TenonError, match="GAIL has no setting 'clip'"):
        GAIL("a.npz", learner="sac", clip=0.1)
    with pytest.raises(TenonError, match="learner must be"):
        GAIL("a.npz", learner=tenon.BC("a.npz"))
    with pytest.raises(TenonError, match="needs demonstrations"):
        GAIL()


def test_a_policy_alone_asks_for_the_demonstrations_again():
    expert = Demonstrations(expert_episodes())
    tenon.Agent(Cue, GAIL(expert, learner=small("PPO"))).save("a.tenon", policy_only=True)
    assert tenon.load("a.tenon", env=Cue).evaluate(1).lengths == [2]
    with pytest.raises(TenonError, match="40 episodes of 80 steps in memory, which weren't saved"):
        tenon.load("a.tenon", env=Cue).learn(1)
    agent = tenon.load("a.tenon", env=Cue, settings={"demonstrations": expert, "gamma": 0.9})
    with pytest.warns(tenon.TenonWarning, match="Only a policy"):
        assert agent.learn(1).algorithm.learner.gamma == 0.9


@pytest.mark.slow
def test_a_seat_in_a_game_imitates():
    seen = [[ours, theirs] for ours in range(6) for theirs in range(6)]
    expert = Demonstrations([{"observations": seen, "actions": [1] * 36, "terminated": False}])
    for settings in GAIL(expert, learner=small("PPO")), tenon.BC(expert):
        agent = tenon.Agent("tenon/Market-v0", {"A": settings, "B": tenon.RandomPlayer()})
        assert agent.learn(6000).act([1, 3]) == 1
    with pytest.raises(TenonError, match="BC makes no steps"):
        tenon.Agent("tenon/Market-v0", {"A": tenon.BC(expert), "B": tenon.PPO()})


@pytest.mark.slow
@pytest.mark.parametrize("observation", ["MultiDiscrete", "Dict and Tuple"])
def test_the_defaults_tell_observations_apart_before_the_policy_settles(observation):
    """Three quarters of the expert's actions are one pair, which differs twice from the other."""
    task = {"observation": observation, "action": "MultiDiscrete"}
    agent = tenon.Agent(Cue, GAIL(Demonstrations(expert_episodes(**task))), env_kwargs=task)
    agent.learn(40_000, callback=lambda _: grade_of(agent, **task) < 1)
    assert grade_of(agent, **task) == 1
