"""Each learner receives exactly the rewards and episode ends that the game gave its agent."""

from collections import defaultdict

import numpy as np
import pettingzoo
import pytest
from pettingzoo.utils import BaseWrapper, parallel_to_aec

import tenon
from tenon import TenonError, TenonWarning
from tenon.collection.environment import Environment
from tests.environments import Factory
from tests.home_made import CLOCK, Relay, Script, sloppy
from tests.support import small


def received(env, players, steps, copies=1):
    """Rows `(view, next view, reward, flags)` by agent and copy, as learners are handed them."""
    agent, rows = tenon.Agent(env, players, num_envs=copies), defaultdict(list)

    def spy_on(seat):
        def learn(t, *_):
            seat.learner.tally.steps += 10**6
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
    steps = [
        ("A", {"A": 1, "B": 2}, {}),
        ("B", {"A": 4, "B": 8}, {"B": "die"}),
        ("A", {"A": 16, "C": 32}, {"C": "join"}),
        ("A", {"A": 64}, {}),
        ("C", {"A": 128, "C": 256}, {"A": "cut", "C": "cut"}),
    ]
    assert_repeats(
        by_clock(Script(steps, late="C")),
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
        while getattr(self, "moved", None) and self.env.agents:
            self.step(None)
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
