import ale_py
import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tenon.envs.environment import Environment
from tenon.replay.buffer import bytes_per_row
from tenon.training.env_record import EnvRecord
from tests.support import collecting, learners, weights

PONG = "PongNoFrameskip-v4"


@pytest.mark.parametrize(
    ("env_id", "stickiness", "random_starts"),
    [(PONG, 0, 30), ("PongNoFrameskip-v0", 0.25, 0), ("ALE/Pong-v5", 0.25, 0)],
)
def test_each_family_skips_four_frames_with_its_own_stickiness(env_id, stickiness, random_starts):
    collector, next_trajectory = collecting(env_id, 5, copies=1)
    before = collector._env_batch._info["frame_number"].item()
    assert next_trajectory().view.observation[0].shape == (5, 1, 4, 84, 84)
    assert collector._env_batch._info["frame_number"].item() - before == 20
    arguments = Environment(env_id).arguments
    assert arguments["repeat_action_probability"] == stickiness
    assert arguments["noop_max"] == random_starts


def test_scores_are_raw_and_of_whole_games_and_the_learner_gets_signs_and_lives():
    def fire(view, rng):
        return np.ones((1, 3), np.float32)

    collector, next_trajectory = collecting("SpaceInvadersNoFrameskip-v4", 900, 1, fire)
    learnt, metrics = next_trajectory(), collector.report()
    length = int(metrics["episode_length"])
    assert metrics["episodes"] == 1
    assert learnt.terminated[:length].sum() == 3
    assert learnt.start[:length].sum() == 1
    assert set(learnt.reward.ravel()) == {0, 1}
    assert metrics["episode_return"] >= 5 * learnt.reward[:length].sum()


def test_defaults_suit_screens_unless_they_are_named():
    agent = tenon.Agent(PONG, tenon.PPO(), num_envs=1)
    assert (agent.algorithm.hidden, agent.algorithm.epochs) == ((), 3)
    assert agent.algorithm.subtract_background
    named = tenon.PPO(epochs=10, hidden=(64, 64), normalize_observations=False)
    agent = tenon.Agent(PONG, named, num_envs=1)
    assert (agent.algorithm.hidden, agent.algorithm.epochs) == ((64, 64), 10)
    assert not agent.algorithm.subtract_background


@pytest.mark.slow
def test_a_million_steps_fit_in_8_gb():
    agent = tenon.Agent(PONG, tenon.DQN(buffer_size=1000), num_envs=1)
    assert agent.algorithm.stacked_frames
    assert bytes_per_row(agent._run.seating.seats[0].interface, 4) < 7200
    (learner,) = learners(agent.learn(1))
    held = sum(column.nbytes for column in learner.replay.snapshot()["columns"].values())
    assert held / agent.steps < 8000


@pytest.mark.slow
def test_the_preprocessing_is_saved_and_a_run_resumes_exactly():
    settings = tenon.DQN(warmup_steps=400, updates_per_step=0.02, buffer_size=2000, batch_size=8)
    kwargs = {"img_height": 20, "img_width": 20, "stack_num": 2, "max_num_frames_per_episode": 900}
    agent = tenon.Agent("ALE/Pong-v5", settings, env_kwargs=kwargs, num_envs=2).learn(1)
    agent.save("pong.tenon")
    loaded = tenon.load("pong.tenon")
    assert loaded._run.env_record.kwargs.items() >= (kwargs | {"frameskip": 4}).items()
    assert_array_equal(weights(loaded.learn(1)), weights(agent.learn(1)))
    result = loaded.evaluate(2)
    assert result.returns == agent.evaluate(2).returns
    assert max(result.returns) < 0
    assert 200 < result.lengths[0] <= 225


def test_whole_screens_stay_available():
    def shape(environment):
        return environment.spaces()[None].observation.shape

    assert shape(Environment(PONG, {"obs_type": "ram"})) == (128,)
    assert shape(Environment(gym.make(PONG))) == (210, 160, 3)
    assert shape(EnvRecord("Pong", "ALE/Pong-v5", {}, []).remake()) == (210, 160, 3)
    with pytest.warns(TenonWarning, match="random frame skip"):
        assert shape(Environment(f"{ale_py.__name__}:Pong-v4")) == (210, 160, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_kwargs": {"frame_skip": 2}}, "Did you mean frameskip"),
        ({"env_kwargs": {"stack_num": 0}}, "stack_num must be"),
        ({"workers": 1}, "can't apply to Pong"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(PONG, tenon.PPO(), **options)
