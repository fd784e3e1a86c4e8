"""However a turn-based game keeps its books, each reward is counted once."""

import itertools

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils import BaseWrapper, wrappers

import tenon
from tenon import TenonWarning
from tests.home_made import CLOCK

pytestmark = pytest.mark.filterwarnings("error")


class Payroll(AECEnv):
    """A and B move in turn. Each step pays a pair `(A's, B's)` by `rewards`, and one `directly`.

    With `zeroes`, a move zeroes its maker's sum. `parting` is paid in the first dead step.
    """

    metadata = {"name": "payroll"}  # noqa: RUF012

    def __init__(self, rewards=(), directly=(), zeroes=True, accumulates=True, parting=None):
        self.possible_agents = ["A", "B"]
        self.steps = list(itertools.zip_longest(rewards, directly, fillvalue=(0, 0)))
        self.zeroes, self.accumulates, self.parting = zeroes, accumulates, parting

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, ["A", "B"], "A"
        self.rewards, self._cumulative_rewards = {"A": 0, "B": 0}, {"A": 0, "B": 0}
        self.terminations, self.truncations = dict.fromkeys("AB", False), dict.fromkeys("AB", False)
        self.infos = {"A": {}, "B": {}}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self.dead_step(action)
        if self.zeroes:
            self._cumulative_rewards[self.agent_selection] = 0
        rewards, directly = self.steps[self.time]
        self.rewards = dict(zip("AB", rewards, strict=True))
        self.accumulate()
        for agent, amount in zip("AB", directly, strict=True):
            self._cumulative_rewards[agent] += amount
        self.time += 1
        self.agent_selection = "AB"[self.time % 2]
        self.terminations = dict.fromkeys("AB", self.time == len(self.steps))
        return None

    def accumulate(self):
        if self.accumulates:
            self._accumulate_rewards()

    def dead_step(self, action):
        self._was_dead_step(action)
        if self.parting and self.agents:
            self.parting(self)


def received(game):
    """A's and B's rewards move by move, which three episodes in one copy must agree on."""
    played = tenon.Agent(game, tenon.RandomPlayer(), num_envs=1).record(3)
    rewards = [episode["rewards"].tolist() for episode in played]
    assert rewards == 3 * rewards[:2]
    return rewards[:2]


def due(*payments):
    """What is paid from each move up to the next. B's first also gets what came before it."""
    a, b = np.sum(payments, axis=0).T
    return [
        pytest.approx(np.add.reduceat(own, [0, *range(first, len(own), 2)]), rel=1e-6, abs=0)
        for own, first in ((a, 2), (b, 3))
    ]


PAYMENTS = {
    "always the same": [(1, 1)] * 6,
    "the same to the mover": [(1, 0), (0, 1)] * 3,
    "the same to the other": [(0, 1), (1, 0)] * 3,
    "taken back": [(1, 1), (-1, -1), (1, 0), (0, 0), (-1, 1), (0, -1)],
    "only at the end": [(0, 0)] * 5 + [(1, -1)],
    "tiny": [(1e-9, 0), (0, 0), (1e-9, 2e-9), (0, 0), (0, 0), (3e-9, 0)],
    "small after large": [(1e6, 1e6), (0, 0), (1, 0), (0, 1), (1, 0), (0, 1)],
}


@pytest.mark.parametrize("zeroes", [True, False], ids=["zeroed", "never zeroed"])
@pytest.mark.parametrize("way", ["rewards", "directly", "unaccumulated"])
@pytest.mark.parametrize("paid", PAYMENTS.values(), ids=PAYMENTS)
def test_rewards_count_once_whichever_way_they_are_paid(paid, way, zeroes):
    how = {"directly" if way == "directly" else "rewards": paid}
    assert received(Payroll(**how, zeroes=zeroes, accumulates=way == "rewards")) == due(paid)


@pytest.mark.parametrize("zeroes", [True, False], ids=["zeroed", "never zeroed"])
def test_a_bonus_beside_ordinary_rewards_counts(zeroes):
    wages, bonus = [(1, 0), (0, 1)] * 3, [(0, 0), (2, 0), (0, 0), (0, 0), (0, 1), (1, 0)]
    assert received(Payroll(wages, bonus, zeroes)) == due(wages, bonus)


@pytest.mark.parametrize("zeroes", [True, False], ids=["zeroed", "never zeroed"])
def test_a_bonus_in_the_step_of_a_reward_counts_and_is_warned_of(zeroes):
    wages, bonus = [(1, 0), (0, 1)] * 3, [(0, 0)] * 5 + [(0, 10)]
    with pytest.warns(TenonWarning, match="add up to 1 for it.* Tenon counts 11"):
        assert received(Payroll(wages, bonus, zeroes)) == due(wages, bonus)


UNEVEN = [(1, 2), (4, 8), (16, 0), (0, 32), (64, 128), (256, 512)]


class ClearsTooSoon(Payroll):
    def accumulate(self):
        self._accumulate_rewards()
        self._clear_rewards()


class KeepsFloat32(Payroll):
    def accumulate(self):
        for agent, reward in self.rewards.items():
            self._cumulative_rewards[agent] = np.float32(self._cumulative_rewards[agent] + reward)


class NeverResetsItsSums(Payroll):
    def reset(self, seed=None, options=None):
        sums = getattr(self, "_cumulative_rewards", {"A": 0, "B": 0})
        super().reset()
        self._cumulative_rewards = sums


