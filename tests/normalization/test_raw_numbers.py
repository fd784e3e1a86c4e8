"""Units, offsets and wild readings change nothing."""

import itertools
import warnings
from functools import cache

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tenon
from tenon import TenonError, TenonWarning
from tenon.learners.statistics import fold_statistics, running_totals_at_first
from tenon.normalization.observations import ObservationNormalizer, narrowed
from tenon.replay.trajectory import View, assembled
from tenon.spaces.observations import ObservationSpace
from tenon.spaces.varying import Limits
from tests import raw_units
from tests.environments import Scripted
from tests.raw_units import CASES, Signal
from tests.support import command, history, learners, quick_only, small, small_ppo, weights

UNITS = ["a time stamp", "a counter", "tiny"]
CUES = np.random.default_rng(0).integers(2, size=(64, 1))
STANDARD = (CUES - CUES.mean()) / CUES.std()


def normalized(space, members, *later, **settings):
    """What a policy is shown of the members, once it has seen them and the later batches."""
    reader = ObservationSpace(space, {}, limits=Limits(2, 2, 2))
    batches = [reader.stack(list(map(reader.copy, each))) for each in (members, *later)]
    algorithm = tenon.PPO(clip_observations=None, **settings)
    normalizer = ObservationNormalizer.of(reader.leaves, algorithm).anchored(batches[0])
    for batch in (batches := [narrowed(each, normalizer.origins()) for each in batches]):
        normalizer = jax.jit(type(normalizer).fold)(normalizer, batch, np.ones(len(batch[0]), bool))
    return jax.jit(type(normalizer).__call__)(normalizer, batches[0])[0]


@pytest.mark.parametrize(
    ("zero", "unit", "dtype"),
    [
        (1.7e9, 30, "f8"),
        (10**9, 1, "i8"),
        (10**9, 1, "i4"),
        (4 * 10**9, 1, "u4"),
        (0, 1e-9, "f4"),
        (1, 1e-9, "f8"),
    ],
)
def test_a_signal_is_the_same_in_any_units(zero, unit, dtype):
    space, values = (
        spaces.Box(0, 2 * zero + 1 if dtype != "u4" else 2**32 - 1, (1,), np.dtype(dtype)),
        zero + unit * CUES,
    )
    assert_allclose(normalized(space, values), STANDARD, atol=1e-4)
    (table,) = normalized(spaces.Sequence(space), [(x,) for x in values])
    assert_allclose(table.values[0][:, 0], STANDARD, atol=1e-4)


