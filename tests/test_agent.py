import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal

import tenon
from tenon import Linear, TenonError, TenonWarning
from tests.environments import Drifting, Factory, Masked, Scripted
from tests.support import history, small_ppo, weights
from tests.tasks import Cue, grade_of


def test_importing_tenon_and_its_command_line_loads_no_jax():
    code = "import sys, tenon.cli.main; tenon.PPO(); assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_seed_decides_the_weights():
    first, again, other = (
        weights(tenon.Agent(Drifting, small_ppo(), seed=seed).learn(300)) for seed in (3, 3, 4)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_learning_ends_on_a_whole_iteration_and_writes_nothing():
    factory = Factory(lambda _: Drifting())
    agent = tenon.Agent(factory, small_ppo())
    assert agent.learn(2e2) is agent
    assert agent.steps == sum(env.steps for env in factory.made) == 256
    assert agent.learn(0).steps == 256
    assert not list(Path().iterdir())


def test_the_resolved_settings_make_the_same_agent():
    settings = tenon.Agent("Pendulum-v1", tenon.PPO(), num_envs=4).algorithm
    assert "auto" not in vars(settings).values()
    assert (settings.rollout_steps, settings.distribution) == (256, "gaussian")
    assert tenon.Agent("Pendulum-v1", settings, num_envs=4).algorithm == settings


@pytest.mark.parametrize(
    ("verdict", "steps"), [(False, 128), (np.False_, 128), (0, 384), (None, 384)]
)
def test_only_false_stops_a_run(verdict, steps):
    assert tenon.Agent(Drifting, small_ppo()).learn(384, callback=lambda _: verdict).steps == steps


def test_evaluating_acting_and_saving_leave_training_untouched():
    def meddle(metrics):
        agent.evaluate(3, deterministic=False)
        agent.act([1000, 1000], deterministic=False)
        agent.save("agent.tenon")
        metrics.clear()

    agent = tenon.Agent(Drifting, small_ppo())
    agent.learn(256, callback=meddle).close()
    agent.learn(256)
    assert_array_equal(weights(agent), weights(tenon.Agent(Drifting, small_ppo()).learn(512)))


def test_a_second_call_goes_on_along_the_schedule_of_both():
    agent = tenon.Agent(Drifting, small_ppo(learning_rate=Linear(3e-3, 1e-3)))
    rates = [each["learning_rate"] for each in history(agent, 256) + history(agent, 256)]
    assert rates == pytest.approx([3e-3, 2e-3, 2e-3, 1.5e-3])
    assert agent.algorithm.learning_rate == Linear(3e-3, 1e-3, 512)


def test_learning_at_a_rate_of_zero_is_an_error():
    agent = tenon.Agent(Drifting, small_ppo(learning_rate=Linear(3e-3, 0))).learn(256)
    with pytest.raises(TenonError, match="End the schedule above zero"):
        agent.learn(1)


@pytest.mark.slow
def test_a_loop_of_short_calls_keeps_learning():
    agent = tenon.Agent(Cue, tenon.PPO())
    entropies = [history(agent, 10)[-1]["entropy"] for _ in range(6)]
    assert entropies[-1] < entropies[1] - 0.02
    assert grade_of(agent, "Box", "Discrete") == 1


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_evaluation_does_not_favour_short_episodes(mode):
    env = Factory(lambda copy: Scripted(length=[1, 100][copy % 2], reward=lambda *_: 7))
    if mode:
        env = SyncVectorEnv([env] * 2, autoreset_mode=mode)
    result = tenon.Agent(env, small_ppo(), num_envs=2).evaluate(6)
    assert (result.lengths, result.returns) == ([1, 100] * 3, [7, 700] * 3)
    assert (result.mean, result.std) == (353.5, 346.5)


def test_evaluation_repeats_itself_unless_given_another_seed():
    agent = tenon.Agent(Drifting, small_ppo())
    assert agent.evaluate(11) == agent.evaluate(11) == agent.evaluate(11, env=Drifting())
    assert agent.evaluate(11) != agent.evaluate(11, seed=1)


def test_an_endless_evaluation_episode_is_cut():
    agent = tenon.Agent(Scripted, small_ppo(), env_kwargs={"length": None})
    assert agent.evaluate(2, max_steps=30).lengths == [30, 30]
    with pytest.warns(TenonWarning, match="after 10,000 steps"):
        assert agent.evaluate(1).lengths == [10_000]


def test_evaluation_borrows_an_instance_and_says_so_once():
    agent = tenon.Agent(Scripted(length=10), small_ppo()).learn(16)
    with pytest.warns(TenonWarning, match="episode is truncated"):
        assert agent.evaluate(2).returns == [10, 10]
    agent.evaluate(1)
    metrics = history(agent, 16)[-1]
    assert (metrics["episodes"], metrics["episode_length"]) == (2, 10)


def test_an_instance_that_was_used_meanwhile_starts_a_new_episode():
    env = Drifting()
    agent = tenon.Agent(env, small_ppo()).learn(16)
    env.reset()
    with pytest.warns(TenonWarning, match="used by something else"):
        agent.learn(16)


def test_an_environment_with_other_spaces_is_refused():
    with pytest.raises(TenonError, match=r"knows observation as Box.*\(4,\).*it is Box.*\(6,\)"):
        tenon.Agent("CartPole-v1", tenon.PPO()).evaluate(env="Acrobot-v1")


@pytest.mark.parametrize("origin", ["info", "method"])
def test_an_agent_trained_with_masks_needs_one_to_act(origin):
    tenon.Agent(Masked(origin), small_ppo()).save("masked.tenon")
    agent = tenon.load("masked.tenon")
    with pytest.raises(TenonError, match="Pass it as mask="):
        agent.act(0)
    with pytest.raises(TenonError, match="no legal option"):
        agent.act(0, mask=[0, 0, 0, 0])
    assert {agent.act(0, mask=[0, 1, 0, 1], deterministic=False) for _ in range(50)} == {0, 2}
    assert agent.predict([0, 1], action_masks=np.eye(4)[[3, 0]])[0].tolist() == [2, -1]
    with pytest.raises(TenonError, match="this environment gives none"):
        agent.evaluate(env=Masked(origin=None))


def test_a_mask_in_the_observation_is_found_there():
    agent = tenon.Agent(Masked("observation"), small_ppo())
    assert agent.act({"observation": 0, "action_mask": [0, 0, 1, 0]}) == 1
    batch = {"observation": np.array([0, 1]), "action_mask": np.eye(4)[[3, 0]]}
    assert agent.predict(batch)[0].tolist() == [2, -1]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", ["Pendulum-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_predict_drives_a_batch_as_stable_baselines_does(name, count):
    agent, envs = tenon.Agent(name, small_ppo()), gym.make_vec(name, count)
    observations, _ = envs.reset(seed=0)
    actions, state = agent.predict(observations, state=None, episode_start=np.ones(count, bool))
    assert envs.action_space.contains(actions)
    assert state is None
    single, _ = agent.predict(envs.single_observation_space.sample(), deterministic=True)
    assert envs.single_action_space.contains(single)


def test_act_checks_its_observation():
    agent = tenon.Agent(Scripted(spaces.Discrete(2), observe=lambda _: 0), small_ppo())
    with pytest.raises(TenonError, match=r"declared as Discrete\(2\), but 2 came"):
        agent.act(2)


@pytest.mark.slow
@pytest.mark.parametrize("vector", [False, True])
def test_a_callback_can_borrow_the_environment_again_and_again(vector):
    env = SyncVectorEnv([Masked] * 2) if vector else Masked()
    agent, lengths = tenon.Agent(env, small_ppo()), set()

    def evaluate(metrics):
        lengths.update([metrics["episode_length"], *agent.evaluate(1).lengths])

    with pytest.warns(TenonWarning, match="episode is truncated") as seen:
        agent.learn(100, callback=evaluate)
    assert (len(seen), lengths) == (1, {3})


def test_evaluation_leaves_the_time_limit_to_the_environment():
    env = gym.make_vec("MountainCar-v0", 2, max_episode_steps=300)
    assert tenon.Agent(env, small_ppo()).evaluate(2).lengths == [300, 300]


def test_predict_lists_nested_actions_by_environment():
    agent = tenon.Agent(Cue(action="Dict and Tuple"), small_ppo())
    actions, _ = agent.predict(np.zeros((3, 2, 3)))
    assert [Cue(action="Dict and Tuple").action_space.contains(each) for each in actions] == [
        True
    ] * 3


def test_a_rule_and_its_environment_get_each_others_own_values():
    seen, mask = [], (np.int8([0, 1]), None)
    action = spaces.Tuple([spaces.Discrete(2), spaces.Box(-100, 1000, (1,))])
    clock = spaces.Box(0, 2e9, (), np.float64)
    env = Scripted(
        clock, action, observe=lambda _: 1700000063.0, info=lambda _: {"action_mask": mask}
    )

    def rule(observation, mask):
        seen.append((observation, mask))
        return 1, [0.0]

    tenon.Agent(env, rule).evaluate(1)
    assert seen[0] == (1700000063.0, mask)
    assert env.actions[0] == (1, 0)


def test_a_rule_plays_a_batch_of_copies_one_by_one():
    def rule(observation):
        return int(observation[2] + observation[3] > 0)

    assert tenon.Agent("tenon/JaxCartPole-v0", rule).evaluate(1).mean > 100
