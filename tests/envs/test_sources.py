import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError
from tests.environments import Factory, Masked, Scripted
from tests.support import collect, collecting, small_ppo

MODES = [None, *AutoresetMode]


def copies_of(make, mode, count=2):
    """What Tenon copies itself if `mode` is None, and else a vector environment."""
    factory = Factory(make)
    return factory if mode is None else SyncVectorEnv([factory] * count, autoreset_mode=mode)


def counters(copy):
    return Scripted(length=2 + copy, truncates=copy == 1, reward=lambda env, _: env.time + 1)


def first_legal(view, rng):
    return np.repeat(view.mask.argmax(1, keepdims=True), 3, axis=1).astype(np.float32)


@pytest.mark.parametrize("mode", MODES)
def test_every_autoreset_mode_gives_the_same_transitions(mode):
    collector, next_piece = collecting(copies_of(counters, mode), 2)
    pieces = [next_piece() for _ in range(6)]
    t = jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)
    columns = t.view.observation[0][..., 0], t.next_view.observation[0][..., 0], t.reward
    table = np.stack([*columns, t.start, t.terminated, t.truncated], axis=-1)
    short = [[0, 1, 1, 1, 0, 0], [1, 2, 2, 0, 1, 0]]
    long = [[0, 1, 1, 1, 0, 0], [1, 2, 2, 0, 0, 0], [2, 3, 3, 0, 0, 1]]
    assert table[t.valid[:, 0], 0][:8].tolist() == short * 4
    assert table[t.valid[:, 1], 1][:9].tolist() == long * 3
    assert {tuple(each) for each in collector.snapshot()["episodes"]["recent"]} == {(3, 2), (6, 3)}


@pytest.mark.parametrize("origin", ["info", "observation", "method"])
@pytest.mark.parametrize("mode", MODES)
def test_masks_follow_their_states(origin, mode):
    t = collect(copies_of(lambda _: Masked(origin), mode), 12, behaviour=first_legal)
    assert (t.view.mask[t.valid].sum(-1) == 2).all()
    going_on = t.valid[:-1] & ~t.terminated[:-1]
    assert_array_equal(t.next_view.mask[:-1][going_on], t.view.mask[1:][going_on])
    unknowable = origin == "method" and mode is AutoresetMode.SAME_STEP
    assert (t.next_view.mask[t.terminated] == unknowable).all()


@pytest.mark.parametrize("mode", MODES)
def test_masks_by_component_pass_through_batching(mode):
    action = spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiDiscrete([1, 2]))
    mask = {"b": (np.int8([1]), np.int8([1, 0])), "a": np.int8([1, 0])}
    env = copies_of(
        lambda _: Scripted(action_space=action, info=lambda _: {"action_mask": mask}), mode
    )
    t = collect(env, 7, behaviour=lambda view, rng: np.zeros((2, 7), np.float32))
    assert (t.view.mask == [1, 0, 1, 1, 0]).all()


def test_an_environment_may_reuse_its_array_and_change_the_action():
    shared = np.zeros(1, np.float32)

    def observe(env):
        shared[0] = env.time + 10 * env.length
        return shared

    def spoil(env, action):
        action[...] = 99
        return 0.0

    box = spaces.Box(-np.inf, np.inf, (1,))
    t = collect(Factory(lambda i: Scripted(box, box, 2 + i, observe, spoil)), 3)
    assert t.view.observation[0][..., 0].T.tolist() == [[20, 21, 20], [30, 31, 32]]
    assert t.next_view.observation[0][..., 0].T.tolist() == [[21, 22, 21], [31, 32, 33]]
    assert not t.action.any()


