"""Relabelled batches, against what the environment would have done with that goal."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples.goals import BitFlipping
from tenon import TenonError, TenonWarning
from tenon.replay.goal_functions import GoalFunction
from tenon.spaces.goals import GoalSpace
from tenon.spaces.interface import Interface
from tests.support import command, history, learners, quick_only, small, weights

LENGTH, FAR = 8, 50


class Corridor(gym.Env):
    """It moves on a cell with each step, from `zero`, and never gets to its goal.

    The cell also tells the episode, which has a hundred of its own. A crash ends it in cell 5.
    """

    def __init__(self, zero=0, crashes=False):
        cell = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.observation_space = spaces.Dict(achieved_goal=cell, desired_goal=cell)
        self.action_space = spaces.Discrete(3)
        self.zero, self.crashes = zero, crashes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first, self.time = self.zero + 100.0 * self.np_random.integers(100), 0
        return self.shown(), {}

    def step(self, action):
        self.time += 1
        has_crashed = self.crashes and self.time == 5
        return self.shown(), -1.0 - 7 * has_crashed, has_crashed, self.time == LENGTH, {}

    def shown(self):
        return {"achieved_goal": [self.first + self.time], "desired_goal": [self.first + FAR]}

    def action_masks(self):
        return np.arange(3) != self.time % 3

    def compute_reward(self, achieved_goal, desired_goal, info):
        """Given a batch, it returns one number."""
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0.5)


class Ending(Corridor):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.abs(achieved_goal - desired_goal)[..., 0] < 0.5


def drawn(env, **settings):
    """A large batch, and each row's cell, goal, next cell and next goal."""
    sizes = {"n_step": 1, "warmup_steps": 10**6, "batch_size": 2**15}
    (learner,) = learners(
        tenon.Agent(env, small("DQN", hindsight=True, **sizes | settings)).learn(1)
    )
    scheduled = {"importance_exponent": 1.0}
    batch = learner._draw(1, 1, scheduled, np.random.default_rng(0))[1][1]
    origins, columns = learner.policy.observations.origins(), []
    for view in (batch.view, batch.next_view):
        for leaf, origin in zip(view.observation, origins, strict=True):
            rows = leaf.reshape(*leaf.shape[:2], -1)[0, :, -1] + origin.ravel().astype(float)
            columns.append(rows if view.layout is None else rows[view.layout.picked[0]])
    return batch, *columns


@pytest.mark.parametrize(
    ("zero", "settings"),
    [(0, {}), (1.7e9, {}), (0, {"prioritized": True}), (0, {"frame_stack": 3})],
    ids=["plain", "an origin", "priorities", "frames"],
)
def test_a_goal_is_any_later_cell_of_the_episode_and_pays_when_it_is_reached(zero, settings):
    batch, cell, goal, next_cell, next_goal = drawn(partial(Corridor, zero), **settings)
    time, aim = (cell - zero) % 100, goal - (cell - (cell - zero) % 100)
    assert_array_equal([next_cell, next_goal], [cell + 1, goal])
    assert np.mean(aim != FAR) == pytest.approx(0.8, abs=0.02)
    assert ((aim == FAR) | ((time < aim) & (aim <= LENGTH))).all()
    shares = np.bincount((aim - time)[(aim != FAR) & (time == 4)].astype(int))[1:]
    assert_allclose(shares / shares.sum(), [0.25] * 4, atol=0.03)
    assert_array_equal(batch.reward[0], -1.0 * (next_cell != goal))
    assert_allclose(batch.discount, 0.99)
    assert_array_equal(batch.view.mask[0], np.arange(3) != time[:, None] % 3)


def test_several_steps_share_a_goal_and_end_where_it_is_reached():
    batch, cell, goal, next_cell, next_goal = drawn(Ending, n_step=3, gamma=0.5)
    steps = np.minimum(3, LENGTH - cell % 100)
    costly = np.minimum(steps, goal - cell - 1)
    assert_array_equal([next_cell, next_goal], [cell + steps, goal])
    assert_allclose(batch.reward[0], -2 * (1 - 0.5**costly))
    assert_allclose(batch.discount[0], 0.5**steps * (costly == steps))


