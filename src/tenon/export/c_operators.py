"""Generates C99 loops for a graph's operators, for a batch of one.

The graph uses few enough operators to implement them here, so C export needs no extra package.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.export.c_arrays import Body, Strided, c_type
from tenon.export.graph import BATCHED, Node, Tensor, Value, carrier

_OF_LIBM = (
    "pow sqrt exp log erf floor ceil sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
_EXPRESSIONS = {
    **{
        name.title(): name + ("{f}({0}, {1})" if name == "pow" else "{f}({0})")
        for name in _OF_LIBM.split()
    },
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "{0} / {1}",
    "Mod": "fmod{f}({0}, {1})",
    "Neg": "-{0}",
    "Abs": "{0} < 0 ? -{0} : {0}",
    "Sign": "({0} > 0) - ({0} < 0)",
    # A NaN passes through, as in JAX, so that a ReLU can't hide an overflow from the status.
    "Max": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "Min": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "Round": "rint{f}({0})",
    "Sigmoid": "1 / (1 + exp{f}(-{0}))",
    "Equal": "{0} == {1}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "And": "{0} && {1}",
    "Or": "{0} || {1}",
    "Xor": "{0} != {1}",
    "Not": "!{0}",
    "Where": "{0} ? {1} : {2}",
}
# Signed overflow and division by zero are undefined behaviour in C, whereas unsigned numbers wrap.
_OF_INTEGERS = {
    "Add": "(int64_t)((uint64_t){0} + (uint64_t){1})",
    "Sub": "(int64_t)((uint64_t){0} - (uint64_t){1})",
    "Mul": "(int64_t)((uint64_t){0} * (uint64_t){1})",
    "Div": "{1} == 0 ? -1 : {1} == -1 ? (int64_t)(0 - (uint64_t){0}) : {0} / {1}",
    "Mod": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % {1}",
    "Neg": "(int64_t)(0 - (uint64_t){0})",
    "Abs": "{0} < 0 ? (int64_t)(0 - (uint64_t){0}) : {0}",
    "Max": "{0} > {1} ? {0} : {1}",
    "Min": "{0} < {1} ? {0} : {1}",
}
_REDUCTIONS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}


def _expression(operator: str, dtype: np.dtype[Any], *operands: str) -> str:
    form = (_EXPRESSIONS | _OF_INTEGERS if dtype.kind in "iu" else _EXPRESSIONS)[operator]
    return form.format(*operands, f="f" * (c_type(dtype) == "float"))


class Operators:
    """A generator of C code for a graph's nodes.

    A method named after an operator takes the node's output tensor, operands and attributes.
    """

    def __init__(self, body: Body, inputs: Mapping[Tensor, Strided]) -> None:
        self._body, self._known = body, dict(inputs)

    def run(self, node: Node) -> None:
        operator, operands, out, attributes = node
        if operator in _EXPRESSIONS:
            result = self._elementwise(operator, out, *map(self.read, operands))
        elif operator in _REDUCTIONS:
            result = self._reduced(_REDUCTIONS[operator], out, *operands)
        elif operator == BATCHED:
            result = self.read(operands[0])
        else:
            result = getattr(self, operator.lower())(out, *operands, **attributes)
        self._known[out] = result

    def read(self, x: Value) -> Strided:
        if isinstance(x, Tensor):
            return self._known[x]
        array = np.asarray(x)
        return self._body.constant(array.astype(carrier(array.dtype)))

    def _new(self, out: Tensor, shape: Sequence[int] | None = None) -> Strided:
        return self._body.temporary(carrier(out.dtype), out.shape if shape is None else shape)

    def _filled(self, result: Strided, value: Value) -> Strided:
        return self._body.copy(self.read(np.asarray(value, result.dtype)), result)

    def _elementwise(self, operator: str, out: Tensor, *operands: Strided) -> Strided:
        result = self._new(out)

        def statement(i: list[str]) -> str:
            value = _expression(operator, result.dtype, *(x.at(i) for x in operands))
            return f"{result.at(i)} = {value};"

        self._body.loop(out.shape, statement)
        return result

    def _reduced(self, operator: str, out: Tensor, given: Tensor, axes: Any) -> Strided:
        x, result, axes = self.read(given), self._new(out), [axis - 1 for axis in axes]
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        if operator in ("Max", "Min"):
            first = x.transposed(kept)
            self._body.copy(first, result)
        else:
            self._filled(result, operator == "Mul")

        def statement(i: list[str]) -> str:
            total = result.at([i[axis] for axis in kept])
            return f"{total} = {_expression(operator, result.dtype, total, x.at(i))};"

        self._body.loop(x.shape, statement)
        return result

    def argmax(self, out: Tensor, given: Tensor, axis: int, **_: Any) -> Strided:
        x, result = self.read(given), self._filled(self._new(out), 0)

        def statement(i: list[str]) -> str:
            best = result.at(i[: axis - 1] + i[axis:])
            largest = x.at([*i[: axis - 1], best, *i[axis:]])
            return f"if ({x.at(i)} > {largest}) {best} = {i[axis - 1]};"

        if x.shape[axis - 1] > 1 and x.strides[axis - 1] and not x.is_literal:
            self._body.loop(x.shape, statement)
        return result

    def cast(self, out: Tensor, given: Tensor) -> Strided:
        x = self.read(given)
        return (
            x
            if c_type(x.dtype) == c_type(carrier(out.dtype))
            else self._body.copy(x, self._new(out))
        )

    def reshape(self, out: Tensor, given: Tensor, _: Any) -> Strided:
        x = self._body.contiguous(self.read(given))
        # Around a convolution, the axis of images is merged into the batch axis.
        rows = math.prod(x.shape) // max(math.prod(out.shape), 1)
        return x.reshaped((rows, *out.shape) if rows > 1 else out.shape)

    def transpose(self, out: Tensor, x: Tensor, perm: Sequence[int]) -> Strided:
        return self.read(x).transposed([axis - 1 for axis in perm[1:]])

    def expand(self, out: Tensor, x: Tensor, _: Any) -> Strided:
        return self.read(x).broadcast(out.shape)

    def slice(self, out: Tensor, x: Tensor, starts: Any, _: Any, __: Any, steps: Any) -> Strided:
        return self.read(x).window(starts, out.shape, steps)

    def concat(self, out: Tensor, *operands: Tensor, axis: int) -> Strided:
        result, starts = self._new(out), np.zeros(len(out.shape), int)
        for x in map(self.read, operands):
            self._body.copy(x, result.window(starts, x.shape))
            starts[axis - 1] += x.shape[axis - 1]
        return result

    def pad(self, out: Tensor, x: Tensor, pads: Sequence[int], filler: Value) -> Strided:
        before = pads[1 : 1 + len(out.shape)]
        return self._padded(self.read(x), before, self._filled(self._new(out), filler))

    def _padded(self, x: Strided, before: Sequence[int], result: Strided) -> Strided:
        """Copies `x` into `result` after `before` elements of padding. Negative padding crops."""
        skipped, starts = np.maximum(np.negative(before), 0), np.maximum(before, 0)
        shape = np.maximum(np.minimum(x.shape - skipped, result.shape - starts), 0).tolist()
        self._body.copy(x.window(skipped, shape), result.window(starts, shape))
        return result

    def gather(self, out: Tensor, given: Value, chosen: Value, **_: Any) -> Strided:
        """Gathers elements from a flat array."""
        x, places, result = self.read(given), self.read(chosen), self._new(out)
        self._body.loop(out.shape, lambda i: f"{result.at(i)} = {x.at([places.at(i)])};")
        return result

    gatherelements = gather

    def matmul(self, out: Tensor, left: Value, right: Value) -> Strided:
        """Multiplies matrices. The inner loop follows a weight row, so compilers vectorize it."""
        x, y, result = self.read(left), self.read(right), self._filled(self._new(out), 0)

        def statement(indices: list[str]) -> str:
            *outer, i, k, j = indices
            total = result.at([*outer, i, j])
            term = _expression("Mul", result.dtype, x.at([*outer, i, k]), y.at([*outer, k, j]))
            return f"{total} = {_expression('Add', result.dtype, total, term)};"

        self._body.loop((*out.shape[:-1], *y.shape[-2:]), statement)
        return result

    def conv(self, out: Tensor, given: Tensor, weights: np.ndarray, **how: Any) -> Strided:
        x = self.read(given)
        x = x.broadcast((1, *x.shape)[-weights.ndim :])
        (images, channels, *sizes), groups = x.shape, how["group"]
        before, after = np.reshape(how["pads"], (2, -1))
        if any(how["pads"]):
            room = self._new(out, (images, channels, *(sizes + before + after).tolist()))
            x = self._padded(x, [0, 0, *before], self._filled(room, 0))
        (filters, depth, *window), places = weights.shape, out.shape[1:]
        # The filter axis comes last, so that the innermost loop reads adjacent memory.
        kernel = self.read(np.moveaxis(weights.reshape(groups, -1, depth, *window), 1, -1))
        result = self._filled(self._new(out, (images, *places, groups, filters // groups)), 0)
        image, channel, *steps = x.strides
        moves = (np.multiply(steps, how[name]).tolist() for name in ("strides", "dilations"))
        along, within = moves
        patches = x._replace(
            shape=(images, *places, groups, depth, *window),
            strides=(image, *along, channel * depth, channel, *within),
        )

        def statement(i: list[str]) -> str:
            total = result.at([*i[: len(places) + 2], i[-1]])
            return f"{total} += {patches.at(i[:-1])} * {kernel.at(i)};"

        self._body.loop((*patches.shape, filters // groups), statement)
        last = len(places) + 1
        ordered = result.reshaped((images, *places, filters)).transposed([0, last, *range(1, last)])
        return self._body.contiguous(ordered)