@pytest.mark.parametrize("mode", [None, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"observe": lambda env: [np.nan if env.steps == 37 else 0]}, "observation is .* nan"),
        (
            {
                "observe": lambda env: [np.inf if env.steps == 37 else 0],
                "length": 37,
                "truncates": True,
            },
            "obs.* inf",
        ),
        ({"reward": lambda env, _: np.inf if env.steps == 36 else 0}, "The reward is inf"),
        ({"info": lambda env: {"action_mask": np.full(2, env.steps != 37)}}, "The mask leaves"),
        ({"info": lambda env: {} if env.steps == 37 else {"action_mask": [1, 1]}}, "info.*missing"),
    ],
)
def test_a_bad_value_is_traced_to_its_environment_and_step(mode, hooks, message):
    healthy = {"info": lambda _: {"action_mask": hooks["info"](Scripted())["action_mask"]}}
    healthy = healthy if "info" in hooks else {}
    env = copies_of(lambda copy: Scripted(**hooks if copy == 2 else healthy), mode, 4)
    with pytest.raises(TenonError, match=f"Environment 2, at step 37: {message}"):
        collect(env, 40, copies=4)


def test_an_error_in_the_environment_says_where_it_was_raised():
    with pytest.raises(
        TenonError, match=r"step 1 raised ZeroDivisionError \(test_sources.py, line"
    ):
        collect(Scripted(reward=lambda env, _: 1 / env.time), 1)


def test_a_mask_that_comes_late_is_not_ignored():
    with pytest.raises(TenonError, match="not from the first reset"):
        collect(Scripted(info=lambda env: {"action_mask": [1, 0]} if env.time else {}), 1)


def test_a_vector_environments_copies_need_simulators_of_their_own():
    one = Scripted()
    with pytest.raises(TenonError, match=r"the same environment twice\. Make a new one in each"):
        collect(SyncVectorEnv([lambda: gym.wrappers.TimeLimit(one, 9)] * 2), 1)


def test_in_a_vector_environment_only_a_termination_may_show_none():
    def trajectory(truncates):
        def observe(env):
            return None if env.time == env.length else [env.time + 1]

        def make(copy):
            return Scripted(length=2 + copy, observe=observe, truncates=truncates and copy == 1)

        return collect(copies_of(make, AutoresetMode.SAME_STEP), 4)

    t = trajectory(truncates=False)
    assert t.terminated.T.tolist() == [[0, 1, 0, 1], [0, 0, 1, 0]]
    assert t.view.observation[0][..., 0].T.tolist() == [[1, 2, 1, 2], [1, 2, 3, 1]]
    assert t.next_view.observation[0][..., 0].T.tolist() == [[2, 2, 2, 2], [2, 3, 3, 2]]
    with pytest.raises(TenonError, match=r"Environment 1, at step 3: A truncated .* is None"):
        trajectory(truncates=True)


class MaskAsProperty(Masked):
    action_masks = property(lambda env: env.mask)


class MasksAsProperty(SyncVectorEnv):
    action_masks = property(lambda env: np.array(env.get_attr("mask")))


@pytest.mark.parametrize(
    ("vector", "single"), [(SyncVectorEnv, MaskAsProperty), (MasksAsProperty, Masked)]
)
def test_a_vector_environments_masks_may_be_an_attribute(vector, single):
    ours, theirs = (
        collect(env, 12, behaviour=first_legal).view.mask
        for env in (
            vector([lambda: single(None)] * 2),
            SyncVectorEnv([lambda: Masked("method")] * 2),
        )
    )
    assert_array_equal(ours, theirs)


def test_runs_and_evaluations_share_no_environment_seed():
    seeds = []
    for seed in (0, 1):
        factory = Factory(lambda _: Scripted(observe=lambda own: own.np_random.random(1)))
        agent = tenon.Agent(factory, small_ppo(rollout_steps=50), seed=seed, num_envs=4)
        agent.learn(1).evaluate(4)
        seeds += [seed for env in factory.made[:4] for seed in env.seeds]
        # An evaluation first plays one of its episodes twice.
        seeds += {seed for env in factory.made[4:] for seed in env.seeds}
    assert len(set(seeds)) == len(seeds) == 2 * (44 + 4)


def test_a_native_vector_environment_works():
    t = collect(gym.make_vec("CartPole-v1", 3, "vector_entry_point"), 40)
    assert t.terminated.any()
    assert_array_equal(t.valid[1:], ~t.terminated[:-1])
    assert (t.reward[t.valid] == 1).all()
