"""`explore` and `observe`."""

import gc
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tenon.training import loop
from tenon.training.trainer import Trainer
from tests.environments import Scripted
from tests.support import NAMES, OFF_POLICY, drawn, learners, quick_only, small, weights
from tests.tasks import Cue, expert_episodes, grade_of

PLANT = tenon.Spaces(spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(0, 10, (1,)))


def spaces_of(env):
    return tenon.Spaces(env.observation_space, env.action_space)


def sized(name, **settings):
    """As `small` is with eight copies."""
    steps = {} if name in OFF_POLICY else {"rollout_steps": 32 if name == "A2C" else 128}
    return small(name, **steps | settings)


class Driver:
    """A user's program."""

    def __init__(self, env):
        self.env, self.reports = env, []
        self.observation, self.info = env.reset(seed=0)

    def run(self, agent, steps, between=lambda agent: agent):
        for _ in range(steps):
            action = agent.explore(self.observation, mask=self.info.get("action_mask"))
            agent = between(agent)
            outcome = self.env.step(action)
            self.reports += filter(None, [agent.observe(*outcome)])
            self.observation, self.info = self.env.reset() if any(outcome[2:4]) else outcome[::4]
        return agent


@pytest.fixture
def rollouts(monkeypatch):
    """What reaches the trainer, which then does nothing."""
    taken = []
    monkeypatch.setattr(Trainer, "take", lambda _, steps, given, *x, **y: taken.extend(given))
    return taken


def step(agent, seen, reached, **more):
    agent.explore([seen])
    return agent.observe([reached], 1.0, **more)


