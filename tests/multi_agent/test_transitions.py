"""Each learner receives exactly the rewards and episode ends that the game gave its agent."""

from collections import defaultdict

import numpy as np
import pettingzoo
import pytest
from pettingzoo.utils import BaseWrapper, parallel_to_aec

import tenon
from tenon import TenonError, TenonWarning
from tenon.envs.environment import Environment
from tests.environments import Factory
from tests.home_made import CLOCK, Relay, Script, eventful, sloppy
from tests.support import small

ENDS = {"A": "die", "B": "die"}


def received(env, players, steps, copies=1):
    """Rows `(view, next view, reward, flags)` by agent and copy, as learners are handed them."""
    agent, rows = tenon.Agent(env, players, num_envs=copies), defaultdict(list)

    def spy_on(seat):
        def learn(t, *_):
            seat.learner.totals.steps += 10**6
            for time, slot in np.argwhere(t.valid):
                copy, place = divmod(slot, len(seat.place.agents))
                seen = [view.observation[-1][time, slot].tolist() for view in (t.view, t.next_view)]
                marks = {"^": t.start, "!": t.terminated, "|": t.truncated}
                flags = "".join(mark for mark, flag in marks.items() if flag[time, slot])
                rows[seat.place.agents[place], copy].append((*seen, t.reward[time, slot], flags))

        seat.learner.learn = learn

    for seat in agent._run.seating.learning:
        spy_on(seat)
    agent.learn(steps)
    return rows


def by_clock(env, **players):
    rows = received(env, players or small("PPO"), 200)
    return {name: [(a[0], b[0], *rest) for a, b, *rest in own] for (name, _), own in rows.items()}


def assert_repeats(rows, **expected):
    assert rows.keys() == expected.keys()
    for name, cycle in expected.items():
        assert rows[name][: 10 * len(cycle)] == 10 * cycle


def test_the_loser_gets_its_loss_and_its_end():
    game = Script([("A", {}, {}), ("B", {"A": -1, "B": 1}, {"A": "die", "B": "die"})])
    rows = by_clock(game, A=small("PPO"), B=small("DQN", rollout_steps=5))
    assert_repeats(rows, A=[(0, 0, -1, "^!")], B=[(1, 1, 1, "^!")])


def test_agents_may_move_twice_leave_and_join():
    assert_repeats(
        by_clock(eventful()),
        A=[(0, 2, 5, "^"), (2, 3, 16, ""), (3, 5, 192, "|")],
        B=[(1, 1, 10, "^!")],
        C=[(4, 5, 288, "^|")],
    )


def test_an_agent_that_vanishes_has_terminated():
    steps = [("A", {}, {}), ("B", {"A": 3}, {"A": "vanish"}), ("B", {"B": 1}, {"B": "vanish"})]
    assert_repeats(by_clock(Script(steps)), A=[(0, 0, 3, "^!")], B=[(1, 2, 0, "^"), (2, 2, 1, "!")])


def test_a_reward_for_the_departed_is_not_lost_silently():
    steps = [("A", {}, {"A": "die"}), ("B", {"A": 1}, {"B": "die"})]
    with pytest.warns(TenonWarning, match="reward to 'A', which has left") as caught:
        by_clock(Script(steps))
    assert len(caught) == 1


def test_a_parallel_game_has_a_trajectory_for_each_life():
    assert_repeats(
        by_clock(Relay),
        A=[(0, 1, 1, "^"), (1, 2, 2, ""), (2, 3, 3, ""), (3, 4, 4, ""), (4, 5, 5, "|")],
        B=[(0, 1, 1, "^"), (1, 1, 2, "!"), (4, 5, 5, "^|")],
        C=[(3, 4, 4, "^"), (4, 5, 5, "|")],
    )


