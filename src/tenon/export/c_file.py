"""Writes a graph as a C99 file and its header, and runs the compiled result."""

import ctypes
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tenon.errors import TenonError, brief
from tenon.export.c_arrays import Body, Strided, c_type
from tenon.export.c_operators import Operators
from tenon.export.comparison import Runtime
from tenon.export.compiler import library
from tenon.export.controller import NEXT_STATE, STATE, STATUS
from tenon.export.graph import Graph, Tensor
from tenon.export.validity import INVALID, SOUND, UNFAMILIAR

MARK = "/* A policy, exported by Tenon"
_LARGEST_STACK = 2**14
_NEEDS_NAN = """\
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "This file must detect NaN. Compile it with -fno-finite-math-only after any -ffast-math."
#endif"""


class Port(NamedTuple):
    name: str
    """The parameter's name in C."""
    tensor: Tensor
    is_written: bool

    @property
    def parameter(self) -> str:
        return f"{'const ' * (not self.is_written)}{c_type(self.tensor.dtype)} *{self.name}"

    @property
    def array(self) -> Strided:
        if self.tensor.dtype == bool and not self.is_written:
            # Reading a bool that holds neither 0 nor 1 is undefined behaviour.
            bytewise = f"((const unsigned char *){self.name})"
            return Strided.over(bytewise, np.dtype(np.uint8), self.tensor.shape)
        return Strided.over(self.name, self.tensor.dtype, self.tensor.shape)


class CFile:
    def __init__(
        self, graph: Graph, outputs: Mapping[str, Tensor], notes: Mapping[str, Any], stem: str
    ) -> None:
        if not re.fullmatch(r"[\w .+-]+", stem):
            raise TenonError(
                f"C can't include a header named {brief(stem)}. Name the file with letters, "
                "digits, hyphens and underscores."
            )
        self._stem, self._prefix = stem, prefix_for(stem)
        self.ports = ports = _ports(graph, outputs)
        body = Body()
        operators = Operators(body, {x: ports[x.name].array for x in graph.inputs})
        for node in graph.leading_to(outputs.values()):
            operators.run(node)
        status = operators.read(outputs[STATUS]).at([])
        body.statement(f"if ({status} == {INVALID})\n    return {INVALID};")
        # The next state is written last, because it overwrites the input state.
        for name, x in outputs.items():
            if name != STATUS:
                body.copy(operators.read(x), ports[STATE if name == NEXT_STATE else name].array)
        body.statement(f"return (int){status};")

        constants = list(body.constants())
        declarations, self.working_bytes, statements = body.finished()
        self.constant_bytes = sum(size for _, size in constants)
        self.is_reentrant = self.working_bytes <= _LARGEST_STACK
        storage = "" if self.is_reentrant else "static "
        lines = [f"    {storage}{each}" for each in declarations]
        unused = (x for x in ports.values() if f"{x.array.buffer}[" not in statements)
        lines += [f"    (void){x.name};" for x in unused]
        functions = [f"{self.signature}\n{{\n" + "\n".join([*lines, "", statements]) + "\n}"]
        if STATE in ports:
            clear = f"    for (long i = 0; i < {self._size_name(ports[STATE])}; i++)\n"
            functions.append(f"{self._reset}\n{{\n{clear}        state[i] = 0;\n}}")
        opening = f'{MARK}. */\n#include "{stem}.h"\n\n#include <math.h>\n\n{_NEEDS_NAN}'
        self.source = "\n\n".join([opening, *(text for text, _ in constants), *functions]) + "\n"
        self.header = self._header(notes)

    @property
    def function(self) -> str:
        return f"{self._prefix}_act"

    @property
    def signature(self) -> str:
        return f"int {self.function}({', '.join(x.parameter for x in self.ports.values())})"

    @property
    def _reset(self) -> str:
        return f"void {self._prefix}_reset(float *state)"

    def _size_name(self, port: Port) -> str:
        return f"{self._prefix}_{port.name}_size".upper()

    def _header(self, notes: Mapping[str, Any]) -> str:
        guard, ports = f"{self._prefix}_tenon_h".upper(), self.ports
        facts = [f"{key}: {_inert(x)}" for key, x in notes.items() if key not in ports]
        sizes = [
            f"/* {_inert(key)}, of shape {list(port.tensor.shape)}"
            + (f": {_inert(notes[key])}" if key in notes else "")
            + f" */\n#define {self._size_name(port)} {math.prod(port.tensor.shape)}"
            for key, port in ports.items()
        ]
        memory = (
            f"It takes about {self.working_bytes:,} bytes of stack."
            if self.is_reentrant
            else f"It works in {self.working_bytes:,} static bytes, so calls must not overlap."
        )
        declarations = [
            "/* Writes the action for a raw observation. Arrays are row-major.\n"
            f"   It returns {SOUND}, or {UNFAMILIAR} for an observation unlike those of training.\n"
            f"   It returns {INVALID} for an invalid input, and then writes nothing.\n"
            f"   {memory} */\n{self.signature};"
        ]
        if STATE in ports:
            declarations.append(f"/* Call it before each episode's first step. */\n{self._reset};")
        parts = [
            "\n   ".join([f"{MARK}.", *facts]) + " */",
            f"#ifndef {guard}\n#define {guard}",
            "#include <stdbool.h>\n#include <stdint.h>",
            *sizes,
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *declarations,
            "#ifdef __cplusplus\n}\n#endif",
            "#endif\n",
        ]
        return "\n\n".join(parts)

    @contextmanager
    def compiled(self, compiler: str) -> Iterator[Runtime]:
        with library(compiler, self.source, {f"{self._stem}.h": self.header}) as loaded:
            act = loaded[self.function]
            yield Runtime("The compiled file", lambda given: self._called(act, given))

    def _called(self, act: Any, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Calls the compiled function on each row of a batch, and returns the batched outputs."""
        arrays, rows = {}, len(next(iter(given.values())))
        for key, (_, tensor, _) in self.ports.items():
            dtype = np.promote_types(tensor.dtype, np.float32 if tensor.dtype.kind == "f" else bool)
            arrays[key] = np.array(
                given.get(key, np.zeros((rows, *tensor.shape))), dtype, order="C"
            )
        statuses = [
            act(*(ctypes.c_void_p(x[row:].ctypes.data) for x in arrays.values()))
            for row in range(rows)
        ]
        return {STATUS: np.array(statuses)} | {
            NEXT_STATE if key == STATE else key: arrays[key].astype(port.tensor.dtype)
            for key, port in self.ports.items()
            if port.is_written
        }


def _ports(graph: Graph, outputs: Mapping[str, Tensor]) -> dict[str, Port]:
    """Returns the C parameters by their names in the graph. The state is both input and output."""
    tensors = {x.name: x for x in graph.inputs} | dict(outputs)
    ports: dict[str, Port] = {}
    for key in (key for key in tensors if key not in (NEXT_STATE, STATUS)):
        name = _identifier(key)
        # Names must differ by more than case, since their size macros are in upper case.
        while name.upper() in (port.name.upper() for port in ports.values()):
            name += "_2"
        ports[key] = Port(name, tensors[key], key in outputs or key == STATE)
    return ports


def prefix_for(stem: str) -> str:
    """Returns the C identifier that stands for a file's name."""
    return re.sub(r"^(?![A-Za-z])", "policy_", _identifier(stem))


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text)


def _inert(value: Any) -> str:
    """Returns the value as JSON that can neither end a C comment nor contain a trigraph."""
    return json.dumps(value).replace("*", "\\u002a").replace("?", "\\u003f")
