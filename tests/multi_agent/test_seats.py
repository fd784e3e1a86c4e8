import numpy as np
import pytest
from gymnasium import spaces

import tenon
from tenon import RandomPlayer, SelfPlay, TenonError, TenonWarning
from tenon.runtime.arrays import to_arrays
from tenon.settings.players import assign, key_for
from tenon.training import loop
from tests.environments import Scripted
from tests.home_made import Relay, Script, Unlike, sloppy
from tests.support import history, learners, small, small_ppo

MARKET = "tenon/Market-v0"
NAMES = ["red_0", "red_1", "red_10", "blue[0]", 7]


@pytest.mark.parametrize(
    "expected",
    [
        {"*": ["red_0", "red_10", "blue[0]", 7], "red_1": ["red_1"]},
        {"red_?": ["red_0", "red_1"], "red*": ["red_10"], "blue[0]|7": ["blue[0]", 7]},
    ],
)
def test_a_name_comes_before_a_pattern_and_patterns_in_order(expected):
    assert assign(list(expected), NAMES) == expected


@pytest.mark.parametrize("agents", [NAMES, NAMES[:3], NAMES[1:3], NAMES[:2], NAMES[3:], [7]])
def test_a_made_up_key_covers_its_agents_alone(agents):
    key = key_for(agents, NAMES)
    assert assign([key], NAMES) == {key: agents}