def test_a_sequence_has_one_goal_through_its_burn_in():
    memory = {"memory": "gru", "sequence_length": 4, "burn_in": 2, "hindsight_share": 1}
    batch, _, goal, next_cell, _ = drawn(Ending, **memory)
    goals = batch.view.observation[1].reshape(-1, 2**13)
    assert (goals == goals[0]).all()
    assert_array_equal(batch.reward[0], -1.0 * (next_cell != goal))
    assert_array_equal(batch.discount[0] == 0, next_cell == goal)
    last_steps = (next_cell == goal)[-(2**13) :]
    assert last_steps.mean() == pytest.approx(np.mean(1 / np.arange(1, LENGTH + 1)), abs=0.02)


def test_a_crash_keeps_its_cost_and_its_ending_under_any_goal():
    with pytest.warns(TenonWarning, match="paid -8, where compute_reward gives -1"):
        batch, _, goal, next_cell, _ = drawn(partial(Ending, crashes=True))
    crashed, reached = next_cell % 100 == 5, next_cell == goal
    assert_array_equal(batch.reward[0], reached - 1 - 7 * crashed)
    assert_array_equal(batch.discount[0] == 0, crashed | reached)


def test_the_scales_suit_goals_and_rewards_that_only_hindsight_gives():
    class Fixed(Corridor):
        def shown(self):
            return {"achieved_goal": [1000.0 * self.time], "desired_goal": [-1.0]}

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 0.0, *rest

        def compute_reward(self, achieved_goal, desired_goal, info):
            return 500.0 * (achieved_goal == desired_goal)[..., 0]

    policy = learners(tenon.Agent(Fixed, small("DQN", hindsight=True)).learn(1))[0].policy
    assert 1000 < policy.observations.leaves[1].moments.spread[0] < 4000
    assert policy.rewards.largest_reward == 500


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (lambda a, d, _: -np.abs(a - d).sum(-1), 1),
        (lambda a, d, _: -np.abs(a - d).sum(), 300),
        (lambda a, d, _: -abs(a[0] - d[0]) if len(a) == 1 else 1 / 0, 300),
        (lambda a, d, _: -np.abs(a - d).sum(-1) / len(a), 300),
    ],
    ids=["vectorized", "one number", "raises", "other numbers"],
)
def test_a_function_takes_batches_only_if_it_gets_them_right(function, calls):
    def counted(*arguments):
        seen.append(arguments)
        try:
            return function(*arguments)
        except ZeroDivisionError:
            raise TenonError("It raised.") from None

    env, seen = Corridor(), []
    space = GoalSpace(Interface(env.observation_space, env.action_space, tenon.DQN()))
    reward, cells = GoalFunction("compute_reward", counted, space), np.arange(300.0)[:, None]
    for _ in range(2):
        seen.clear()
        assert_array_equal(reward((cells,), (0 * cells,)), -cells[:, 0])
    assert len(seen) == calls


def without(key):
    space = Corridor().observation_space
    return gym.wrappers.FilterObservation(Corridor(), [x for x in space if x != key])


def changed(**attributes):
    env = Corridor()
    vars(env).update(attributes)
    return env


UNLIKE = spaces.Dict(achieved_goal=spaces.Box(0, 1, (2,)), desired_goal=spaces.Box(0, 1, (1,)))


@pytest.mark.filterwarnings("ignore:.*mask")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "CartPole-v1", "needs achieved_goal and desired_goal in the .* is no Dict"),
        (lambda: without("desired_goal"), "needs desired_goal in .* only the keys .*achieved_goal"),
        (lambda: changed(observation_space=UNLIKE), "need one fixed shape"),
        (lambda: changed(compute_reward=None), "needs the environment's compute_reward"),
        (
            lambda: changed(compute_reward=lambda a, d, info: info["fuel"]),
            "(?s)KeyError.*empty info",
        ),
        (lambda: changed(compute_reward=lambda a, d, info: None), "None. Return one number"),
        (lambda: changed(compute_reward=lambda a, d, info: np.nan), "returned nan"),
    ],
)
def test_what_is_missing_is_named(make, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(make(), small("DQN", hindsight=True)).learn(1)


def test_it_is_refused_where_it_cannot_apply(capsys):
    with pytest.raises(TenonError, match="belongs to hindsight"):
        tenon.SAC(hindsight_share=0.5)
    expert = tenon.Agent(BitFlipping, tenon.RandomPlayer()).record(1)
    with pytest.raises(TenonError, match="hindsight can't apply: GAIL"):
        tenon.Agent(BitFlipping, tenon.GAIL(expert, learner=tenon.DQN(hindsight=True)))
    with pytest.raises(TenonError, match="empty info"):
        tenon.Agent(changed(compute_reward=lambda a, d, info: info["x"]), tenon.DQN(hindsight=True))
    assert command("check --env CartPole-v1 --alg sac --hindsight") == 1
    assert "needs achieved_goal" in capsys.readouterr().err


@pytest.mark.parametrize("name", quick_only(["SAC", "TD3", "DQN"], "DQN"))
def test_workers_and_a_resume_change_nothing(name):
    settings = small(name, hindsight=True, n_step=2, prioritized=True, importance_exponent=1)
    unbroken = tenon.Agent(BitFlipping, settings).learn(1024)
    with tenon.Agent(BitFlipping, settings, workers=1) as broken:
        broken.learn(512).save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=BitFlipping).learn(512)
    assert_array_equal(weights(resumed), weights(unbroken))