def test_bounds_alone_take_an_offset_out_too():
    space = spaces.Box(1.7e9, 1.7e9 + 30, (1,), np.float64)
    assert_allclose(
        normalized(space, 1.7e9 + 30 * CUES, normalize_observations=False), 2 * CUES - 1
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_an_unsigned_box_is_scaled_by_its_bounds(dtype):
    space = spaces.Box(0, 200, (1,), dtype)
    assert_allclose(normalized(space, 200 * CUES, normalize_observations=False), 2 * CUES - 1)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("comes_first", [True, False])
def test_wild_readings_stay_out_of_the_statistics(dtype, comes_first):
    space, spoilt = spaces.Box(0, 1, (1,), np.dtype(dtype)), CUES.copy()
    spoilt[[0, 5, 6]] = -9999
    batches = (spoilt, CUES) if comes_first else (CUES, spoilt)
    assert_allclose(normalized(space, *batches)[7:], STANDARD[7:], atol=0.06)
    assert np.ptp(normalized(space, *batches, robust_normalization=False)[7:]) < 1e-3


def test_a_lasting_change_of_level_and_a_rare_flag_are_not_wild():
    space = spaces.Box(-np.inf, np.inf, (1,))
    assert_allclose(normalized(space, CUES, CUES + 1e4), -1, atol=1e-3)
    flag = np.arange(64)[:, None] == 9
    assert_allclose(normalized(space, flag), (flag - flag.mean()) / flag.std(), atol=2)
    assert normalized(space, flag)[0] == pytest.approx(-flag.mean() / flag.std())


@pytest.mark.parametrize(
    ("name", "case", "settings"),
    [
        *(("PPO", case, {}) for case in UNITS),
        ("DQN", "a counter", {"frame_stack": 3}),
        pytest.param("SAC", "a time stamp", {"memory": "gru"}, marks=pytest.mark.slow),
    ],
)
def test_training_saving_and_export_are_those_of_the_clean_task(name, case, settings):
    clean, raw = (
        tenon.Agent(Signal, small(name, **settings), env_kwargs=kwargs).learn(1024)
        for kwargs in ({"dtype": CASES[case].get("dtype", "f4")}, CASES[case])
    )
    assert_allclose(
        *(learners(x)[0].policy.actor.torso.output.weight for x in (raw, clean)), atol=0.02
    )
    raw.save("agent.tenon", policy_only=True)
    assert raw_units.answers(tenon.load("agent.tenon"), case).ravel().tolist() == [0, 1]
    assert command("export agent.tenon --out policy.onnx") == 0
    session, shown = onnxruntime.InferenceSession("policy.onnx"), Signal(**CASES[case]).shown
    given = {x.name: np.zeros((2, x.shape[1]), "f") for x in session.get_inputs()}
    assert session.run(None, given | {"observation": [shown(0), shown(1)]})[0].tolist() == [0, 1]


@pytest.mark.parametrize("name", quick_only(["BC", "GAIL"], "BC"))
def test_demonstrations_keep_their_digits_and_a_start_keeps_the_origin(name):
    task = {"env_kwargs": CASES["a counter"]}
    expert = tenon.Agent(Signal, lambda seen: seen[1] % 2, **task).record(20)
    settings = tenon.BC(expert) if name == "BC" else tenon.GAIL(expert, learner=small_ppo())
    clone = tenon.Agent(Signal, settings, **task).learn(8000)
    follower = tenon.Agent(Signal, small_ppo(), start_from=clone, **task).learn(1)
    assert clone.evaluate().mean == follower.evaluate().mean == 10


def test_a_start_from_plain_statistics_keeps_them_and_the_weights():
    source = tenon.Agent(Signal, small_ppo(robust_normalization=False), seed=1)
    follower = tenon.Agent(Signal, small_ppo(), start_from=source)
    assert not follower.algorithm.robust_normalization
    assert weights(follower).tolist() == weights(source).tolist()


def test_what_was_constant_in_frozen_statistics_keeps_its_units_when_it_moves():
    agent, valid = tenon.Agent(Signal, tenon.PPO()), np.ones(2, bool)
    seen, later = np.float32([[1, 0], [1, 2]]), np.float32([[3, 0], [-1, 2]])
    normalizer = learners(agent)[0].policy.observations.fold((seen,), valid).frozen()
    assert_allclose(normalizer.fold((later,), valid)((later,))[0], [[2, -1], [-2, 1]])


@pytest.mark.parametrize(("first", "is_held_back"), [("rare", True), ("all", False)])
def test_a_calm_rollout_counts_less_after_a_rare_loss_but_not_after_a_rough_start(
    first, is_held_back
):
    def roughened(env):
        def reward(plain):
            step = next(counter)
            return plain * 5000 if step < 128 and first == "all" else plain - 5000 * (step == 60)

        return gymnasium.wrappers.TransformReward(env, reward)

    counter = itertools.count()
    settings = small("TRPO", rollout_steps=128, max_kl=0.01)
    agent = tenon.Agent(Signal, settings, wrappers=[roughened], num_envs=1)
    later = history(agent, 256)[-1]
    assert (later["kl"] < 1e-4) if is_held_back else (later["kl"] > 3e-3)


@pytest.mark.parametrize(("usual", "warns"), [(1.0, True), (-1.0, True), (0.0, False)])
def test_a_huge_reward_among_constant_ones_is_warned_of(usual, warns):
    env = Scripted(reward=lambda env, _: -1e6 if env.steps == 60 else usual)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        tenon.Agent(env, small("DQN", warmup_steps=10**6)).learn(1)
    wanted = f"A reward of -1e+06 came, where they are usually {usual:g}."
    assert [str(x.message).startswith(wanted) for x in said] == [True] * warns


@pytest.mark.parametrize(("reading", "warns"), [(-999, True), (812.3, False), (81234.5, True)])
def test_a_code_or_an_absurd_reading_is_warned_of_and_a_hard_contact_is_not(reading, warns):
    env = Scripted(observe=lambda env: np.float32([reading if env.steps == 61 else env.time]))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        tenon.Agent(env, small("DQN", warmup_steps=10**6)).learn(1)
    assert [f"read {reading}" in str(x.message) for x in said] == [True] * warns


def centring(rewards, ends, truncates=False):
    """The amount, the scale and the mean value taken off, if episodes end at these steps."""
    agent = tenon.Agent(Scripted(), tenon.PPO())
    policy, column = learners(agent)[0].policy, np.float32(rewards)[:, None]
    ended, seen = (
        np.isin(np.arange(len(column)) + 1, ends)[:, None],
        View((column[..., None],), None),
    )
    outcomes = column, ended & (not truncates), ended & truncates, ended | True
    played = assembled(
        np.ones(1, bool), seen, np.zeros((len(column), 1, 3), "f"), 1, seen, outcomes
    )
    rewards = jax.jit(fold_statistics)(policy, played, running_totals_at_first(policy, 1), 0.5)[
        0
    ].rewards
    return (
        float(rewards.offset.amount),
        float(rewards.scale()),
        float(rewards.offset.mean_value(0.5)),
    )


def test_an_offset_is_taken_off_only_where_no_action_can_change_its_sum():
    rewards = np.array([0, 1, 1, 0, 1, 0])
    # Less their mean, and with a discount of a half, the returns are these.
    scale = np.std([-0.5, 0.25, 0.5, -0.25, 0.5, -0.25])
    # Of an episode's two states, one has 1.5 steps ahead of it and the other 1.
    assert centring(rewards + 100, [2, 4, 6]) == pytest.approx((100.5, scale, 100.5 * 1.25))
    assert centring(rewards - 1000, [2, 4, 6], True) == pytest.approx((-999.5, scale, -999.5 * 2))
    assert centring(rewards + 100, [1, 4], True)[0] == 100.5
    for ends in ([2, 3, 6], [1], [3, 4]):
        assert centring(rewards + 100, ends)[0] == 0
    assert centring(rewards, [2, 4, 6])[0] == centring(0 * rewards - 1, [2, 4, 6])[0] == 0


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_the_size_of_an_offset_changes_no_update(name):
    agents = [
        tenon.Agent(Signal, small(name), env_kwargs={"offset": x}).learn(512) for x in (100, -1000)
    ]
    assert_allclose(*(learners(x)[0].policy.actor.torso.output.weight for x in agents), atol=1e-3)


def rarely(value, usual):
    return lambda env, *_: value if env.steps == 9 else usual(env.np_random.integers(2))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            {"observe": rarely([-9999], lambda x: [x])},
            r"observation\[0\] read -9999.0, .* from 0 to 1",
        ),
        ({"reward": rarely(-1e6, float)}, r"reward of -1e\+06 .* from 0 to 1.*reward_bounds"),
        (
            {"observation_space": spaces.Box(0, 1), "observe": rarely([1.0000001], lambda x: [x])},
            r"observation\[0\] is outside its space: 1.0000001 is above 1.0",
        ),
    ],
)
def test_a_number_that_looks_wrong_is_warned_of_once(task, message):
    with pytest.warns(TenonWarning, match=message) as said:
        tenon.Agent(lambda: Scripted(**task), small_ppo()).learn(256)
    assert len(said) == 1


