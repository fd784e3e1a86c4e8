"""Translates a JAX function of one example into ONNX nodes for a batch of any size.

Anything that doesn't depend on the inputs is folded into a constant. Tenon doesn't use jax2onnx,
which would add about thirty packages and needs code that traces with a symbolic batch size.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from tenon.errors import TenonError
from tenon.export.graph import Graph, Tensor, Value
from tenon.export.rewrites import REWRITES

_ALIKE = (
    "add sub mul div neg abs sign max min pow sqrt exp log erf floor ceil "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
_ELEMENTWISE = {name: name.title() for name in _ALIKE.split()} | {
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_LOGICAL = ("and", "or", "xor", "not")
_REDUCTIONS = ("reduce_sum", "reduce_max", "reduce_min", "reduce_prod")
_REARRANGEMENTS = ("rev", "tile", "unstack")
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")


class Translator:
    """A translator from JAX primitives to graph nodes.

    A method named after a primitive takes the result's shape and dtype, operands and parameters.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Translates a call of `function` on trees of tensors and arrays. Returns its result."""
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        program, result = jax.make_jaxpr(function, return_shape=True)(*shapes)
        return jax.tree.unflatten(
            jax.tree.structure(result), self._run(program, jax.tree.leaves(arguments))
        )

    def _run(self, program: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(program, "jaxpr", program)
        constants = map(np.asarray, getattr(program, "consts", ()))
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any) -> Value:
            is_literal = isinstance(atom, core.Literal)
            return np.asarray(atom.val, atom.aval.dtype) if is_literal else known[atom]

        for equation in reversed([*_needed(jaxpr)]):
            results = self._apply(equation, [*map(read, equation.invars)])
            known.update(zip(equation.outvars, jax.tree.leaves(results), strict=True))
        return [*map(read, jaxpr.outvars)]

    def _apply(self, equation: Any, operands: list[Value]) -> Any:
        name, parameters, out = equation.primitive.name, equation.params, equation.outvars[0].aval
        bound = partial(equation.primitive.bind, **parameters)
        if name in _CALLS:
            return self._run(parameters.get("jaxpr") or parameters["call_jaxpr"], operands)
        if name == "platform_index":
            # Select the default branch, which is not specific to a platform.
            return np.int32(parameters["platforms"].index(None))
        if name == "cond" and not isinstance(operands[0], Tensor):
            return self._run(parameters["branches"][int(operands[0])], operands[1:])
        if not any(isinstance(x, Tensor) for x in operands):
            return jax.tree.map(np.asarray, bound(*operands))
        if not any(x.aval.size for x in equation.outvars):
            return [np.zeros(x.aval.shape, x.aval.dtype) for x in equation.outvars]
        if name in _ELEMENTWISE or (name in _LOGICAL and out.dtype == bool):
            return self._elementwise(_ELEMENTWISE.get(name, name.title()), out, *operands)
        if name in _REDUCTIONS:
            inputs = [operands[0], np.int64(parameters["axes"]) + 1]
            operator = name.title().replace("_", "")
            return self._graph.node(operator, inputs, out, keepdims=0, noop_with_empty_axes=1)
        if name in _REARRANGEMENTS:
            return [self._take(operands[0], x) for x in jax.tree.leaves(bound(_places(*operands)))]
        if name in REWRITES:
            return self(partial(REWRITES[name], **parameters), *operands)
        _require(hasattr(self, name), name)
        return getattr(self, name)(out, *operands, **parameters)

    def _elementwise(self, operator: str, out: Any, *operands: Value, **attributes: Any) -> Tensor:
        # Scalars are reshaped, or their batch axis would broadcast against another operand's last.
        aligned = [x if x.shape else self._graph.reshape(x, [1] * out.ndim) for x in operands]
        return self._graph.node(operator, aligned, out, **attributes)

    def _take(self, x: Value, places: Value) -> Tensor:
        """Returns the elements of the flattened `x` at the indices `places`."""
        graph, out = self._graph, jax.ShapeDtypeStruct(places.shape, x.dtype)
        flat = graph.reshape(x, [math.prod(x.shape)])
        if not (isinstance(x, Tensor) and isinstance(places, Tensor)):
            return graph.node("Gather", [flat, places], out, axis=int(isinstance(x, Tensor)))
        places = graph.reshape(places, [out.size])
        taken = graph.node("GatherElements", [flat, places], out.update(shape=places.shape), axis=1)
        return graph.reshape(taken, out.shape)

    def rem(self, out: Any, x: Value, y: Value) -> Tensor:
        return self._elementwise("Mod", out, x, y, fmod=1)

    def round(self, out: Any, x: Tensor, rounding_method: Any) -> Tensor:
        _require(rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN, "rounding away from zero")
        return self._elementwise("Round", out, x)

    def select_n(self, out: Any, which: Value, *cases: Value) -> Value:
        _require(which.dtype == bool, "a choice among more than two arrays")
        if out.dtype == bool:
            return self(lambda which, no, yes: which & yes | ~which & no, which, *cases)
        return self._elementwise("Where", out, which, *reversed(cases))

    def convert_element_type(self, out: Any, x: Tensor, **_: Any) -> Tensor:
        return self._graph.cast(x, out.dtype)

    def argmax(self, out: Any, x: Tensor, axes: Sequence[int], **_: Any) -> Tensor:
        return self._graph.node("ArgMax", [x], out, axis=axes[0] + 1, keepdims=0)

    def reshape(self, out: Any, x: Tensor, dimensions: Any, **_: Any) -> Value:
        return self.squeeze(
            out, self(partial(jnp.transpose, axes=dimensions), x) if dimensions else x
        )

    def squeeze(self, out: Any, x: Tensor, **_: Any) -> Value:
        return self._graph.reshape(x, out.shape)

    def transpose(self, out: Any, x: Tensor, permutation: Sequence[int]) -> Tensor:
        return self._graph.node("Transpose", [x], out, perm=[0, *(n + 1 for n in permutation)])

    def broadcast_in_dim(self, out: Any, x: Tensor, broadcast_dimensions: Any, **_: Any) -> Value:
        sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
        x = self._graph.reshape(x, [sizes.get(axis, 1) for axis in range(out.ndim)])
        return x if x.shape == out.shape else self._graph.node("Expand", [x, [1, *out.shape]], out)

    def concatenate(self, out: Any, *operands: Value, dimension: int) -> Tensor:
        inputs = [self._graph.batched(x) for x in operands if x.shape[dimension]]
        return self._graph.node("Concat", inputs, out, axis=dimension + 1)

    def slice(
        self, out: Any, x: Tensor, start_indices: Any, limit_indices: Any, strides: Any
    ) -> Tensor:
        axes, strides = 1 + np.arange(out.ndim), strides or [1] * out.ndim
        return self._graph.node("Slice", [x, start_indices, limit_indices, axes, strides], out)

    def pad(self, out: Any, x: Value, filler: Value, padding_config: Any) -> Tensor:
        before, after, between = zip(*padding_config, strict=True)
        _require(not (any(between) or isinstance(filler, Tensor)), "uneven padding")
        return self._graph.node("Pad", [x, [0, *before, 0, *after], filler], out)

    def gather(
        self, out: Any, x: Value, starts: Value, dimension_numbers: Any, slice_sizes: Any, **_: Any
    ) -> Tensor:
        """Gathers by flat index: an element's index for starts of 0, plus its start's index."""
        axes, places = list(dimension_numbers.start_index_map), _places(x)
        at_zero = lax.gather(
            places, np.zeros(starts.shape, np.int32), dimension_numbers, slice_sizes
        )
        row = (1,) * (len(starts.shape) - 1) + (-1,)
        most = np.subtract(x.shape, slice_sizes)[axes].reshape(row)
        strides = np.array([math.prod(x.shape[axis + 1 :]) for axis in axes]).reshape(row)

        def placed(starts: Any) -> Any:
            offsets = (jnp.clip(starts.astype(int), 0, most) * strides).sum(-1)
            return at_zero + jnp.expand_dims(offsets, dimension_numbers.offset_dims)

        return self._take(x, self(placed, starts))

    def dot_general(self, out: Any, x: Value, y: Value, dimension_numbers: Any, **_: Any) -> Value:
        def as_matrices(z: Any, summed: Any, shared: Any, is_left: bool) -> Any:
            free = [axis for axis in range(z.ndim) if axis not in (*summed, *shared)]
            groups = [
                *([axis] for axis in shared),
                *((free, summed) if is_left else (summed, free)),
            ]
            sizes = [math.prod(z.shape[axis] for axis in group) for group in groups]
            return z.transpose([axis for group in groups for axis in group]).reshape(sizes)

        left, right = (
            self(partial(as_matrices, summed=summed, shared=shared, is_left=is_left), z)
            for z, summed, shared, is_left in zip(
                (x, y), *dimension_numbers, (True, False), strict=True
            )
        )
        product = jax.ShapeDtypeStruct((*left.shape[:-1], right.shape[-1]), out.dtype)
        return self._graph.reshape(self._graph.node("MatMul", [left, right], product), out.shape)

    def conv_general_dilated(self, out: Any, x: Tensor, kernel: Value, **how: Any) -> Value:
        is_plain = set(how["lhs_dilation"]) == {1} and how["batch_group_count"] == 1
        _require(is_plain and not isinstance(kernel, Tensor), "an unusual convolution")
        graph, (x_order, kernel_order, out_order) = self._graph, how["dimension_numbers"]
        x = self(partial(jnp.transpose, axes=x_order), x)
        ordered = jax.ShapeDtypeStruct([out.shape[axis] for axis in out_order], out.dtype)
        # The function's own axis of images is merged into the batch axis during the convolution.
        convolved = graph.node(
            "Conv",
            [graph.reshape(x, x.shape[1:]), kernel.transpose(kernel_order)],
            ordered.update(shape=ordered.shape[1:]),
            strides=how["window_strides"],
            pads=np.transpose(how["padding"]).ravel().tolist(),
            dilations=how["rhs_dilation"],
            group=how["feature_group_count"],
        )
        back = partial(jnp.transpose, axes=np.argsort(out_order).tolist())
        return self(back, graph.reshape(convolved, ordered.shape))


def _needed(jaxpr: Any) -> Iterator[Any]:
    """Yields the equations that an output depends on, last first."""
    wanted = set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            yield equation


def _places(x: Value) -> np.ndarray:
    return np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)


def _require(is_known: bool, what: str) -> None:
    if not is_known:
        raise TenonError(
            f"The policy uses {what}, which Tenon can't export. Build your own network from "
            "dense layers, convolutions, pooling, attention, norms and the usual activations."
        )
