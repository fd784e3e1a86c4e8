"""The bonus for novelty, and the search that begins when rewards say nothing."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from benchmarks.scores import sparse_mountain_car
from examples.deep_sea import DeepSea
from tenon.checkpoint.migrations import migrated
from tenon.errors import TenonError, TenonWarning
from tenon.learners.additions import BONUS
from tenon.learners.feedback import Feedback
from tenon.replay.trajectory import Trajectory, View
from tenon.settings.config import read_config
from tenon.spaces.actions import ActionSpace
from tests.environments import Scripted
from tests.support import KINDS, history, learners, quick_only, small, weights
from tests.tasks import OBSERVATIONS, Cue

KEYS = [1, 0, 0, 1, 0, 1, 1, 1, 0, 0, 1, 0, 1, 1, 0, 0]


class Corridor(gymnasium.Env):
    """In each place one action moves on, and the other goes back to the start. The end pays."""

    observation_space, action_space = spaces.Discrete(17), spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return 0, {}

    def step(self, action):
        self.place, self.time = (self.place + 1) * int(action == KEYS[self.place]), self.time + 1
        return self.place, self.prize * (self.place == 16), self.place == 16, self.time == 17, {}


def steps_with(reward, action, terminated=False, start=False):
    flags = (np.broadcast_to(x, reward.shape) for x in (start, terminated, False, True))
    return Trajectory(None, action, None, None, np.float32(reward), None, *flags)


MOVES = np.random.default_rng(0).uniform(-1, 1, (50, 4, 2)).astype(np.float32)
EFFORT = -((300 * MOVES[..., 0]) ** 2) - 0.1 * np.abs(MOVES[..., 1])
ENDS = np.arange(200).reshape(50, 4) == 150


@pytest.mark.parametrize(
    ("reward", "flags", "tells"),
    [
        (0 * EFFORT, {}, False),
        (0 * EFFORT, {"terminated": ENDS}, False),
        (0 * EFFORT - 1, {}, False),
        (EFFORT, {}, False),
        (0 * EFFORT - 1, {"terminated": ENDS}, True),
        (0 * EFFORT + 1, {}, True),
        (ENDS * 1e-6, {}, True),
        (EFFORT - 1000 * ENDS, {}, True),
        (-((MOVES[..., 0] - 0.5) ** 2), {}, True),
        (EFFORT, {"terminated": True, "start": True}, True),
    ],
)
def test_only_a_cost_of_effort_or_of_time_counts_as_no_feedback(reward, flags, tells):
    feedback = Feedback(ActionSpace(spaces.Box(np.float32([-300, -1]), np.float32([300, 1]))))
    feedback.add(steps_with(reward, MOVES, **flags))
    assert (feedback.came_at is not None) == tells


def test_the_bonus_is_one_over_the_visits_relative_to_their_recent_mean():
    # Its best reward never repeats, and so is no decoy.
    rng = np.random.default_rng(0)
    env = Scripted(
        spaces.Discrete(4),
        length=8,
        observe=lambda x: max(x.time - 5, 0),
        reward=lambda *_: rng.random(),
    )
    (learner,) = learners(tenon.Agent(env, small("PPO", curiosity="linear(2, 2)")).learn(1024 + 32))
    reached = View((np.int32([[0, 1, 2, 3]]),), None)
    steps = steps_with(np.zeros((1, 4)), None, [[False, False, False, True]])._replace(
        next_view=reached
    )
    # Two rollouts of two episodes were counted. Each reaches 0 five times, and the rest once.
    usual = 1.0
    for episodes in (2, 4):
        usual += (1 - np.exp(-16 / 2048)) * ((5 / (5 * episodes) + 3 / episodes) / 8 - usual)
    bonus = learner.additions[0].changed(steps, None).extras[BONUS]
    assert_allclose(bonus, 2 * 0.01 / usual * np.array([[1 / 20, 1 / 4, 1 / 4, 0]]), rtol=1e-5)


@pytest.mark.parametrize("name", quick_only([*KINDS], "PPO"))
def test_by_default_every_algorithm_searches_for_a_reward_and_then_stops(name):
    # In rollouts as short as the tests' usual ones, TRPO's fixed steps soon end all exploration.
    own = {"DQN": {"epsilon": 0.1}, "TRPO": {"rollout_steps": 256}}.get(name, {})
    metrics = history(
        agent := tenon.Agent(Corridor, small(name, **own), seed=1),
        30_000 if name == "PPO" else 60_000,
    )
    weight = [x.get("curiosity") for x in metrics]
    assert (weight[0], max(filter(None, weight)), weight[-1]) == (None, 1, 0)
    assert max(x["episode_return"] for x in metrics if "episode_return" in x) <= 1
    assert agent.evaluate(1).mean == 1


class Cruise(gymnasium.Env):
    """Moving costs 1 and gains nothing, so the best policy stands still."""

    observation_space, action_space = spaces.Box(-50, 50, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return [0], {}

    def step(self, action):
        self.place, self.time = self.place + action - 1, self.time + 1
        return [self.place], -float(action != 1), False, self.time == 50, {}


@pytest.mark.parametrize("name", quick_only(["PPO", "SAC", "DQN"], "PPO"))
def test_a_search_that_finds_nothing_gives_way_to_the_task_and_says_so(name):
    unbroken = tenon.Agent(Cruise, KINDS[name]())
    unbroken.learn(40_000, callback=lambda metrics: metrics["steps"] < 8000).save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=Cruise)
    for agent in (unbroken, resumed):
        with pytest.warns(TenonWarning, match="only learn to do nothing"):
            agent.learn(40_000 - agent.steps)
    assert unbroken.evaluate(1).mean == 0
    assert_array_equal(weights(resumed), weights(unbroken))


@pytest.mark.slow
def test_the_rewards_units_change_nothing():
    def trained(prize):
        agent = tenon.Agent(Corridor, small("PPO"), env_kwargs={"prize": prize})
        assert history(agent, 24_000)[-1]["episode_return"] > 0
        assert learners(agent)[0].feedback.came_at > 2048
        return weights(agent)

    small_prize, large_prize = trained(2.0**-10), trained(2.0**10)
    # They differ only in the statistics of the rewards.
    assert np.sum(~np.isclose(small_prize, large_prize, atol=1e-4)) < 20


def test_where_rewards_come_at_once_the_default_changes_nothing():
    first, second = (
        tenon.Agent("CartPole-v1", small("PPO", **x)).learn(3000) for x in ({}, {"curiosity": None})
    )
    assert_array_equal(weights(first), weights(second))


COMBINED = {
    **{name: ("PPO", name, {}) for name in OBSERVATIONS},
    "replayed memory": ("DQN", "Box", {"memory": "gru", "memory_size": 4, "frame_stack": 2}),
    "priorities": ("SAC", "Box", {"prioritized": True}),
    "overlap": ("PPO", "Box", {"overlap": True}),
}


@pytest.mark.parametrize("case", quick_only(COMBINED, "Box", "replayed memory"))
def test_it_works_with_every_space_fades_and_resumes_exactly(case):
    name, observation, own = case
    settings = small(name, curiosity=tenon.Linear(1, 0, 2300), **own)
    unbroken = tenon.Agent(Cue, settings, env_kwargs={"observation": observation})
    assert 0 < history(unbroken, 1536)[-1]["curiosity"] < 0.5
    unbroken.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=Cue).learn(1024)
    assert history(unbroken, 1024)[-1]["curiosity"] == 0
    assert_array_equal(weights(resumed), weights(unbroken))


def test_a_weight_fades_over_three_quarters_of_the_steps_even_in_a_compiled_rollout():
    env = Scripted(reward=lambda *_: 0.0)
    assert tenon.Agent(env, small("PPO", curiosity=0.5)).learn(
        400
    ).algorithm.curiosity == tenon.Linear(0.5, 0, 300)
    agent = tenon.Agent("tenon/JaxCartPole-v0", small("PPO", curiosity=True))
    assert history(agent, 2048)[-1]["curiosity"] == 0


@pytest.mark.parametrize(
    "options",
    [{"max_change": 0.1}, {"limits": {"action_change": 1}}, {"env": "Spaces"}],
    ids=str,
)
def test_a_plant_is_never_searched_by_default(options):
    box = spaces.Box(-1, 1, (1,))
    env = tenon.Spaces(box, box) if options.pop("env", None) else "MountainCarContinuous-v0"
    agent = tenon.Agent(env, tenon.PPO(limits=options.pop("limits", None)), **options)
    assert agent.algorithm.curiosity is None


def test_a_run_that_can_only_learn_to_do_nothing_says_so():
    agent = tenon.Agent("MountainCarContinuous-v0", small("PPO", curiosity=None)).learn(16_000)
    with pytest.warns(TenonWarning, match="only learn to do nothing.*curiosity=True"):
        agent.learn(500)


def test_it_is_refused_where_it_cannot_apply():
    with pytest.raises(TenonError, match="curiosity can't go with APG"):
        tenon.APG(curiosity=True)
    shown = tenon.Agent("CartPole-v1", tenon.RandomPlayer()).record(1)
    with pytest.raises(TenonError, match="curiosity can't apply: GAIL"):
        tenon.Agent("CartPole-v1", tenon.GAIL(shown, learner=tenon.PPO(curiosity=True)))


def test_an_earlier_releases_settings_file_still_opens():
    Path("old.toml").write_text(
        "search_for_reward = true\n"
        "[seats.A]\nsearch_for_reward = false\n"
        "[grid]\nsearch_for_reward = [true, 'False']"
    )
    expected = {"seats": {"A": {"curiosity": "none"}}, "grid": {"curiosity": ["auto", "none"]}}
    assert read_config(Path("old.toml")) == expected | {"curiosity": "auto"}


class Decoy(DeepSea):
    """The left of the sea pays a little, and random play mostly ends there."""

    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        return observation, reward + 0.01 * (terminated and self.column <= 8), terminated, *rest


def test_a_prize_that_random_play_often_wins_is_a_decoy_until_a_better_one_comes():
    feedback, moves = Feedback(ActionSpace(spaces.Box(-1, 1, (2,)))), MOVES
    for reward, is_a_decoy in ((0.01 * ENDS, False), (0.01 * ~ENDS, True), (1.0 * ENDS, False)):
        feedback.add(steps_with(reward, moves))
        assert feedback.may_pay_a_decoy == is_a_decoy


SOLVED = {
    "PPO, a decoy": (Decoy, tenon.PPO(curiosity=True), 200_000, 0.9),
    "PPO, the mountain": ("MountainCarContinuous-v0", tenon.PPO(), 100_000, 90),
    "SAC, the mountain": ("MountainCarContinuous-v0", tenon.SAC(), 20_000, 90),
    "DQN, the mountain": (sparse_mountain_car, tenon.DQN(), 50_000, 90),
    "PPO, the deep sea": (DeepSea, tenon.PPO(curiosity=True), 100_000, 0.9),
    "DQN, the deep sea": (DeepSea, tenon.DQN(curiosity=True), 100_000, 0.9),
}


@pytest.mark.parametrize("case", quick_only(SOLVED))
def test_it_finds_a_reward_that_random_play_never_does(case):
    env, algorithm, steps, least = case
    assert tenon.Agent(env, algorithm).learn(steps).evaluate(20).mean > least


@pytest.mark.parametrize(("largest_reward", "expected"), [(0.0, "when_needed"), (1.0, "none")])
def test_an_earlier_dqn_goes_on_searching_only_if_it_has_found_nothing(largest_reward, expected):
    seat = {
        "algorithm": "dqn",
        "settings": {"search_for_reward": True, "rollout_steps": 16},
        "policy": {"rewards.largest_reward": np.float32(largest_reward)},
    }
    (seat,) = migrated({"seats": [seat]}, written_in=11)["seats"]
    assert seat["settings"]["curiosity"] == expected
    assert "search_for_reward" not in seat["settings"]
