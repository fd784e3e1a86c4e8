"""Games are recorded as their agents met them, and the recordings can be imitated."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

import tenon
from tenon import TenonError, TenonWarning
from tests.home_made import Relay, Script, Unlike, eventful
from tests.support import small

TIC_TAC_TOE = "classic/tictactoe-v3"


def rows(demonstrations):
    return [
        (each["observations"].ravel().tolist(), each["rewards"].tolist(), each["terminated"])
        for each in demonstrations
    ]


def test_each_life_in_a_parallel_game_is_an_episode():
    played = tenon.Agent(Relay, lambda seen: int(seen[0]) % 2).record(2)
    a, c = ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5], False), ([3, 4, 5], [4, 5], False)
    assert rows(played) == 2 * [a, ([0, 1], [1, 2], True), ([4, 5], [5], False), c]
    for each in played:
        assert_equal(each["actions"], each["observations"][: len(each["actions"]), 0] % 2)


@pytest.mark.parametrize(
    ("max_steps", "expected"),
    [
        (None, [([0, 2, 3, 5], [5, 16, 192], False), ([1], [10], True), ([4, 5], [288], False)]),
        (2, [([0, 2], [5], False), ([1], [10], True)]),
        (1, [([0], [1], False)]),
    ],
)
def test_a_turn_based_games_episodes_run_from_turn_to_turn(max_steps, expected):
    agent = tenon.Agent(eventful, tenon.RandomPlayer())
    assert rows(agent.record(1, max_steps=max_steps)) == expected


@pytest.mark.parametrize(
    ("name", "lengths"),
    [("B", [2, 1]), ("[AC]", [5, 2]), (("C", "A"), [5, 2]), ("B|C", [2, 1, 2])],
)
def test_a_name_or_a_pattern_chooses_the_agents(name, lengths):
    played = tenon.Agent(Relay, tenon.RandomPlayer()).record(1, name=name)
    assert [len(each["actions"]) for each in played] == lengths


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Unlike, {}, "those of picker differ from those of dial. Choose whom to record"),
        (Unlike, {"name": "pickr"}, "no agent 'pickr'. Did you mean picker?"),
        (Relay, {"name": "C", "max_steps": 2}, "C made no move"),
        ("CartPole-v1", {"name": "A"}, "is for games"),
    ],
)
def test_a_mistake_is_named(env, options, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(env, tenon.RandomPlayer()).record(1, **options)


@pytest.mark.slow
def test_workers_record_the_same():
    def played(workers):
        with tenon.Agent(Relay, small("PPO"), workers=workers) as agent:
            return rows(agent.record(4))

    assert played(1) == played(0)


def test_a_game_that_fails_is_played_again_and_recorded_whole():
    class Shaky(Relay):
        def step(self, actions):
            assert not (self.time == 2 and failing and failing.pop())
            return super().step(actions)

    failing, agent = [], tenon.Agent(Shaky, small("PPO", max_failure_rate=0.5))
    expected = rows(agent.record(1))
    failing.append(True)
    with pytest.warns(TenonWarning, match="failed in 1 of 1"):
        assert rows(agent.record(1)) == expected


def test_masks_and_an_actions_own_units_are_kept():
    agent = tenon.Agent(Unlike, {"picker": lambda cue: 5 + cue, "dial": lambda _: [12.3]})
    picker, dial = (agent.record(1, name=name)[0] for name in Unlike.possible_agents)
    assert picker["masks"].tolist() == [[True, True, False]]
    assert_equal(picker["actions"], 5 + picker["observations"])
    assert_equal(dial["actions"], np.float32([[12.3]]))


def test_all_is_legal_for_an_agent_that_has_no_mask_beside_one_that_has():
    game = type("Masked", (Relay,), {"action_masks": {"C": [0, 1]}})
    played = tenon.Agent(game, tenon.RandomPlayer()).record(1)
    assert [each["masks"][0].tolist() for each in played] == 3 * [[1, 1]] + [[0, 1]]


def test_a_rules_observations_of_varying_size_are_recorded():
    class Chat(Script):
        def observation_space(self, agent):
            return spaces.Text(9)

        def observe(self, agent):
            return agent * (self.time + 1)

    game = Chat([("A", {}, {}), ("B", {}, {}), ("A", {}, {"A": "cut", "B": "cut"})])
    tenon.Agent(game, lambda text: len(text) % 2).record(1).save("chat.npz")
    played = tenon.Demonstrations.load("chat.npz")
    assert [list(each["observations"]) for each in played] == [["A", "AAA"], ["BB"]]


@pytest.mark.parametrize("file", ["games.npz", "games-v0"])
@pytest.mark.filterwarnings("ignore:To make games-v0 a Minari dataset")
def test_the_games_are_those_that_evaluate_plays(file):
    agent = tenon.Agent(TIC_TAC_TOE, tenon.RandomPlayer(), num_envs=4)
    options = {"seed": 3, "opponents": {"player_1": first_free}}
    agent.record(9, name="player_2", **options).save(file)
    played, result = tenon.Demonstrations.load(file), agent.evaluate(9, **options)
    assert played.returns == result.by_agent["player_2"].returns
    assert [len(each["actions"]) for each in played] == result.by_agent["player_2"].lengths
    for each in played:
        assert all(x["action_mask"][a] for x, a in zip(each["observations"], each["actions"]))  # noqa: B905


def first_free(observation):
    return observation["action_mask"].argmax()


@pytest.mark.slow
@pytest.mark.parametrize("memory", [{"memory": "gru"}, {"frame_stack": 3}], ids=str)
def test_a_policy_with_memory_is_recorded_as_it_acts(memory):
    agent = tenon.Agent(TIC_TAC_TOE, small("PPO", **memory)).learn(1000)
    for episode in agent.record(8, name="player_1", opponents={"*2": tenon.RandomPlayer()}):
        agent.reset()
        assert_equal([agent.act(x) for x in episode["observations"]], episode["actions"])


def agreement(agent, name, rule, opponents):
    """The share of its own moves, in new games, that the rule would have made too."""
    played = agent.record(100, seed=1, name=name, opponents=opponents)
    pairs = (zip(each["observations"], each["actions"], strict=False) for each in played)
    return np.mean([rule(seen) == action for each in pairs for seen, action in each])


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, "gru"])
def test_a_rule_is_cloned_for_both_seats_of_a_turn_based_game(memory):
    def careless(observation, rng):
        free = np.flatnonzero(observation["action_mask"])
        return free[0] if rng.random() < 0.6 else rng.choice(free)

    played = tenon.Agent(TIC_TAC_TOE, careless).record(400)
    clone = tenon.Agent(TIC_TAC_TOE, tenon.BC(played, memory=memory)).learn(100_000)
    for name, other in (("player_1", "player_2"), ("player_2", "player_1")):
        assert agreement(clone, name, first_free, {other: tenon.RandomPlayer()}) > 0.95


@pytest.mark.slow
def test_gail_imitates_a_rule_in_one_seat_of_a_turn_based_game():
    rival = {"player_1": tenon.RandomPlayer()}
    played = tenon.Agent(TIC_TAC_TOE, rival | {"*": first_free}).record(300, name="player_2")
    gail = tenon.GAIL(played, learner=small("PPO", rollout_steps=64), discriminator_interval=8)
    agent = tenon.Agent(TIC_TAC_TOE, rival | {"*": gail}).learn(30_000)
    assert agreement(agent, "player_2", first_free, None) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["BC", "GAIL"])
def test_each_seat_of_a_parallel_game_imitates_its_own_recording(name):
    experts = {"picker": lambda cue: 5 + cue, "dial": lambda seen: [12 + 6 * seen["cue"]]}
    teacher = tenon.Agent(Unlike, experts)
    options = {"learner": small("PPO"), "discriminator_interval": 8} if name == "GAIL" else {}
    players = {x: getattr(tenon, name)(teacher.record(100, name=x), **options) for x in experts}
    agent = tenon.Agent(Unlike, players).learn(10_000 if name == "GAIL" else 50_000)
    assert all(own.mean > 0.9 for own in agent.evaluate(20).by_agent.values())