def test_a_vector_environment_is_asked_for_a_copys_functions():
    env = gym.vector.SyncVectorEnv([BitFlipping] * 2)
    (learner,) = learners(tenon.Agent(env, small("DQN", hindsight=True)).learn(1))
    batch = learner._draw(1, 1, {"importance_exponent": 1.0}, np.random.default_rng(0))[1][1]
    assert_array_equal(batch.reward == 0, np.equal(*batch.next_view.observation).all(-1))
    assert (batch.reward == 0).any()


class Fragile(Corridor):
    """It often fails, and a closed one has no use."""

    def step(self, action):
        if self.time == 2 and self.np_random.random() < 0.3:
            raise RuntimeError("The solver has failed.")
        return super().step(action)

    def close(self):
        self.is_closed = True

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert not hasattr(self, "is_closed")
        return super().compute_reward(achieved_goal, desired_goal, info)


@pytest.mark.filterwarnings("ignore::tenon.TenonWarning")
def test_a_closed_copy_is_never_asked():
    settings = small("DQN", hindsight=True, max_failure_rate=0.5, warmup_steps=10**6)
    assert history(tenon.Agent(Fragile, settings), 1)[-1]["env_failures"] > 8


@pytest.mark.parametrize("vectorized", [False, True])
def test_an_ending_must_show_what_it_has_achieved(vectorized):
    class Blank(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, *rest = super().step(action)
            return None if terminated else observation, reward, terminated, *rest

    env = Blank(Corridor(crashes=True))
    if vectorized:
        env = gym.vector.SyncVectorEnv([lambda: env], autoreset_mode="SameStep")
    with pytest.raises(TenonError, match="hindsight needs the goal that it has achieved"):
        tenon.Agent(env, small("DQN", hindsight=True)).learn(1)


@pytest.mark.slow
def test_copies_in_a_vector_environments_own_processes_are_refused():
    with (
        closing(gym.vector.AsyncVectorEnv([BitFlipping], context="spawn")) as env,
        pytest.raises(TenonError, match="with num_envs and workers"),
    ):
        tenon.Agent(env, tenon.DQN(hindsight=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_it_flips_fifteen_bits(name):
    agent = tenon.Agent(BitFlipping, getattr(tenon, name)(hindsight=True)).learn(40_000)
    assert np.mean(np.array(agent.evaluate(200).returns) > -15) >= 0.95


class Reaching(gym.Env):
    """A point in four dimensions has 20 steps to come near its goal."""

    action_space = spaces.Box(-1, 1, (4,))
    observation_space = spaces.Dict(achieved_goal=action_space, desired_goal=action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.point, self.goal), self.time = self.np_random.uniform(-1, 1, (2, 4)), 0
        return {"achieved_goal": self.point, "desired_goal": self.goal}, {}

    def step(self, action):
        self.point, self.time = np.clip(self.point + 0.2 * action, -1, 1), self.time + 1
        reward = self.compute_reward(self.point, self.goal, {})
        seen = {"achieved_goal": self.point, "desired_goal": self.goal}
        return seen, reward, False, self.time == 20, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.2) - 1.0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_continuous_goals_are_reached_with_it_and_not_without(name):
    def successes(hindsight):
        settings = getattr(tenon, name)(hindsight=hindsight, hidden=(64, 64))
        agent = tenon.Agent(Reaching, settings).learn(10_000)
        return np.mean(np.array(agent.evaluate(100).returns) > -20)

    assert successes(True) >= 0.9
    assert successes(False) < 0.2