@pytest.mark.parametrize(
    ("env", "players", "message"),
    [
        (Relay, {"*": max}, "doesn't say what it takes"),
        (Relay, {"*": lambda mask, rng: 0}, "Have it take the observation"),
        (Relay, {"A": tenon.PPO()}, "No key covers B, C. The agents are: A, B, C"),
        (Relay, {"*": tenon.PPO(), "a": tenon.DQN()}, "'a' covers no.*mean A.*are: A, B, C"),
        (Relay, {("A", "D"): tenon.PPO(), "*": tenon.PPO()}, "'D' covers no agent"),
        (Relay, {"*": tenon.PPO(), "A*": tenon.PPO()}, r"'A\*' covers no agent"),
        (Relay, {"A|B": tenon.PPO(), "B|C": tenon.PPO()}, "B is named by the keys"),
        (Relay, {"*": tenon.PPO}, "A player is an algorithm such as"),
        (Relay, {"*": "ppo"}, "such as tenon.PPO"),
        (Relay, {"*": lambda observation, legal: 0}, "any of mask, name and rng"),
        (Relay, {"A": SelfPlay(tenon.PPO()), "*": tenon.PPO()}, "SelfPlay covers one agent"),
        (Unlike, {"*": tenon.PPO()}, "spaces of picker differ from those of dial"),
        (Unlike, tenon.PPO(distribution="beta"), "For picker: distribution='beta' is for"),
        (Scripted, {"A": tenon.PPO()}, "for games"),
        (Scripted, SelfPlay(tenon.PPO()), "for games"),
        (Scripted, tenon.PPO(centralized_critic=True), "for games"),
        ("classic/tictactoe-v2", tenon.PPO(), "Use classic/tictactoe-v3"),
        ("mpe/simple_spraed-v4", tenon.PPO(), "Did you mean mpe/simple_spread-v4"),
    ],
)
def test_a_mistake_in_the_seating_has_a_remedy(env, players, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(env, players)


def test_one_algorithm_is_shared_by_agents_with_equal_spaces():
    agent = tenon.Agent("mpe/simple_adversary_v3", tenon.PPO(), num_envs=2)
    assert list(agent.algorithm) == ["adversary_0", "agent_*"]
    assert [each.rollout_steps for each in agent.algorithm.values()] == [1024, 512]
    assert len(learners(tenon.Agent("mpe/simple_adversary-v3", agent.algorithm, num_envs=2))) == 2


def test_evaluation_is_by_agent_and_sums_an_agents_lives():
    result = tenon.Agent(Relay, RandomPlayer()).evaluate(3)
    by_agent = {name: (own.returns, own.lengths) for name, own in result.by_agent.items()}
    assert by_agent == {"A": ([15] * 3, [5] * 3), "B": ([8] * 3, [3] * 3), "C": ([9] * 3, [2] * 3)}
    assert result.mean == pytest.approx(32 / 3)
    assert "\n  B: mean return 8," in str(result)


def test_metrics_are_by_agent():
    players = {"A": small_ppo(), "B": small("DQN"), "C": RandomPlayer()}
    for metrics in history(tenon.Agent(Relay, players), 2000):
        assert [metrics[f"{name}/episode_return"] for name in "AC"] == [15, 9]
        assert metrics["B/episode_return"] == pytest.approx(4, abs=0.2)
        assert metrics["episode_return"] == pytest.approx(9.5, abs=0.1)
        assert metrics["A/reward_per_move"] == pytest.approx(3, abs=0.05)
        assert {"A/kl", "B/epsilon"} <= metrics.keys()
        assert metrics["episodes"] == metrics["A/episodes"] == metrics["steps"] // 40 * 8


def test_replay_ratios_count_a_seats_own_decisions():
    players = {"C": small("DQN", warmup_steps=0), "*": RandomPlayer()}
    (metrics,) = history(tenon.Agent(Relay, players), 1)
    assert (metrics["steps"], metrics["C/gradient_steps"]) == (512 * 5 / 2, 256)


def test_a_game_that_never_ends_is_evaluated_under_a_cap(monkeypatch):
    monkeypatch.setattr("tenon.evaluation.plan.DEFAULT_MAX_STEPS", 50)
    with pytest.warns(TenonWarning, match="had not ended after 50 steps"):
        assert tenon.Agent(sloppy, RandomPlayer()).evaluate(2).lengths == [25, 25]


def test_a_learner_that_never_moves_is_reported(monkeypatch):
    monkeypatch.setattr(loop, "_LONGEST_WAIT", 500)
    game = Script([("A", {}, {"A": "die"})], late="B")
    agent = tenon.Agent(game, {"A": RandomPlayer(), "B": small_ppo()})
    with pytest.warns(TenonWarning, match="B has not moved often enough") as caught:
        agent.learn(1500)
    assert len(caught) == 1


def test_a_function_gets_what_it_asks_for_and_its_action_is_checked():
    calls = []

    def picker(observation, rng, mask, name):
        calls.append((name, mask, isinstance(rng, np.random.Generator)))
        return 5 + observation

    agent = tenon.Agent(Unlike, {"picker": picker, "dial": lambda seen: [12 + 6 * seen["cue"]]})
    assert agent.evaluate(4).returns == [1] * 4
    # Two more episodes try the environment out.
    assert calls == [("picker", [1, 1, 0], True)] * 6
    assert agent.act(1, mask=[1, 1, 1], name="picker") == 6
    for player, fault in [
        (lambda _: 7, "action is 7, which the mask forbids"),
        (lambda _: 0, "action is declared as Discrete"),
        (lambda _: 1 / 0, r"raised ZeroDivisionError \(test_seats.py"),
    ]:
        with pytest.raises(TenonError, match=f"function that plays picker.*{fault}"):
            agent.evaluate(1, opponents={"picker": player})
    with pytest.raises(TenonError, match="No seat learns"):
        agent.learn(1)


def test_random_play_is_uniform_over_what_is_legal():
    agent = tenon.Agent(Unlike, RandomPlayer())
    picks = agent.predict(np.zeros(2000), action_masks=[[1, 0, 1]] * 2000, name="picker")[0]
    assert np.bincount(picks - 5) == pytest.approx([1000, 0, 1000], abs=80)
    dials = agent.predict({"cue": np.zeros(2000)}, name="dial")[0]
    assert np.quantile(dials, [0, 0.25, 1]) == pytest.approx([10, 12.5, 20], abs=0.3)


def test_acting_needs_a_name_only_where_it_matters():
    agent = tenon.Agent(Unlike, small_ppo())
    assert agent.act({"cue": 0}, name="dial") == 15
    with pytest.raises(TenonError, match="Pass name=, one of: picker, dial"):
        agent.act(0)
    with pytest.raises(TenonError, match="Did you mean dial"):
        agent.act(0, name="deal")
    with pytest.raises(TenonError, match="trained with masks"):
        agent.act(0, name="picker")
    assert tenon.Agent(Relay, small_ppo()).act([0]) == 0


def test_a_saved_agent_plays_frozen_and_needs_its_file_no_more(tmp_path):
    prices = spaces.MultiDiscrete([6, 6]), spaces.Discrete(6)
    solo = Scripted(*prices, observe=lambda _: [0, 0], reward=lambda _, action: action == 3)
    tenon.Agent(solo, small_ppo()).learn(600).save("rival.tenon")
    expected = [tenon.load("rival.tenon").act([a, b]) for a in range(6) for b in range(6)]
    tenon.Agent(MARKET, {"A": small_ppo(), "B": "rival.tenon"}).learn(500).save("game.tenon")
    (tmp_path / "rival.tenon").unlink()
    agent = tenon.load("game.tenon").learn(500)
    assert [agent.act([a, b], name="B") for a in range(6) for b in range(6)] == expected
    assert expected[0] == 3
    with pytest.raises(TenonError, match="no policy for the spaces of A"):
        tenon.Agent(Relay, {"*": agent})


def test_other_opponents_change_nothing_in_the_agent():
    agent = tenon.Agent(MARKET, {"A": small_ppo(), "B": small_ppo()})
    usual = agent.evaluate(2)
    against_dear = agent.evaluate(2, opponents={"B": lambda _: 5})
    assert against_dear.by_agent["A"].mean > usual.by_agent["A"].mean
    assert agent.evaluate(2) == usual
    assert usual.by_agent == agent.evaluate(2, opponents={"B": agent}).by_agent
    with pytest.raises(TenonError, match="An opponent doesn't learn"):
        agent.evaluate(opponents={"B": tenon.PPO()})


def test_self_play_keeps_copies_from_the_whole_run_and_learns_only_from_the_live_policy():
    # A ReLU critic would extrapolate without end past the last time that it trains on.
    algorithm = small_ppo(activation="tanh")
    agent = tenon.Agent(Relay, SelfPlay(algorithm, pool_size=4, pool_interval=1, pool_share=1))
    metrics = history(agent, 6000)[-1]
    ages = [age for age, _ in agent._run.seating.learning[0].pool.snapshot()["copies"]]
    assert (len(ages), ages[0], metrics["*/pool_size"]) == (4, 0, 4)
    assert np.diff(ages).max() < 0.7 * ages[-1]
    # One of the three agents learns in each game, and they make ten moves in its five steps.
    assert ages[-1] / agent.steps == pytest.approx(10 / 3 / 5, rel=0.1)


@pytest.mark.parametrize(
    ("env", "players", "bonuses"),
    [
        (Relay, SelfPlay(tenon.PPO()), [tenon.Linear(0.2, 0.02)]),
        (Relay, SelfPlay(tenon.PPO(entropy_bonus=None)), [None]),
        (Relay, {"A|B": SelfPlay(tenon.PPO(entropy_bonus=0.01)), "C": tenon.PPO()}, [0.01, None]),
        (Unlike, SelfPlay(tenon.PPO()), [tenon.Linear(0.2, 0.02), None]),
    ],
    ids=["default", "off", "given", "continuous"],
)
def test_ppo_keeps_exploring_its_choices_in_self_play(env, players, bonuses):
    tenon.Agent(env, players).save("agent.tenon")
    assert [x.settings.entropy_bonus for x in learners(tenon.load("agent.tenon"))] == bonuses


def test_a_pool_begins_with_the_policy_that_was_started_from():
    source = tenon.Agent(Relay, small_ppo(), seed=1)
    agent = tenon.Agent(Relay, SelfPlay(small_ppo()), start_from=source)
    ((_, first),) = agent._run.seating.learning[0].pool.snapshot()["copies"]
    np.testing.assert_equal(first, to_arrays(learners(source)[0].policy))


@pytest.mark.parametrize(
    ("agents", "names"), [(np.arange(2), [0, 1]), ([("a", 0), ("b", 0)], ["('a', 0)", "('b', 0)"])]
)
def test_agents_may_be_numpy_integers_or_tuples(agents, names):
    first, second = agents
    game = Script([(first, {first: 1}, {}), (second, {}, dict.fromkeys(agents, "die"))])
    result = tenon.Agent(game, dict.fromkeys(agents, RandomPlayer())).evaluate(1).by_agent
    assert [result[name].mean for name in names] == [1, 0]


def test_playing_on_the_training_instance_is_noticed():
    game = Relay()
    agent = tenon.Agent(game, small_ppo()).learn(1)
    game.reset()
    for _ in range(5):
        game.step(dict.fromkeys(game.agents, 0))
    with pytest.warns(TenonWarning, match="used by something else"):
        agent.learn(1)