def pairs(rollout):
    """Each step's two observations, and whether it begins an episode."""
    columns = rollout.view.observation[0], rollout.next_view.observation[0], rollout.start
    return list(zip(*(np.ravel(x).tolist() for x in columns), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", [{"action": "masked"}, {"action": "Box", "delayed": True}], ids=str
)
@pytest.mark.parametrize("name", NAMES)
def test_it_learns_with_masks_and_memory(name, task):
    memory = {"memory": "gru", "memory_size": 16, "sequence_length": 4} if "delayed" in task else {}
    driver = Driver(Cue(**task))
    agent = tenon.Agent(spaces_of(driver.env), sized(name, **memory))
    for _ in range(80 if name == "A2C" else 20):
        if grade_of(driver.run(agent, 1000), "Box", **task) >= 0.9:
            break
    assert grade_of(agent, "Box", **task) >= 0.9


@pytest.mark.parametrize("name", quick_only(NAMES, "PPO", "DQN"))
def test_saving_loading_and_acting_in_mid_episode_change_nothing(name):
    def reloaded(agent):
        agent.act(Cue().reset(seed=0)[0], mask=[1, 1, 1, 0], deterministic=False)
        agent.save("agent.tenon")
        return tenon.load("agent.tenon")

    task, memory = {"action": "masked", "delayed": True}, {"frame_stack": 2}
    settings = sized(name, **memory, **{"noise_hold": 3} if name in OFF_POLICY else {})
    unbroken, broken = (tenon.Agent(spaces_of(Cue(**task)), settings) for _ in range(2))
    Driver(Cue(**task)).run(unbroken, 3 * 203)
    driver = Driver(Cue(**task))
    for _ in range(3):
        broken = reloaded(driver.run(driver.run(broken, 202), 1, between=reloaded))
    assert_array_equal(weights(broken), weights(unbroken))
    assert broken.steps == unbroken.steps > 500
    assert not np.array_equal(
        weights(broken), weights(tenon.Agent(spaces_of(driver.env), settings))
    )


@pytest.mark.parametrize("name", quick_only(NAMES, "PPO", "DQN"))
def test_explore_compiles_nothing_after_the_first_update(name):
    driver, compiled = Driver(Cue(action="Box")), []
    agent = driver.run(tenon.Agent(spaces_of(driver.env), sized(name)), 384)

    def note(event, *_, **__):
        compiled.append(event)

    def checked(agent):
        assert compiled == []
        return agent

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        for _ in range(384):
            compiled.clear()
            driver.run(agent, 1, between=checked)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert agent.steps == 768


def test_calls_out_of_order_are_errors_that_give_the_order():
    agent = tenon.Agent(PLANT, small("SAC"))
    with pytest.raises(TenonError, match=r"no explore before it\. Call action = agent\.explore"):
        agent.observe([0], 1)
    agent.explore([0])
    with pytest.raises(TenonError, match=r"are \(False, \{\}\).*terminated, truncated, info"):
        agent.observe([0], 1, False, {})


def test_a_lost_step_truncates_the_episode_with_one_warning(rollouts):
    agent = tenon.Agent(PLANT, small("SAC", rollout_steps=4))
    step(agent, 0, 1)
    agent.explore([1])
    with pytest.warns(TenonWarning, match="explore came twice.*truncated at its last good step"):
        step(agent, 2, 3)
    step(agent, 3, 4)
    with pytest.warns(TenonWarning, match="another observation than the last observe"):
        step(agent, 9, 10)
    assert pairs(*rollouts) == [(0, 1, True), (2, 3, True), (3, 4, False), (9, 10, True)]


def test_a_nan_is_an_error_that_stores_nothing(rollouts):
    agent = tenon.Agent(PLANT, small("SAC", rollout_steps=3))
    step(agent, 0, 1)
    with pytest.raises(TenonError, match="nan"):
        step(agent, 1, np.nan)
    with pytest.raises(TenonError, match="nan"):
        agent.explore([np.nan])
    with pytest.raises(TenonError, match="no explore before it"):
        agent.observe([3], 1)
    agent.explore([3])
    with pytest.raises(TenonError, match="reward is nan"):
        agent.observe([4], np.nan)
    agent.observe([4], 1)
    step(agent, 4, 5)
    assert pairs(*rollouts) == [(0, 1, True), (3, 4, True), (4, 5, False)]


@pytest.mark.parametrize("has_acted", [False, True])
def test_no_transition_spans_a_restart(has_acted, rollouts):
    agent = tenon.Agent(PLANT, small("SAC", rollout_steps=2))
    step(agent, 0, 1)
    if has_acted:
        agent.explore([1])
    agent.save("agent.tenon")
    step(tenon.load("agent.tenon"), 7, 8)
    assert pairs(*rollouts) == [(0, 1, True), (7, 8, True)]


@pytest.mark.parametrize("name", ["SAC", "PPO"])
def test_replay_learns_an_override_and_an_on_policy_algorithm_its_own_action(name, rollouts):
    agent = tenon.Agent(PLANT, small(name, rollout_steps=1))
    own = agent.explore([0])
    agent.observe([1], 1, action=[7.5])
    learnt = 5 + 5 * np.clip(rollouts[0].action.item(), -1, 1)
    assert learnt == pytest.approx(7.5 if name == "SAC" else own.item(), abs=1e-5)


def test_an_applied_action_is_clipped_if_a_little_out_and_refused_if_far(rollouts):
    agent = tenon.Agent(PLANT, small("SAC", rollout_steps=1))
    with pytest.raises(TenonError, match="action is declared as"):
        step(agent, 0, 1, action=[11])
    agent.observe([1], 1, action=[10.1])
    assert rollouts[0].action.item() == 1


def test_masks_that_the_data_lacks_are_an_error_at_once():
    log = tenon.Agent(Cue, tenon.RandomPlayer()).record(5)
    agent = tenon.Agent(log.spaces, small("DQN", data=log))
    with pytest.raises(TenonError, match="masks in the environment and none in data"):
        agent.explore(log[0]["observations"][0], mask=[1, 1, 0])


def test_replay_needs_the_next_mask_and_explore_may_take_it_from_observe():
    agent = tenon.Agent(tenon.Spaces(PLANT.observation_space, spaces.Discrete(3)), small("DQN"))
    assert agent.explore([0], mask=[0, 1, 0]) == 1
    with pytest.raises(TenonError, match="observe got none"):
        agent.observe([1], 0)
    agent.observe([1], 0, info={"action_mask": [0, 0, 1]})
    assert agent.explore([1]) == 2
    agent.observe(None, 0, True)
    with pytest.raises(TenonError, match="explore got none"):
        agent.explore([0])


@pytest.mark.slow
def test_a_task_that_never_ends_reports_its_reward_and_keeps_its_folder(monkeypatch):
    agent = tenon.Agent(PLANT, small("DQN", warmup_steps=10_000), run_dir="run")
    reports = [step(agent, x, x + 1) for x in range(520)]
    (report,) = filter(None, reports)
    assert reports[511] is report
    assert (report["steps"], report["reward_per_step"], report["episodes"]) == (512, 1, 0)
    with pytest.raises(TenonError, match="Another training is writing"):
        tenon.load("run", run_dir="run")

    # A slow plant is saved long before an iteration ends.
    monkeypatch.setattr(loop, "SECONDS_TO_REPORT", 0)
    assert step(agent, 520, 521) is None
    del agent
    gc.collect()
    with tenon.load("run", run_dir="run") as agent:
        step(agent, 521, 522)
    lines = [json.loads(x) for x in Path("run/metrics.jsonl").read_text().splitlines()]
    assert [(x["steps"], "interim" in x) for x in lines] == [(512, False), (521, True), (522, True)]


def test_closing_reports_the_steps_since_the_last_iteration():
    with tenon.Agent(PLANT, small("DQN"), run_dir="run") as agent:
        step(agent, 0, 1, terminated=True)
    assert json.loads(Path("run/metrics.jsonl").read_text())["episode_return"] == 1


def test_the_users_steps_and_the_collectors_never_join():
    def counter():
        return Scripted(length=10_000, observe=lambda env: [env.time])

    agent = tenon.Agent(counter, small("DQN", warmup_steps=10_000), num_envs=1).learn(1)
    for time in range(5000, 5128):
        step(agent, time, time + 1)
    batch = drawn(learners(agent.learn(1))[0].replay, (20_000,))
    assert_array_equal(batch.next_view.observation[0], batch.view.observation[0] + 1)
    assert 5000 in batch.view.observation[0]


def test_a_schedule_without_a_length_gets_one_and_the_users_own_is_warned_of():
    agent = tenon.Agent(PLANT, tenon.SAC(hidden=(2,)))
    agent.explore([0])
    assert agent.algorithm.learning_rate.steps == 1_000_000
    with pytest.warns(TenonWarning, match="learning_rate=linear.* has no length"):
        tenon.Agent(PLANT, small("SAC", learning_rate=tenon.Linear(1e-3, 1e-5))).explore([0])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: tenon.Agent(PLANT, small("SAC"), run_dir="run").learn(1), "explore and observe"),
        (lambda: tenon.Agent(PLANT, small("SAC")).evaluate(), "no simulator.*env="),
        (lambda: tenon.Agent(PLANT, small("SAC"), num_envs=4), "num_envs can't apply"),
        (lambda: tenon.Agent(PLANT, small("SAC"), workers=2), "workers.* can't apply"),
        (lambda: tenon.Agent(PLANT, small("SAC"), wrappers=[abs]), "wrappers can't apply"),
        (
            lambda: tenon.Agent(PLANT, tenon.PPO(learning_rate=tenon.Linear(1, 0, 9))).explore([0]),
            "reaches zero",
        ),
        (lambda: tenon.Agent("tenon/Market-v0", small("PPO")).explore(0), "this is a game"),
        (
            lambda: tenon.Agent(Cue, tenon.BC(tenon.Demonstrations(expert_episodes()))).explore(0),
            "BC doesn't learn from its own steps.*start_from",
        ),
    ],
    ids=range(8),
)
def test_what_cant_be_done_says_what_can(use, message):
    with pytest.raises(TenonError, match=message):
        use()
    assert not Path("run").exists()
