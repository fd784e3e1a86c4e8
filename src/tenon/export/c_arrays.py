"""Generates C for arrays: strided views of buffers, loops over them, and their storage."""

import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_TEMPORARY = re.compile(r"\$(\d+)")


def c_type(dtype: np.dtype[Any]) -> str:
    """Returns the C type for a dtype. C99 has no half precision, so float16 becomes `float`."""
    if dtype.kind == "f":
        return "double" if dtype.itemsize > 4 else "float"
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


def literal(value: Any, dtype: np.dtype[Any]) -> str:
    if dtype.kind != "f":
        return "INT64_MIN" if int(value) == -(2**63) else str(int(value))
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "-" * int(value < 0) + "INFINITY"
    return repr(float(value)) if dtype.itemsize > 4 else f"{np.float32(value)!s}f"


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Strided(NamedTuple):
    """A strided view of a C array. As in NumPy, transposes, slices and broadcasts copy nothing."""

    buffer: str
    """The array's name or, for a constant whose elements are all equal, that value as a literal."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    is_literal: bool = False

    @classmethod
    def over(cls, buffer: str, dtype: np.dtype[Any], shape: Sequence[int]) -> "Strided":
        return cls(buffer, dtype, tuple(shape), row_major(shape))

    @property
    def is_contiguous(self) -> bool:
        triples = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return self.is_literal or all(size == 1 or ours == usual for size, ours, usual in triples)

    def at(self, indices: Sequence[str]) -> str:
        """Returns the C expression for an element. Axes align from the last, as in broadcasting."""
        if self.is_literal:
            return self.buffer
        own = zip(indices[len(indices) - len(self.shape) :], self.shape, self.strides, strict=True)
        terms = [x if step == 1 else f"{x} * {step}" for x, size, step in own if size > 1 and step]
        return f"{self.buffer}[{' + '.join(terms + [str(self.offset)] * bool(self.offset)) or 0}]"

    def reshaped(self, shape: Sequence[int]) -> "Strided":
        """Returns a view with another shape. This view must be contiguous."""
        return self._replace(shape=tuple(shape), strides=row_major(shape))

    def transposed(self, axes: Sequence[int]) -> "Strided":
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def broadcast(self, shape: Sequence[int]) -> "Strided":
        own = [step * (size > 1) for size, step in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=tuple(shape), strides=(*[0] * (len(shape) - len(own)), *own))

    def window(self, starts: Any, shape: Sequence[int], steps: Any = 1) -> "Strided":
        offset, strides = (
            self.offset + np.dot(starts, self.strides),
            np.multiply(self.strides, steps),
        )
        return self._replace(
            shape=tuple(shape), strides=tuple(strides.tolist()), offset=int(offset)
        )


class Body:
    """A function's statements, and the constants that they read."""

    def __init__(self) -> None:
        self._statements: list[str] = []
        self._temporaries: list[tuple[np.dtype[Any], int]] = []
        self._constants: dict[tuple[str, bytes], tuple[str, np.ndarray]] = {}

    def constant(self, array: np.ndarray) -> Strided:
        if array.size and (array == array.flat[0]).all():
            value = literal(array.flat[0], array.dtype)
            only = f"({value})" if value.startswith("-") else value
            return Strided.over(only, array.dtype, array.shape)._replace(is_literal=True)
        key = array.dtype.str, array.tobytes()
        name, _ = self._constants.setdefault(key, (f"c{len(self._constants)}", array))
        return Strided.over(name, array.dtype, array.shape)

    def temporary(self, dtype: np.dtype[Any], shape: Sequence[int]) -> Strided:
        self._temporaries.append((dtype, max(math.prod(shape), 1)))
        return Strided.over(f"${len(self._temporaries) - 1}", dtype, shape)

    def loop(self, shape: Sequence[int], statement: Callable[[list[str]], str]) -> None:
        """Adds loops that run `statement` at every index of `shape`, the last axis innermost."""
        if 0 in shape:
            return
        indices = [f"i{axis}" if size > 1 else "0" for axis, size in enumerate(shape)]
        heads = [
            f"for (long {i} = 0; {i} < {n}; {i}++)" for i, n in zip(indices, shape, strict=True)
        ]
        lines = [*(x for x, size in zip(heads, shape, strict=True) if size > 1), statement(indices)]
        self._statements.append("\n".join("    " * n + line for n, line in enumerate(lines)))

    def statement(self, text: str) -> None:
        self._statements.append(text)

    def copy(self, source: Strided, target: Strided) -> Strided:
        form = f"({c_type(target.dtype)})" * (c_type(source.dtype) != c_type(target.dtype)) + "{0}"
        if source.dtype.kind == "f" and target.dtype.kind in "iu":
            # Converting a NaN, or a number that doesn't fit, is undefined behaviour.
            form = "{0} > -0x1p63f && {0} < 0x1p63f ? (int64_t){0} : 0"
        self.loop(target.shape, lambda i: f"{target.at(i)} = {form.format(source.at(i))};")
        return target

    def contiguous(self, x: Strided) -> Strided:
        return x if x.is_contiguous else self.copy(x, self.temporary(x.dtype, x.shape))

    def constants(self) -> Iterator[tuple[str, int]]:
        """Yields the C definition and the size in bytes of each constant that is used."""
        used = set(re.findall(r"\b(c\d+)\[", "".join(self._statements)))
        for name, array in (each for each in self._constants.values() if each[0] in used):
            values = ", ".join(literal(x, array.dtype) for x in array.ravel().tolist())
            # `textwrap` would take minutes over a million weights.
            lines = "\n".join(f"    {x.strip()}" for x in re.findall(r".{1,94}(?:,|$)", values))
            head = f"static const {c_type(array.dtype)} {name}[{array.size}]"
            yield f"{head} = {{\n{lines}\n}};", array.nbytes

    def finished(self) -> tuple[list[str], int, str]:
        """Returns the temporaries' declarations, their size in bytes, and the statements.

        An array is reused for another temporary after the last statement that reads it.
        """
        uses = [list(map(int, _TEMPORARY.findall(each))) for each in self._statements]
        last = {number: place for place, numbers in enumerate(uses) for number in numbers}
        arrays: list[tuple[np.dtype[Any], int, int]] = []
        """Each array's dtype, its size, and the last statement that needs it."""
        homes: dict[int, int] = {}
        for place, numbers in enumerate(uses):
            for number in (x for x in numbers if x not in homes):
                dtype, size = self._temporaries[number]
                free = [
                    n
                    for n, (kind, _, until) in enumerate(arrays)
                    if kind == dtype and until < place
                ]
                home = min(free, key=lambda n: abs(arrays[n][1] - size), default=len(arrays))
                room = arrays[home][1] if free else 0
                arrays[home : home + 1] = [(dtype, max(room, size), last[number])]
                homes[number] = home
        text = _TEMPORARY.sub(lambda found: f"t{homes[int(found[1])]}", "\n".join(self._statements))
        declarations = [f"{c_type(kind)} t{n}[{size}];" for n, (kind, size, _) in enumerate(arrays)]
        size = sum(max(kind.itemsize, 4 * (kind.kind == "f")) * size for kind, size, _ in arrays)
        return declarations, size, textwrap.indent(text, "    ")
