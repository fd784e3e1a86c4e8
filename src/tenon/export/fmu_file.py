"""Wraps the C export as a co-simulation FMU, and runs the result through FMPy."""

import itertools
import math
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import fmpy
import numpy as np
from fmpy.validation import validate_fmu

from tenon.errors import TenonError
from tenon.export import compiler
from tenon.export.c_arrays import c_type
from tenon.export.c_file import CFile, prefix_for
from tenon.export.comparison import EPISODES, Runtime
from tenon.export.controller import STATE, STATUS, Controller
from tenon.export.fmu_variables import HAS_STARTS, OUTPUT, STARTS, model_description, variables_of
from tenon.export.validity import INVALID

_HEADERS = "fmi2Functions.h", "fmi2FunctionTypes.h", "fmi2TypesPlatform.h"


def is_an_export(path: Path) -> bool:
    """Says whether Tenon wrote this FMU, which it may then replace."""
    try:
        return fmpy.read_model_description(path).generationTool.startswith("Tenon ")
    except Exception:
        return False


class FMUFile:
    """The sources and the description of a controller that samples every `period` seconds."""

    def __init__(
        self, controller: Controller, notes: dict[str, Any], stem: str, period: float
    ) -> None:
        self._identifier, self._period = prefix_for(stem), period
        inner = f"{self._identifier}_policy"
        self._c = c = CFile(*controller.graph(), notes | controller.notes(), inner)
        self.variables = variables_of(controller, {key: x.tensor for key, x in c.ports.items()})
        self._references: dict[str, list[int]] = {}
        for reference, variable in enumerate(self.variables):
            self._references.setdefault(variable.port, []).append(reference)
        guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, repr((c.source, self.variables, period)))}}}"
        wrapper = resources.files(__package__).joinpath("fmi2_wrapper.c").read_text("utf-8")
        self._sources = {
            f"{self._identifier}.c": self._definitions(inner, guid, controller.state_size)
            + wrapper,
            f"{inner}.c": c.source,
            f"{inner}.h": c.header,
        }
        self._description = model_description(
            self.variables, self._identifier, guid, period, notes, c.is_reentrant
        )

    def write(self, path: Path, built_with: str | None) -> None:
        """Writes the archive, with a binary if there is a compiler, and validates it."""
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("modelDescription.xml", self._description)
            for name, text in self._sources.items():
                archive.writestr(f"sources/{name}", text)
            if built_with:
                folder = resources.files(fmpy) / "c-code"
                others = self._sources | {x: (folder / x).read_text("utf-8") for x in _HEADERS}
                with compiler.built(built_with, others[f"{self._identifier}.c"], others) as binary:
                    name = self._identifier + fmpy.sharedLibraryExtension
                    archive.write(binary, f"binaries/{fmpy.platform}/{name}")
        if problems := validate_fmu(str(path)):
            raise TenonError(f"Nothing was written, since FMPy finds it invalid: {problems[0]}")

    @contextmanager
    def loaded(self, path: Path) -> Iterator[Runtime]:
        """Yields the written FMU, with an instance for each of the comparison's episodes."""
        with ExitStack() as stack:
            folder = fmpy.extract(path, stack.enter_context(compiler.workspace()))
            description, instances = fmpy.read_model_description(folder), []
            for _ in range(EPISODES):
                instances.append(fmu := fmpy.instantiate_fmu(str(folder), description))
                stack.callback(fmu.freeInstance)
                fmu.setupExperiment()
                fmu.enterInitializationMode()
                fmu.exitInitializationMode()
            times = (self._period * step for step in itertools.count())
            yield Runtime(
                "The FMU", lambda x: self._stepped(instances, x, next(times)), self._rounded
            )

    def _rounded(self, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Makes whole numbers of those elements of real vectors that the FMU takes as such."""
        for port in (x for x in given if given[x].dtype.kind == "f"):
            rows = given[port].reshape(EPISODES, -1).copy()
            for column, variable in enumerate(self.variables[x] for x in self._references[port]):
                if variable.type != "Real":
                    span = (0, 1) if variable.type == "Boolean" else (-(2**24), 2**24)
                    rows[:, column] = rows[:, column].round().clip(*span)
            given[port] = rows.reshape(given[port].shape)
        return given

    def _stepped(
        self, instances: list[Any], given: Mapping[str, np.ndarray], time: float
    ) -> dict[str, np.ndarray]:
        results: dict[str, list[Any]] = {
            x.port: [] for x in self.variables if x.causality == OUTPUT
        }
        for row, fmu in enumerate(instances):
            for port in given.keys() & self._references:
                pairs = zip(
                    self._references[port], np.ravel(given[port][row]).tolist(), strict=True
                )
                for reference, value in pairs:
                    kind = self.variables[reference].type
                    getattr(fmu, f"set{kind}")(
                        [reference], [value if kind == "Real" else int(value)]
                    )
            fmu.doStep(time, self._period)
            for port, values in results.items():
                for reference in self._references[port]:
                    values += getattr(fmu, f"get{self.variables[reference].type}")([reference])
        tensors = {key: port.tensor for key, port in self._c.ports.items() if key in results}
        return {STATUS: np.ravel(results[STATUS])} | {
            key: np.array(results[key], x.dtype).reshape(-1, *x.shape) for key, x in tensors.items()
        }

    def _definitions(self, inner: str, guid: str, state_size: int) -> str:
        rows = (
            f"    {{'{x.type[0]}', {int(x.causality != OUTPUT)}, {float(x.start)!r}}},"
            for x in self.variables
        )
        lines = [
            "/* A policy, exported by Tenon as an FMU. */",
            "#include <stdlib.h>",
            f'#include "{inner}.c"\n',
            f"#define PERIOD {self._period!r}",
            f'#define GUID "{guid}"',
            f"#define VARIABLES {len(self.variables)}",
            f"#define STATE_SIZE {state_size}",
            f"#define STATUS {self._references[STATUS][0]}\n",
            "static const struct { char type, is_set; double start; } variables[] = {",
            *rows,
            "};\n",
            "static void begin(const double *values, float *state)\n{",
            *(f"    {line}" for line in self._beginning()),
            "}\n",
            "static int run(double *values, float *state)\n{",
            *(f"    {line}" for line in self._running()),
            "}\n\n",
        ]
        return "\n".join(lines)

    def _beginning(self) -> Iterator[str]:
        """Yields the C that tells a new state where the actuators are, as `reset(action=)` does."""
        if starts := self._references.get(STARTS):
            yield from (f"state[{n}] = (float)values[{x}];" for n, x in enumerate(starts))
            flags = (*self._references[HAS_STARTS], *starts)
            changed = " || ".join(f"values[{x}] != variables[{x}].start" for x in flags)
            yield f"state[{len(starts)}] = {changed};"

    def _running(self) -> Iterator[str]:
        """Yields the C that converts the inputs, calls the policy, and stores its outputs."""
        ports, after = self._c.ports, []
        for key, (name, tensor, is_written) in ((x, y) for x, y in ports.items() if x != STATE):
            kind, size = c_type(tensor.dtype), math.prod(tensor.shape)
            value, each = (
                f"values[{self._references[key][0]} + i]",
                f"for (long i = 0; i < {size}; i++)",
            )
            yield f"{kind} {name}[{size}];"
            if is_written:
                after.append(f"{each} {value} = (double){name}[i];")
                continue
            if tensor.dtype.kind in "iu":
                # A number that its type can't hold would wrap around to a valid one.
                low, high = np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max
                yield f"{each} if ({value} < {low}.0 || {value} > {high}.0) return {INVALID};"
            yield f"{each} {name}[i] = ({kind}){value};"
        yield f"int status = {self._c.function}({', '.join(x.name for x in ports.values())});"
        yield f"if (status == {INVALID}) return status;"
        yield from (*after, "return status;")
