"""Hindsight checks what it relies on, and leaves live episodes alone."""

import gc
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import FlattenObservation, TransformObservation, TransformReward

import tenon
from tenon import TenonError
from tenon.envs.state import detached
from tests.support import small


class Reach(gym.Env):
    """A point moves along a line, and is paid -1 until it is near its goal."""

    place = spaces.Box(-np.inf, np.inf, (1, 1))
    observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 1, 1)).astype(np.float32)
        self.first_goal, self.time = self.goal.copy(), 0
        return self.shown(), {}

    def step(self, action):
        assert self.goal == self.first_goal, "the goal was moved"
        self.position, self.time = self.position + np.float32(0.2 * (action - 1)), self.time + 1
        reward = float(Reach.compute_reward(self, self.position, self.goal, {}))
        return self.shown(), reward, False, self.time == 10, {"is_success": reward == 0}

    def shown(self):
        return {"achieved_goal": self.position.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.abs(achieved_goal - desired_goal)[..., 0, 0] < 0.2) - 1.0


def learning(env, **options):
    settings = small("DQN", hindsight=True, warmup_steps=10**6)
    return tenon.Agent(env, settings, **options).learn(512)


@pytest.mark.parametrize(
    ("function", "ignored"),
    [
        (
            lambda env, a, d, info: info.get("is_success", False) - 1.0,
            "achieved_goal or desired_goal",
        ),
        (lambda env, a, d, info: Reach.compute_reward(env, a, env.goal, info), "desired_goal"),
        (lambda env, a, d, info: Reach.compute_reward(env, env.position, d, info), "achieved_goal"),
    ],
)
@pytest.mark.filterwarnings("ignore:A step paid")
def test_a_reward_that_ignores_a_goal_is_an_error(function, ignored):
    with pytest.raises(TenonError, match=f"whatever {ignored} it is given.*must depend on"):
        learning(type("Deaf", (Reach,), {"compute_reward": function}))


def changing_goals(change, space=Reach.place):
    def wrapper(env):
        changed = spaces.Dict(achieved_goal=space, desired_goal=space)
        return TransformObservation(env, lambda x: {k: change(v) for k, v in x.items()}, changed)

    return wrapper


@pytest.mark.parametrize(
    ("wrapper", "name"),
    [
        (changing_goals(lambda x: 100 * x), "TransformObservation"),
        (changing_goals(lambda x: x / 100), "TransformObservation"),
        (changing_goals(np.ravel, spaces.Box(-np.inf, np.inf, (1,))), "TransformObservation"),
        (FlattenObservation, "FlattenObservation"),
    ],
)
def test_a_wrapper_that_changes_the_goals_is_named(wrapper, name):
    with pytest.raises(TenonError, match=f"The wrapper {name} "):
        learning(Reach, wrappers=[wrapper])


def test_a_wrapper_may_convert_them_back():
    def rescaled(env):
        outer = changing_goals(lambda x: 100 * x)(env)
        outer.compute_reward = lambda a, d, info: env.compute_reward(a / 100, d / 100, info)
        return outer

    assert learning(Reach, wrappers=[rescaled]).steps >= 512


@pytest.mark.filterwarnings("ignore:A step paid")
def test_steps_that_pay_a_multiple_of_the_computed_reward_are_an_error():
    with pytest.raises(TenonError, match="pay -10 where compute_reward gives -1"):
        learning(Reach, wrappers=[lambda env: TransformReward(env, lambda reward: 10 * reward)])


class Moving(Reach):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        self.goal[:] = self.np_random.uniform(-1, 1)
        return np.zeros(np.shape(achieved_goal)[:-2], bool)


@pytest.mark.parametrize("env", [Moving, Moving()], ids=["copies", "an instance"])
def test_relabelling_never_touches_a_live_episode(env):
    assert learning(env).steps >= 512


def test_a_detached_copy_behaves_alike_and_shares_only_what_it_must():
    class Robot:
        def __del__(self):
            closed.append(self.place[0])

    closed, env, robot = [], Reach(), Robot()
    robot.place, robot.lock, robot.env = np.zeros(1), threading.Lock(), env
    env.robot, env.weights, env.mode = robot, {robot: 2}, AutoresetMode.DISABLED
    copy = detached(env)
    copy.robot.place[0] = 1
    assert (copy.mode, copy.weights[copy.robot], copy.robot.env) == (env.mode, 2, copy)
    assert (copy.robot.lock, robot.place[0]) == (robot.lock, 0)
    del copy
    gc.collect()
    assert not closed
