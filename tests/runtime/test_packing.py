import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from tenon.runtime.devices import host
from tenon.runtime.packing import PackedCall

DTYPES = st.sampled_from(["?", "u1", "i1", "u2", "i2", "i4", "u4", "f4", "f8"])
SHAPES = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3) | st.just((2, 2049))


def as_bytes(weights, *inputs):
    """Returns every bit of its arguments, and so shows any change of value, dtype or order."""
    leaves = [x.astype("u1") if x.dtype == bool else x for x in jax.tree.leaves((weights, inputs))]
    return jnp.concatenate([x.T.ravel().view("u1") for x in leaves])


@st.composite
def some_array(draw):
    dtype = np.dtype(draw(DTYPES))
    elements = {"width": 32, "allow_subnormal": False} if dtype.kind == "f" else None
    elements = elements and st.floats(allow_nan=False, **elements)
    array = draw(arrays(dtype, draw(SHAPES), elements=elements))
    return array.T if draw(st.booleans()) else array


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(some_array(), min_size=1, max_size=3), st.lists(some_array(), max_size=3))
def test_a_packed_call_gets_the_arguments_of_a_plain_one(weights, inputs):
    weights = jax.device_put(weights)
    packed = PackedCall(as_bytes, weights, host())(inputs, None)
    assert_array_equal(packed, jax.jit(as_bytes)(weights, inputs, None))


def test_new_weights_need_no_compiling_and_other_inputs_get_their_own_program(caplog):
    def affine(weights, x, shift):
        return weights * x + (0 if shift is None else shift)

    x, first, second = np.arange(3.0), *jax.device_put([np.float32(2), np.float32(3)])
    assert PackedCall(affine, first, host())(x, None).tolist() == [0, 2, 4]
    with jax.log_compiles():
        assert (call := PackedCall(affine, second, host()))(x, None).tolist() == [0, 3, 6]
    assert not caplog.records
    assert call(x, x).tolist() == [0, 4, 8]
    assert call(x[:2], None).tolist() == [0, 3]


@pytest.mark.parametrize("number", [2**24 + 1, -(2**31)])
def test_an_integer_that_float32_would_round_stays_whole(number):
    call = PackedCall(lambda _, x: x, jnp.zeros(()), host())
    assert call(np.array([number], np.int32)).tolist() == [number]
