"""A score is of the task that the user means, on distinct episodes, the same for all."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import tenon
from tenon import TenonError, TenonWarning
from tenon.envs import failures
from tests.environments import Days, Drifting, Paying, Scripted, Solver
from tests.home_made import Script
from tests.support import command, history, quick_only, small, small_ppo

RATE = {"max_failure_rate": 0.01}
TEN_DAYS = list(range(10))


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(failures.time, "sleep", lambda seconds: None)


def idle(observation):
    return 0


def rest(observation):
    return [0.0]


@pytest.mark.parametrize("failing_steps", [5, 10**9])
def test_a_failed_episode_neither_stops_a_run_nor_becomes_its_best(failing_steps):
    left = [failing_steps]

    def losing(env, action):
        if left[0] and env.is_flaky:
            left[0] -= 1
            raise ArithmeticError
        return -2.0

    def make(is_flaky=False):
        env = Scripted(reward=losing)
        env.is_flaky = is_flaky
        return env

    agent, metrics = tenon.Agent(make, small_ppo(**RATE), run_dir="run"), []
    options = {"evaluate_env": lambda: make(True), "stop_at": -5, "callback": metrics.append}
    with warnings.catch_warnings(record=True, action="always") as said:
        agent.learn(256, evaluate_every=1, **options)
    scores = [x["evaluation_return"] for x in metrics if "evaluation_return" in x]
    assert agent.steps == 256
    assert scores == ([-10, -10] if failing_steps == 5 else [])
    assert Path("run/best.tenon").exists() == bool(scores)
    assert any("is left out" in str(x.message) for x in said) != bool(scores)


WALKS = {
    "copies": (Days, small_ppo(), {}),
    "a worker": (Days, small_ppo(), {"workers": 1}),
    "one copy": (Days, small_ppo(), {"num_envs": 1}),
    "a vector": (lambda: SyncVectorEnv([Days] * 4), small_ppo(), {}),
    "a rule": (Days, idle, {}),
}


@pytest.mark.parametrize("case", quick_only(WALKS, "copies", "one copy", "a vector", "a rule"))
def test_an_environment_that_walks_through_its_data_gets_each_day_once_and_again(case):
    env, player, options = case
    with tenon.Agent(env, player, **options) as agent:
        assert agent.evaluate(10).returns == agent.evaluate(10).returns == TEN_DAYS
        assert agent.record(4).returns == TEN_DAYS[:4]


def test_a_day_that_fails_is_played_again():
    failing = set()
    agent = tenon.Agent(lambda: Days(failing or None), small_ppo(**RATE))
    agent.evaluate(10)
    failing |= {3, 7}
    with pytest.warns(TenonWarning, match="failed in 2 of 10"):
        assert agent.evaluate(10).returns == TEN_DAYS


def test_all_players_get_the_same_days_or_are_not_said_to():
    players = {"agent": tenon.Agent(Days, small_ppo()), "rule": idle}
    result = tenon.compare(players, episodes=10)
    assert [runs[0].returns for runs in result.evaluations.values()] == [TEN_DAYS] * 2
    assert "All played the same 10 episodes" in str(result)
    with pytest.warns(TenonWarning, match="Only 10 of the 25 episodes differ"):
        assert "same 10 episodes" in str(tenon.compare(players, episodes=25))
    with pytest.warns(TenonWarning, match="don't repeat"):
        result = tenon.compare(players, env=Days(), episodes=3)
    assert "not paired" in str(result)
    assert "the same" not in str(result)


def test_evaluations_that_cannot_meet_the_same_episodes_say_so_once():
    agent = tenon.Agent(Drifting(obeys_seed=False), rest)
    agent.evaluate(1)
    with pytest.warns(TenonWarning, match="met other episodes"):
        agent.evaluate(1)
    agent.evaluate(1)


def test_agents_are_compared_on_one_task_after_calls():
    first, second = (tenon.Agent(Paying, small_ppo()) for _ in range(2))
    first.call_env("level")
    second.call_env("set_level", 5)
    with pytest.raises(TenonError, match="different uses of call_env, with set_level"):
        tenon.compare({"a": first, "b": second})
    assert (
        tenon.compare({"a": first, "b": second}, env=lambda: Paying(2)).difference("a", "b")[0] == 0
    )
    first.call_env("set_level", 5)
    first.save("first.tenon")
    result = tenon.compare({"a": "first.tenon", "b": second, "rule": rest}, episodes=2)
    assert [runs[0].mean for runs in result.evaluations.values()] == [5] * 3


def test_arrays_that_print_alike_are_still_other_arguments():
    def make(prices):
        return Paying()

    prices = np.zeros((2, 5000))
    prices[1, 2500] = 1
    agents = {n: tenon.Agent(make, rest, env_kwargs={"prices": x}) for n, x in enumerate(prices)}
    with pytest.raises(TenonError, match="trained with prices"):
        tenon.compare(agents)


@pytest.mark.parametrize("greedy", [lambda _: [1, 1], tenon.RandomPlayer()])
def test_a_budget_holds_for_every_player(greedy):
    def make():
        return Scripted(action_space=spaces.Box(0, 1, (2,)), reward=lambda _, action: action.sum())

    agent = tenon.Agent(make, small_ppo(), budget=tenon.Budget(1, 1))
    result = tenon.compare({"agent": agent, "fair": lambda _: [0.5, 0.5]}, episodes=2)
    assert result.evaluations["fair"][0].mean == 5
    with pytest.raises(TenonError, match=r"greedy breaks the budget.* of a budget of 1"):
        tenon.compare({"agent": agent, "greedy": greedy})


def test_a_rule_survives_the_failures_that_the_agent_does():
    players = {"rule": rest, "agent": tenon.Agent(Solver, small_ppo(**RATE))}
    with pytest.warns(TenonWarning, match="failed in [23] of [89]"):
        result = tenon.compare(players, episodes=6)
    assert result.difference("agent", "rule") == (0, 0, 0)
    assert "All played the same 6" in str(result)
    assert f"failed in {result.evaluations['rule'][0].failures} of those of rule" in str(result)


def test_an_episode_that_fails_for_one_player_alone_is_left_out_for_all():
    class Brittle(Drifting):
        def step(self, action):
            assert not (action[0] > 1 and self.position[0] > 1)
            return *super().step(np.zeros(1))[:2], True, False, {}

    players = {"agent": tenon.Agent(Brittle, small_ppo(**RATE)), "rough": lambda _: [2.0]}
    with pytest.warns(TenonWarning, match="failed in"):
        result = tenon.compare(players)
    assert result.difference("rough", "agent") == (0, 0, 0)
    assert 20 < len(result.counted["agent"][0]) < 30


def test_a_best_policy_is_scored_on_other_episodes_than_chose_it(capsys):
    agent = tenon.Agent("CartPole-v1", small_ppo(), run_dir="run")
    agent.learn(1, evaluate_every=1, callback=(metrics := []).append)
    best = tenon.load("run/best.tenon")
    assert best.evaluate(seed=0).mean == metrics[0]["evaluation_return"]
    assert best.evaluate() == best.evaluate(seed=1) != agent.evaluate()
    assert tenon.compare({"best": best}, episodes=2).seed == 1
    for flags, seed in (("", 0), ("--best", 1), ("--best --seed 0", 0)):
        assert command(f"compare run --episodes 2 --json {flags}") == 0
        assert json.loads(capsys.readouterr().out)["seed"] == seed


def test_after_a_call_the_best_is_chosen_on_the_new_task():
    agent = tenon.Agent(Paying, small_ppo(), run_dir="run").learn(1, evaluate_every=1)
    for _ in range(2):
        agent.call_env("set_level", 2)
        agent.learn(1, evaluate_every=1)
    best = tenon.load("run/best.tenon", env=Paying)
    assert (best.steps, best.evaluate(1).mean) == (256, 2)


@pytest.mark.slow
def test_a_search_ranks_its_trials_in_evaluate_env():
    Path("other.py").write_text(
        "import gymnasium as gym\ndef richer():\n"
        "    return gym.wrappers.TransformReward(gym.make('CartPole-v1'), lambda r: 1000 * r)\n"
    )
    Path("c.toml").write_text('env = "CartPole-v1"\nevaluate_env = "other.py:richer"')
    small = "--rollout-steps 16 --epochs 4 --learning-rate 3e-3"
    line = f"tune --config c.toml {small} --steps 1 --trials 1 --seeds 1 --episodes 1 --jobs 1"
    assert command(f"{line} --out s --quiet") == 0
    (trial,) = json.loads(Path("s/trials.json").read_text())
    assert min(value for value, _ in trial["scores"]) > 5000
    assert command("train --config s/best.toml --out again --quiet") == 0


def test_the_mean_is_over_the_agents_own_seats():
    def game():
        return Script([("A", {"A": 1, "B": -1}, {}), ("B", {}, {"A": "die", "B": "die"})])

    dqn = tenon.DQN(hidden=(8,))
    both = tenon.Agent(game, dqn)
    assert [both.evaluate(1, opponents={x: idle}).mean for x in "AB"] == [-1, 1]
    assert tenon.Agent(game, {"A": idle, "B": dqn}).evaluate(1).mean == -1
    assert tenon.Agent(game, idle).evaluate(1, opponents={"B": idle}).mean == 1


def success_at_the_end(env):
    return {"is_success": True} if env.time == 5 else {"speed": 1}


@pytest.mark.parametrize("copies", [None, 8])
def test_a_key_counts_as_zero_where_it_is_absent(copies):
    def make():
        return Scripted(info=success_at_the_end)

    env = make if copies is None else SyncVectorEnv([make] * copies)
    agent = tenon.Agent(env, small_ppo(info_metrics=["is_success"]))
    assert history(agent, 1)[0]["total/is_success"] == 1
    with pytest.raises(TenonError, match=r"info has no 'crashed'.*speed"):
        tenon.Agent(env, small_ppo(limits={"crashed": 0})).learn(1)


def test_a_key_that_came_once_may_stay_away_after_loading_and_in_evaluations():
    def make(is_risky=True):
        return Scripted(info=lambda env: {"alarm": 1} if is_risky and env.steps == 7 else {})

    tenon.Agent(make, small_ppo(limits={"alarm": 0})).learn(1).save("agent.tenon")
    agent = tenon.load("agent.tenon", env=make, env_kwargs={"is_risky": False})
    agent.learn(1, evaluate_every=1, callback=(metrics := []).append)
    assert metrics[0]["evaluation_total/alarm"] == 0


def test_where_the_learners_returns_cancel_the_best_is_the_latest():
    def game():
        return Script([("A", {"A": 1, "B": -1}, {}), ("B", {}, {"A": "die", "B": "die"})])

    agent = tenon.Agent(game, small("DQN", warmup_steps=10**6), run_dir="run").learn(3000)
    assert tenon.load("run/best.tenon").steps == agent.steps


class Minutes(Days):
    """It moves on when a day ends, after 1,440 steps. Its first two days are alike."""

    def reset(self, **options):
        self.day, self.time = max(self.day, 0), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        pay, is_over = max(self.day, 1) * (self.time == 1440), self.time == 1440
        self.day += is_over
        return np.zeros(1, np.float32), pay, is_over, False, {}


def test_days_are_distinct_though_they_are_long_and_begin_with_two_alike():
    assert tenon.Agent(Minutes, small_ppo()).evaluate(4).returns == [1, 1, 2, 3]


def test_a_best_policy_gets_later_days_than_chose_it():
    tenon.Agent(Days, small_ppo(), run_dir="run").learn(1, evaluate_every=1, evaluate_episodes=4)
    best = tenon.load("run/best.tenon", env=Days)
    result = tenon.compare({"rule": idle, "best": best}, episodes=3)
    assert best.evaluate(3).returns == result.evaluations["rule"][0].returns == [4, 5, 6]
    assert result.is_paired
    assert best.evaluate(3, seed=0).returns == [0, 1, 2]


def test_a_day_that_fails_for_one_player_costs_the_comparison_that_day_alone():
    class Brittle(Days):
        def step(self, action):
            assert not (self.day == 2 and action == 7)
            return super().step(action)

    Brittle.action_space = spaces.Discrete(8)
    agent = tenon.Agent(Brittle, small_ppo(**RATE))
    with pytest.warns(TenonWarning, match="failed in 1 of 9"):
        result = tenon.compare({"agent": agent, "idle": idle, "rough": lambda _: 7}, episodes=8)
    assert result.difference("rough", "idle") == (0, 0, 0)
    assert "same 7 episodes" in str(result)


def test_an_evaluation_waits_for_a_simulator_that_is_down_when_it_begins():
    def make():
        assert not (down and down.pop())
        return Paying()

    down = []
    agent = tenon.Agent(make, small_ppo(**RATE))
    down += [True] * 5
    assert agent.evaluate(2).mean == 9
