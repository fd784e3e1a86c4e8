import gym
import pytest

import tenon
from tenon.envs.environment import Environment
from tests.envs.interfaces import twins
from tests.envs.interfaces.twins import LIMIT, OldProtocol, declare
from tests.support import small_ppo


class Old(OldProtocol, gym.Env):
    def __init__(self):
        super().__init__()
        declare(self, gym.spaces)


gym.register("Walk-v0", entry_point=Old, max_episode_steps=LIMIT)


def made():
    return gym.wrappers.RecordEpisodeStatistics(gym.make("Walk-v0"))


def cart_pole():
    return gym.make("CartPole-v1")


@pytest.mark.parametrize("env", ["Walk-v0", made])
def test_it_is_like_its_twin(env):
    twins.assert_same_transitions(env)
    twins.assert_trains_like(lambda: env, workers=1)
    assert Environment(env).time_limit() == LIMIT


@pytest.mark.parametrize("name", ["Walk-v0", "made", "cart_pole"])
def test_it_passes_the_check(name):
    twins.assert_passes_check(f"{__name__}:{name}")


def test_gyms_own_cart_pole_is_learnt():
    agent = tenon.Agent(cart_pole, small_ppo(rollout_steps=64)).learn(30_000)
    # Random play lasts about 22 steps.
    assert agent.evaluate(10).mean > 150
