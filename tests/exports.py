"""Runs both exports of an agent on the same inputs, the C under the undefined-behaviour checker."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.support import command

needs_a_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
UNTOUCHED = 0x5A
"""The byte that the action's arrays hold before each call."""

_DTYPES = {"float": "float32", "double": "float64"}
_STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


@cache
def _sanitizing():
    """Some compilers come without the checker's library."""
    flags = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    Path("probe.c").write_text("int main(void) { return 0; }\n")
    built = subprocess.run(["cc", *flags, "probe.c"], capture_output=True)
    return [] if built.returncode else flags


class Exports:
    """Each method takes a batch of every input by its ONNX name, and returns every output."""

    def __init__(self, agent):
        agent.save("agent.tenon", policy_only=True)
        assert command("export agent.tenon --out policy.onnx") == 0
        assert command("export agent.tenon --out policy.c") == 0
        self._session = onnxruntime.InferenceSession("policy.onnx")
        self.inputs = {x.name: tuple(x.shape[1:]) for x in self._session.get_inputs()}
        self.outputs = {x.name: tuple(x.shape[1:]) for x in self._session.get_outputs()}
        self._build()

    def onnx(self, given):
        return dict(zip(self.outputs, self._session.run(None, given), strict=True))

    def c(self, given):
        rows = len(next(iter(given.values())))
        records = np.full(rows * self._record.itemsize, UNTOUCHED, np.uint8).view(self._record)
        for name in self.inputs:
            # By bytes, so that a bool can hold a value other than 0 and 1.
            records[name] = given[name].view(np.uint8) if given[name].dtype == bool else given[name]
        done = subprocess.run(["./main"], input=records.tobytes(), capture_output=True)
        assert not done.returncode, done.stderr.decode()
        records = np.frombuffer(done.stdout, self._record)
        return {name: records[name.removeprefix("next_")] for name in self.outputs}

    def _build(self):
        """The program reads a record of all arrays, calls the policy, and writes the record."""
        (parameters,) = re.findall(r"int policy_act\((.*)\);", Path("policy.h").read_text())
        types = [each.split()[-2] for each in parameters.split(", ")]
        shapes = {x: y for x, y in (self.inputs | self.outputs).items() if x != "next_state"}
        dtypes = [_DTYPES.get(x, x.removesuffix("_t").replace("bool", "uint8")) for x in types]
        self._record = np.dtype(list(zip(shapes, [*dtypes, "intc"], shapes.values(), strict=True)))
        sizes = [int(np.prod(shape)) for shape in shapes.values()]
        arrays = [f"a{n}" for n in range(len(sizes))]

        def each(call, stream):
            return " && ".join(f"{call}({x}, sizeof {x}, 1, {stream})" for x in arrays)

        declared = zip([*types, "int"], arrays, sizes, strict=True)
        Path("main.c").write_text(f"""
            #include <stdio.h>
            #include "policy.h"
            {" ".join(f"static {kind} {name}[{size}];" for kind, name, size in declared)}
            int main(void) {{
                while ({each("fread", "stdin")}) {{
                    {arrays[-1]}[0] = policy_act({", ".join(arrays[:-1])});
                    if (!({each("fwrite", "stdout")})) return 1;
                }}
                return 0;
            }}
        """)
        flags = [*_STRICT, *_sanitizing(), "main.c", "policy.c", "-lm", "-o", "main"]
        subprocess.run(["cc", *flags], check=True)
