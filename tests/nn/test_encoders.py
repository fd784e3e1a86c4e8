import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tenon
from tenon.nn.convolution import Convolution
from tenon.nn.encoders import Embedding
from tenon.policy.trunk import encoder_for
from tenon.spaces.interface import Interface


def encoder_of(space, **settings):
    interface = Interface(space, spaces.Discrete(2), tenon.PPO(**settings))
    return encoder_for(interface.leaves, tenon.PPO(), np.random.default_rng(0))


@pytest.mark.parametrize(("reach", "stride"), [(2, 4), (2, 2), (3, 1)])
def test_a_convolution_matches_xlas(reach, stride):
    rng = np.random.default_rng(0)
    layer = Convolution(3, 5, reach, stride, rng)
    x = rng.standard_normal((2, 16, 20, 3), np.float32)
    kernel = np.reshape(layer.dense.weight, (reach, reach, stride, stride, 3, 5)).swapaxes(1, 2)
    kernel = kernel.reshape(reach * stride, reach * stride, 3, 5)
    numbers = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", None, None, numbers)
    assert_allclose(layer(x), expected, atol=1e-4)

    def slopes(way):
        return jax.jit(jax.grad(lambda both: (way(*both) ** 2).mean()))((layer, x))

    natively = jax.tree.leaves(slopes(Convolution.natively))
    for way in (Convolution.by_shifts, Convolution.by_patches):
        for ours, theirs in zip(jax.tree.leaves(slopes(way)), natively, strict=True):
            assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "shape", [(7, 7, 3), (40, 40), (4, 84, 84), (210, 160, 3), (4, 17, 23, 3), (1, 5, 90)]
)
def test_pictures_of_any_size_are_seen_to_their_last_pixel(shape):
    encoder = encoder_of(spaces.Box(0, 1, shape))
    pictures = np.full((2, *shape), 0.5, np.float32)
    pictures[1].flat[-1] = 1
    features = jax.jit(lambda encode, x: encode((x,)))(encoder, pictures)
    assert features.shape == (2, encoder.size)
    assert np.abs(features[0] - features[1]).max() > 0
    assert sum(leaf.size for leaf in jax.tree.leaves(encoder)) < 4e6


def test_the_atari_encoder_is_the_usual_one():
    encoder = encoder_of(spaces.Box(0, 255, (4, 84, 84), np.uint8))
    assert sum(leaf.size for leaf in jax.tree.leaves(encoder)) == 1_684_128


def test_a_million_choices_are_embedded():
    encoder = encoder_of(spaces.Discrete(10**6))
    assert isinstance(encoder.leaves[0], Embedding)
    assert encoder((np.array([0, 999_999]),)).shape == (2, 4)


def test_choices_are_one_hot_each():
    encoder = encoder_of(spaces.MultiDiscrete([2, 3]))
    assert encoder((np.array([[1, 2]]),)).tolist() == [[0, 1, 0, 0, 1]]
