import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon.normalization.moments import Moments
from tenon.normalization.observations import ObservationNormalizer
from tenon.normalization.rewards import RewardNormalizer
from tenon.settings.declaring import assuming
from tenon.spaces.observations import ObservationSpace


def folded(space, *batches, pictures=None):
    normalizer = ObservationNormalizer.of(
        ObservationSpace(space, pictures or {}).leaves, assuming(tenon.PPO())
    )
    return normalizer.fold(batches, np.ones(len(batches[0]), bool))


@pytest.mark.slow
def test_moments_match_float64_past_the_end_of_float32_counting():
    rng = np.random.default_rng(0)
    wide = (1e6 + np.arange(348) * rng.standard_normal((4097, 348))).astype(np.float32)
    scalar = rng.normal(3, 0.01, 4097).astype(np.float32)
    drift = (np.arange(4200) // 64).astype(np.float32)

    @jax.jit
    def accumulate(batch, drift):
        def fold(moments, shift):
            return moments.fold(batch + shift, jnp.ones(len(batch), bool)), None

        return jax.lax.scan(fold, Moments.empty(batch.shape[1:]), drift)[0]

    for batch in (wide, scalar):
        moments = jax.tree.map(
            lambda pair: np.asarray(pair, float).sum(0), accumulate(batch, drift)
        )
        assert moments.count == 4097 * 4200 > 2**24
        exact = batch.astype(float)
        assert_allclose(moments.mean, exact.mean(0) + drift.mean(dtype=float), rtol=0, atol=1e-3)
        assert_allclose(moments.variance, exact.var(0) + drift.var(dtype=float), rtol=1e-4)


def test_single_samples_still_count_after_many():
    start = Moments(jnp.array([2.0**25, 0]), jnp.array([1000.0, 0]), jnp.array([1.0, 0]))

    def fold(_, moments):
        return moments.fold(jnp.array([1010.0]), jnp.array([True]))

    moments = jax.lax.fori_loop(0, 50_001, fold, start)
    assert np.asarray(moments.count, float).sum() == 2**25 + 50_001
    assert_allclose(moments.mean[0], 1000 + 10 * 50_001 / (2**25 + 50_001), atol=1e-4)


def test_padding_reaches_no_statistic():
    batch, valid = jnp.array([1e9, 1, 3, -1e9]), jnp.array([False, True, True, False])
    moments = Moments.empty(()).fold(batch, valid).fold(batch, jnp.zeros(4, bool))
    assert (moments.count[0], moments.mean[0], moments.variance[0]) == (2, 2, 1)


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (1e6, 10), (0, 1e-6)])
def test_units_change_nothing(centre, unit):
    z = np.random.default_rng(0).standard_normal((500, 1))
    batch = (centre + unit * z).astype(np.float32)
    (result,) = folded(spaces.Box(-np.inf, np.inf, (1,)), batch)((batch,))
    assert_allclose(result, (z - z.mean()) / z.std(), atol=0.01)


def test_a_constant_feature_is_zero_and_stays_moderate_when_it_moves():
    normalizer = folded(spaces.Box(-np.inf, np.inf, (1,)), np.full((99, 1), 0.1, np.float32))
    (result,) = normalizer((np.array([[0.1], [2.1], [1e6]], np.float32),))
    assert_allclose(result[:2, 0], [0, 2])
    assert 5 < result[2, 0] < 20


def test_rare_small_codes_in_a_picture_stay_apart():
    pictures = np.zeros((50, 20, 20, 3), np.uint8)
    pictures[:, 3, 3, 0], pictures[:, 9, 9, 0] = 1, 2
    space = spaces.Box(0, 255, (20, 20, 3), np.uint8)
    (result,) = folded(space, pictures, pictures={"observation": "channels_last"})((pictures,))
    assert result[0, 9, 9, 0] - result[0, 3, 3, 0] > 0.5
    assert result[0, 3, 3, 0] - result[0, 0, 0, 0] > 0.5


def test_choices_and_masks_are_never_standardized():
    space = spaces.Dict(action_mask=spaces.Box(0, 1, (2,)), cell=spaces.Discrete(5))
    batches = np.array([[1, 0], [1, 1]], np.uint8), np.array([4, 1], np.int32)
    for result, batch in zip(folded(space, *batches)(batches), batches, strict=True):
        assert_array_equal(result, batch)


def test_without_statistics_bounds_give_the_scale():
    space = spaces.Box(np.float32([15, -np.inf]), np.float32([30, np.inf]))
    normalizer = ObservationNormalizer.of(
        ObservationSpace(space, {}).leaves, tenon.PPO(normalize_observations=False)
    )
    assert_allclose(normalizer((np.float32([[30, 7]]),))[0], [[1, 7]])


@pytest.mark.parametrize(
    ("rewards", "scale"),
    [(np.zeros(100), 1), (np.full(100, -3.0), 0.3), (np.r_[np.zeros(99_999), 1], 0.1)],
    ids=["zero", "constant", "late"],
)
def test_the_reward_scale_stays_sane(rewards, scale):
    normalizer = RewardNormalizer.empty().fold(rewards, rewards, np.ones(len(rewards), bool))
    assert_allclose(normalizer.scale(), scale, rtol=1e-6)