class ZeroesSometimes(Payroll):
    zeroes = property(lambda self: self.time in (1, 4), lambda *_: None)


@pytest.mark.parametrize("kind", [ClearsTooSoon, KeepsFloat32, NeverResetsItsSums, ZeroesSometimes])
def test_sloppy_books_lose_nothing_and_add_nothing(kind):
    paid = np.array(UNEVEN) / (3 if kind is KeepsFloat32 else 1)
    assert received(kind(paid.tolist(), zeroes=False)) == due(paid)


class ZeroesTooLate(Payroll):
    def accumulate(self):
        self._accumulate_rewards()
        self._cumulative_rewards[self.agent_selection] = 0


class Overwrites(Payroll):
    def accumulate(self):
        self._cumulative_rewards = dict(self.rewards)


class AccumulatesAStepLate(Payroll):
    def step(self, action):
        self._accumulate_rewards()
        super().step(action)

    def accumulate(self):
        pass


@pytest.mark.parametrize("kind", [ZeroesTooLate, Overwrites, AccumulatesAStepLate])
def test_a_sum_that_misses_rewards_is_warned_of_and_not_relied_on(kind):
    with pytest.warns(TenonWarning, match=r"but last\(\) gives"):
        assert received(kind(UNEVEN)) == due(UNEVEN)


def by_rewards(game):
    game.rewards["B"] = 1
    game._accumulate_rewards()


def by_the_sum(game):
    game._cumulative_rewards["B"] += 1


def unaccumulated(game):
    game.rewards["B"] = 1


@pytest.mark.parametrize("wrapper", [BaseWrapper, wrappers.OrderEnforcingWrapper])
@pytest.mark.parametrize("zeroes", [True, False], ids=["zeroed", "never zeroed"])
@pytest.mark.parametrize(
    ("parting", "last"), [(by_rewards, 0), (by_rewards, 1), (by_the_sum, 1), (unaccumulated, 0)]
)
def test_the_final_dead_steps_rewards_count(parting, last, zeroes, wrapper):
    paid = [(0, 0), (2, 0), (0, 0), (0, last)]
    game = wrapper(Payroll(paid, zeroes=zeroes, parting=parting))
    assert received(game) == [[2, 0], [0, last + 1]]


def test_the_very_last_dead_step_may_pay_everyone():
    class PaysAtTheDoor(Payroll):
        def dead_step(self, action):
            self._was_dead_step(action)
            if not self.agents:
                self.rewards = {"A": 1, "B": -1}

    assert received(PaysAtTheDoor([(0, 0)] * 2)) == [[1], [-1]]


def test_rewards_left_standing_in_the_final_dead_steps_do_not_count_again():
    class Untidy(Payroll):
        def dead_step(self, action):
            self.agents.remove(self.agent_selection)
            self.agent_selection = "B"

    assert received(Untidy(UNEVEN)) == due(UNEVEN)


def test_a_game_that_takes_none_for_a_move_is_not_paid_for_it():
    class Oblivious(Payroll):
        def dead_step(self, action):
            self.rewards = {"A": 7, "B": 7}
            self._accumulate_rewards()

    assert received(Oblivious(UNEVEN)) == due(UNEVEN)


def test_a_game_that_fails_in_its_final_dead_steps_goes_on_with_a_warning():
    class Unprepared(Payroll):
        dead_step = staticmethod(int)

    with pytest.warns(TenonWarning, match=r"step\(None\) raised TypeError") as caught:
        assert received(Unprepared(UNEVEN)) == due(UNEVEN)
    assert len(caught) == 1


def test_dead_steps_take_nothing_that_reset_does_not_put_back():
    class SharesItsList(Payroll):
        def reset(self, seed=None, options=None):
            super().reset()
            self.agents = self.possible_agents

    assert received(SharesItsList(UNEVEN)) == due(UNEVEN)


def by_last(env, seed):
    """Each agent's return in PettingZoo's own loop, under `first_legal`."""
    env.reset(seed=seed)
    returns = dict.fromkeys(env.possible_agents, 0)
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        returns[agent] += reward
        env.step(None if terminated or truncated else first_legal(observation))
    return returns


def first_legal(observation):
    return int(np.argmax(observation["action_mask"])) if isinstance(observation, dict) else 1


@pytest.mark.parametrize(
    "wrapper",
    [
        lambda env: wrappers.ClipRewardV1(env, -0.5, 0.5),
        lambda env: wrappers.FrameSkipV1(env, 2),
        lambda env: wrappers.MultiEpisodeEnv(env, 2),
        lambda env: pettingzoo.utils.parallel_to_aec(pettingzoo.utils.aec_to_parallel(env)),
    ],
    ids=["clipped", "skipped", "several episodes", "converted"],
)
def test_pettingzoos_wrappers_give_what_its_own_loop_does(wrapper):
    def make():
        game = Payroll([(0, 0), (1, 2), (0, 0), (1, 0), (0, 0), (0, 0), (0, 0), (4, -8)])
        game.metadata, game.render_mode = {"is_parallelizable": True}, None
        return wrapper(game)

    result = tenon.Agent(make, first_legal, num_envs=1).evaluate(2)
    # Tenon's episode ends where the first of several does.
    share = 1 / 2 if isinstance(make(), wrappers.MultiEpisodeEnv) else 1
    for name, total in by_last(make(), seed=0).items():
        assert result.by_agent[name].returns == [share * total] * 2