def test_rewards_are_bounded_for_the_learner_alone_and_only_when_asked():
    def trained(penalty, **settings):
        env = lambda: Scripted(reward=rarely(penalty, float))  # noqa: E731
        return tenon.Agent(env, small_ppo(**settings)).learn(128)

    bounded = trained(-1e6, reward_bounds=(-5, 5))
    assert_allclose(weights(bounded), weights(trained(-5)))
    assert bounded._run.collector.report()["episode_return"] < -1e5
    with pytest.raises(TenonError, match="a low and a high number"):
        tenon.PPO(reward_bounds=5)


@cache
def score(name, case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TenonWarning)
        return raw_units.score(raw_units.trained(name, case), case)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*CASES][1:])
@pytest.mark.parametrize("name", raw_units.STEPS)
def test_it_is_learnt_as_fast_as_the_clean_task(name, case):
    assert score(name, case) >= 0.9 * score(name, "clean") > 0.75


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tenon.TenonWarning")
@pytest.mark.parametrize("name", raw_units.STEPS)
def test_an_offset_that_pays_for_staying_or_leaving_still_does(name):
    assert (raw_units.answers(raw_units.trained(name, "stay"), "stay") != 2).all()
    assert (raw_units.answers(raw_units.trained(name, "leave"), "leave") == 2).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tenon.TenonWarning")
@pytest.mark.parametrize("risky", [0, 1])
@pytest.mark.parametrize("name", raw_units.STEPS)
def test_a_rare_huge_penalty_is_avoided(name, risky):
    case = f"avoid {risky}"
    assert (raw_units.answers(raw_units.trained(name, case, times=6), case) != risky).all()