def test_a_sloppy_game_gives_its_true_rewards():
    factory = Factory(lambda _: sloppy())
    rows = received(factory, {"*one": small("PPO"), "*two": small("SAC")}, 300, copies=2)
    assert len(rows) == 4
    for (name, copy), own in rows.items():
        paid, first_turn = factory.made[copy].unwrapped.paid[name], name.endswith("two")
        expected = [sum(paid[at : at + 2]) for at in range(first_turn, len(paid), 2)]
        expected[0] += sum(paid[:first_turn])
        assert len(own) > 60
        assert [row[2] for row in own] == expected[: len(own)]


class Witness(BaseWrapper):
    """Notes what PettingZoo's own loop, through `last`, would tell each agent."""

    def __init__(self, env):
        super().__init__(env)
        self.told = defaultdict(list)

    def reset(self, seed=None, options=None):
        self.moved, self.early = set(), {}
        self.env.reset(seed=seed)

    def step(self, action):
        agent, (_, reward, terminated, truncated, _) = self.agent_selection, self.env.last(False)
        if agent in self.moved:
            flag = "!" if terminated else "|" if truncated else ""
            self.told[agent].append((pytest.approx(reward + self.early.pop(agent, 0)), flag))
        else:
            self.early[agent] = reward
        self.moved.add(agent)
        self.env.step(action)


@pytest.mark.parametrize(
    "env_id",
    [
        "classic/tictactoe-v3",
        "classic/connect_four-v3",
        "classic/rps-v2",
        "mpe/simple_speaker_listener-v4",
        "mpe/simple_spread-v4",
        "tenon/Market-v0",
    ],
)
def test_stock_games_agree_with_pettingzoos_own_loop(env_id):
    Environment(env_id)
    factory = Factory(lambda _: Witness(pettingzoo.make("aec", env_id)))
    rows = received(factory, small("PPO"), 800, copies=2)
    assert len(rows) == 2 * len(factory.made[0].possible_agents)
    for (name, copy), own in rows.items():
        told = factory.made[copy].told[name]
        given = [(reward, flags.lstrip("^")) for _, _, reward, flags in own]
        assert any(flag for _, flag in given)
        assert given[: len(told)] == told[: len(given)]


def test_both_forms_of_a_game_give_the_same_transitions():
    def player(observation):
        return int(observation[2] > 0) + 1

    def rows(make):
        players = {"agent_0": small("PPO"), "*": player}
        return [row[:2] + row[3:] for row in received(make, players, 400)["agent_0", 0][:64]]

    Environment("mpe/simple_spread-v4")
    parallel = pettingzoo.make("parallel", "mpe/simple_spread-v4")
    in_turn = parallel_to_aec(pettingzoo.make("parallel", "mpe/simple_spread-v4"))
    assert rows(parallel) == rows(in_turn)


