"""That a log teaches something better than the controller that left it."""

import pytest

import tenon
from tests.support import history

pytestmark = pytest.mark.slow

SMALL = {"hidden": (64, 64)}


@pytest.fixture(scope="module")
def random_play():
    return tenon.Agent("CartPole-v1", tenon.RandomPlayer()).record(220)


@pytest.mark.parametrize("name", ["IQL", "TD3"])
def test_random_swings_teach_a_pendulum_to_stand(name):
    log = tenon.Agent("Pendulum-v1", tenon.RandomPlayer()).record(100)
    agent = tenon.Agent(log.spaces, getattr(tenon, name)(data=log, **SMALL)).learn(6e6)
    assert agent.evaluate(50, env="Pendulum-v1").mean > -400


def test_learning_goes_on_from_an_offline_agent_without_a_dip(random_play):
    first = tenon.Agent(random_play.spaces, tenon.IQL(random_play, **SMALL)).learn(2e5)
    assert (before := first.evaluate(16, env="CartPole-v1").mean) > 195
    agent = tenon.Agent(
        "CartPole-v1", tenon.DQN(data=random_play, learning_rate=2e-4), start_from=first
    )
    for _ in range(8):
        assert history(agent, 2000)[0]["gradient_steps"]
        assert agent.evaluate(16).mean > 0.8 * before
