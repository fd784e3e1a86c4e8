"""A terminal observation may be anything, and nothing is learnt from it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import TenonError
from tests.features import JaxWalk
from tests.support import NAMES, quick_only, small, weights


@dataclass(frozen=True)
class Solver:
    """Its state is lost at the third step. It then shows `last` everywhere, the mask included."""

    last: float
    is_a_time_limit: bool = False
    observation_space = spaces.Dict(
        {"place": spaces.Box(-9, 9, (2,)), "gear": spaces.Discrete(3), "on": spaces.MultiBinary(2)}
    )
    action_space = spaces.Discrete(2)

    def reset(self, key):
        state = jax.random.normal(key, (2,)), 0
        return state, self._seen(*state)

    def step(self, key, state, action):
        time = state[1] + 1
        place = jnp.where(time < 3, state[0] + action, jnp.nan)
        is_lost = jnp.isnan(place).any()
        ends = is_lost & (not self.is_a_time_limit), is_lost & self.is_a_time_limit
        return (place, time), self._seen(place, time), 1.0 + action, *ends

    def action_masks(self, state):
        return jnp.where(state[1] < 3, jnp.ones(2), self.last)

    def _seen(self, place, time):
        seen = {"place": place, "gear": time, "on": place > 0}
        return jax.tree.map(lambda x: jnp.where(time < 3, x, self.last), seen)


CASES = {name: (name, {}) for name in NAMES} | {
    "PPO, memory": ("PPO", {"memory": "gru", "sequence_length": 4, "frame_stack": 2}),
    "SAC, memory": ("SAC", {"memory": "lstm", "sequence_length": 4, "frame_stack": 2}),
}


@pytest.mark.parametrize("case", quick_only(CASES, "PPO"))
def test_a_jax_environment_trains_as_it_would_with_a_sound_one(case):
    name, settings = case
    sound, lost = (
        tenon.Agent(Solver(last), small(name, **settings)).learn(512) for last in (1.0, np.nan)
    )
    assert np.isfinite(weights(lost)).all()
    assert_allclose(weights(lost), weights(sound), atol=1e-5)
    assert lost.evaluate(3).returns == sound.evaluate(3).returns


@pytest.mark.parametrize("last", [np.nan, -np.inf, 7.0, 1.0])
def test_stepping_from_the_host_replaces_only_an_invalid_one(last):
    (episode,) = tenon.Agent(Solver(last), tenon.RandomPlayer()).record(1)
    place = [seen["place"] for seen in episode["observations"]]
    assert len(place) == 4
    assert_array_equal(place[3], [1, 1] if last == 1 else place[2])


def test_the_observation_at_a_time_limit_is_still_needed():
    with pytest.raises(TenonError, match=r"Environment 0, at step 3.* nan"):
        tenon.Agent(Solver(np.nan, is_a_time_limit=True), tenon.RandomPlayer()).evaluate(1)


def test_hindsight_still_needs_the_last_goal():
    class Lost(JaxWalk):
        def step(self, key, state, action):
            state, seen, reward, _, is_late, _ = super().step(key, state, action)
            seen = jax.tree.map(lambda x: jnp.where(is_late, jnp.nan, x), seen)
            return state, seen, reward, is_late, False

    with pytest.raises(TenonError, match=r"at step 5.*achieved_goal.* nan"):
        tenon.Agent(Lost, small("DQN", hindsight=True)).learn(1)


@pytest.mark.parametrize("name", quick_only(NAMES, "PPO"))
def test_observe_takes_anything_at_a_termination(name):
    def trained(last):
        agent = tenon.Agent(tenon.Spaces(spaces.Box(-9, 9, (2,)), spaces.Discrete(2)), small(name))
        for place in np.random.default_rng(0).normal(size=(200, 2)):
            agent.observe(place + 1, float(agent.explore(place)))
            agent.observe(last, float(agent.explore(place + 1)), terminated=True)
        return weights(agent)

    sound = trained([1, 1])
    for last in ([np.nan, np.inf], [1e14, -1e14], [], "crashed"):
        assert_allclose(trained(last), sound, atol=1e-5)