def broken(**changes):
    return type("Broken", (Script,), changes)([("A", {}, {"A": "die"}), ("B", {}, {"B": "die"})])


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (broken(observe=lambda env, _: [np.nan if env.time else 0]), "0, at step 1: For B: .*nan"),
        (broken(observe=lambda env, _: None), "A is to move, but has no observation"),
        (broken(_was_dead_step=lambda env, _: None), r"step\(None\) doesn't pass the turn"),
        (broken(observation_space=CLOCK), r"Define observation_space\(self, agent\)"),
        (Script([("A", {"A": np.inf}, {})]), "For A: The reward is inf"),
        (Script([("A", {}, {"Z": "join"})]), "'Z' takes part, but possible_agents has only A"),
        (type("Old", (Relay,), {"step": lambda *_: ({}, {}, {}, {})}), "each a dictionary"),
        (type("Nobody", (Relay,), {"possible_agents": ()}), "no possible_agents"),
    ],
)
def test_a_fault_in_a_game_is_named(game, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(game, small("PPO")).learn(10)


class Wages(Script):
    """Each move earns its maker 1, and is accumulated as PettingZoo asks."""

    def __init__(self):
        super().__init__([(x, {x: 1}, {}) for x in "ABA"] + [("B", {"B": 1}, ENDS)])

    def step(self, action):
        self._cumulative_rewards[self.agent_selection] = 0
        super().step(action)
        self._accumulate_rewards()


def test_rewards_of_a_reset_go_with_the_first_move():
    class Ante(Wages):
        def reset(self, seed=None, options=None):
            super().reset()
            self.rewards = {"A": -5, "B": -7}
            self._accumulate_rewards()

    rows = by_clock(Ante)
    assert_repeats(rows, A=[(0, 2, -4, "^"), (2, 2, 1, "!")], B=[(1, 3, -6, "^"), (3, 3, 1, "!")])


@pytest.mark.parametrize(("is_accumulated", "earned"), [(True, 10), (False, 0)])
def test_a_dead_steps_rewards_count_unless_they_were_left_standing(is_accumulated, earned):
    class Bounty(Script):
        def _was_dead_step(self, action):
            super()._was_dead_step(action)
            if "B" in self.agents:
                self.rewards["B"] = 10
                if is_accumulated:
                    self._accumulate_rewards()

    game = Bounty([("A", {}, {"A": "die"}), ("B", {}, {"B": "die"})])
    assert by_clock(game)["B"][0] == (1, 1, earned, "^!")


class NeverPrunes(Relay):
    """B ends at step 1 and A at step 3. Both stay listed, and only those who moved are flagged."""

    possible_agents = ("A", "B")

    def step(self, actions):
        self.time += 1
        ends = {agent: self.time >= {"A": 3, "B": 1}[agent] for agent in actions}
        return {agent: [self.time] for agent in self.agents}, {}, ends, {}, {}


def test_an_agent_that_ended_stays_out_though_it_is_still_listed():
    lived = [(0, 1, 0, "^"), (1, 2, 0, ""), (2, 2, 0, "!")]
    assert_repeats(by_clock(NeverPrunes), A=lived, B=[(0, 0, 0, "^!")])


def test_rllibs_flag_for_all_is_refused():
    class Foreign(NeverPrunes):
        def step(self, actions):
            return super().step(actions)[0], {}, {"__all__": True}, {}, {}

    with pytest.raises(TenonError, match="flag each agent"):
        by_clock(Foreign)


@pytest.mark.parametrize(
    "method",
    [
        lambda _: {"A": [0, 1]},
        lambda _, agent: [0, 1] if agent == "A" else None,
        {"A": np.array([False, True])},
        property(lambda _: {"A": [0, 1]}),
    ],
    ids=["by agent", "of one agent", "a mapping", "a property"],
)
def test_a_games_action_masks_gives_masks(method):
    made = defaultdict(set)

    class Masked(NeverPrunes):
        action_masks = method

        def step(self, actions):
            for agent, action in actions.items():
                made[agent].add(action)
            return super().step(actions)

    by_clock(Masked)
    assert made == {"A": {1}, "B": {0, 1}}


def test_an_array_of_action_masks_is_the_movers_mask():
    class Alternating(Script):
        action_masks = np.ones(2, bool)

        def observe(self, agent):
            self.action_masks[:] = np.arange(2) == self.time % 2
            return super().observe(agent)

    game = Alternating([("A", {}, {}), ("B", {}, {}), ("A", {}, {}), ("A", {}, ENDS)])
    played = tenon.Agent(game, tenon.RandomPlayer()).record(8)
    assert [each["actions"].tolist() for each in played] == 8 * [[0, 0, 1], [1]]


def test_a_fault_at_a_time_limit_says_why_the_game_was_asked():
    game = Script([("A", {}, {}), ("B", {}, {"A": "cut", "B": "cut"})])
    game.observe = lambda _: [1 / (2 - game.time)]
    with pytest.raises(TenonError, match="A sees last, as a time limit calls for, raised Zero"):
        by_clock(game)


def test_a_rollout_that_is_mostly_padding_is_warned_of():
    crowd = type("Crowd", (NeverPrunes,), {"possible_agents": ("A", "B", *map(str, range(98)))})
    with pytest.warns(TenonWarning, match="few of the seat's possible agents are in play"):
        tenon.Agent(crowd, tenon.PPO(epochs=1)).learn(1)
