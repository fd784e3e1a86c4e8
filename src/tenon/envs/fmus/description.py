"""What an FMU declares of itself. Reading that runs none of its code."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import fmpy

from tenon.errors import TenonError, brief, fault, nearest

MAX_BYTES = 2**33
_MAX_DESCRIPTION_BYTES = 2**29
_MAX_VARIABLES = 2_000_000
_REAL = ("Real", "Float32", "Float64")


class Variable(NamedTuple):
    """A scalar variable, or one element of an array."""

    name: str
    declared: Any
    """FMPy's `ModelVariable`, which an array's elements share."""
    element: int = 0

    @property
    def is_real(self) -> bool:
        return self.declared.type in _REAL

    @property
    def is_a_number(self) -> bool:
        return self.declared.type not in ("String", "Binary", "Clock")

    @property
    def is_an_input(self) -> bool:
        return self.declared.causality == "input"

    @property
    def takes_a_start(self) -> bool:
        """Whether it can be set before a simulation begins."""
        own = self.declared
        if own.causality == "structuralParameter" or own.variability == "constant":
            return False
        return self.is_an_input or own.initial in ("exact", "approx")

    @property
    def unit(self) -> str | None:
        return self._attribute("unit")

    @property
    def bounds(self) -> tuple[float, float]:
        if self.declared.type == "Boolean":
            return 0, 1
        return float(self._attribute("min") or "-inf"), float(self._attribute("max") or "inf")

    @property
    def start(self) -> float | None:
        if not (self.is_a_number and (starts := (self.declared.start or "").split())):
            return None
        text = starts[self.element % len(starts)]
        return float({"true": 1, "false": 0}.get(text, text))

    def require_within_bounds(self, *values: float) -> None:
        low, high = self.bounds
        for value in (x for x in values if not low <= x <= high):
            span = f"from {low:g} to {high:g} {self.unit or ''}".rstrip()
            raise TenonError(
                f"The FMU declares {self.name} to be {span}, and it is given {value:g}. Check the "
                "unit."
            )
        for value in (x for x in values if not (self.is_real or float(x).is_integer())):
            raise TenonError(f"{self.name} takes whole numbers, and it is given {value:g}.")

    def _attribute(self, name: str) -> Any:
        return getattr(self.declared, name) or getattr(self.declared.declaredType, name, None)


class Description:
    """An FMU's variables by name, and what it says of how it must be simulated."""

    def __init__(self, path: Path) -> None:
        self.path, (self.model, self._files) = path, _read(path)
        self.is_fmi_3 = self.model.fmiVersion.startswith("3")
        if self.model.fmiVersion.startswith("1") or not self.interfaces:
            raise TenonError(
                f"{path} is of FMI {self.model.fmiVersion}. Export it for co-simulation or model "
                "exchange, in FMI 2 or 3."
            )
        declared = self.model.modelVariables
        if sum(math.prod(x.shape or ()) for x in declared) > _MAX_VARIABLES:
            raise TenonError(f"{path} has more than {_MAX_VARIABLES:,} variables. Export fewer.")
        self._arrays: dict[str, list[str]] = {}
        self.variables: dict[str, Variable] = {}
        for each in declared:
            for name in (each.name, *(alias.name for alias in each.aliases)):
                elements = [Variable(x, each, n) for n, x in enumerate(_elements(name, each.shape))]
                self.variables |= {x.name: x for x in elements}
                self._arrays |= {name: [x.name for x in elements]} if each.shape else {}

    @property
    def interfaces(self) -> list[str]:
        kinds = {
            "co-simulation": self.model.coSimulation,
            "model exchange": self.model.modelExchange,
        }
        return [name for name, declared in kinds.items() if declared]

    @property
    def is_alone_in_a_process(self) -> bool:
        kinds = self.model.coSimulation, self.model.modelExchange
        return any(x and x.canBeInstantiatedOnlyOncePerProcess for x in kinds)

    @property
    def fixed_step(self) -> float | None:
        """The step of a co-simulation that can take no other."""
        if not (own := self.model.coSimulation):
            return None
        usual = None if own.canHandleVariableCommunicationStepSize else self.experiment("stepSize")
        return float(own.fixedInternalStepSize or usual or 0) or None

    @property
    def takes_euler_steps(self) -> bool:
        """Whether each step of its co-simulation is a single Euler step, however long.

        That is OpenModelica's default. An FMU of its that has another solver holds a file of flags.
        """
        has_flags = any(name.endswith("_flags.json") for name in self._files)
        return "OpenModelica" in (self.model.generationTool or "") and not has_flags

    def experiment(self, name: str) -> float | None:
        """Returns a number of the default experiment, such as `startTime`."""
        value = getattr(self.model.defaultExperiment, name, None)
        return None if value is None else float(value)

    def expanded(self, names: Sequence[str]) -> list[str]:
        """Returns the names, with an array's elements in place of the array."""
        return [each for name in names for each in self._arrays.get(name, [name])]

    def find(self, name: str, role: str, others: Sequence[str] = ()) -> Variable:
        if name not in self.variables:
            hint = nearest(name, [*self.variables, *others])
            raise TenonError(
                f"{role} names {brief(name)}, and {self.path.name} has no such variable.{hint} To "
                f"list them, run: tenon check --env {self.path.name}"
            )
        return self.variables[name]

    def require_a_binary(self) -> None:
        folder = fmpy.platform_tuple if self.is_fmi_3 else fmpy.platform
        found = {x.split("/")[1] for x in self._files if x.startswith("binaries/") and x[-1] != "/"}
        if folder not in found:
            has_sources = any(name.startswith("sources/") for name in self._files)
            raise TenonError(
                f"{self.path} has no binary for {folder}, but for: {', '.join(found) or 'none'}. "
                + ("Build one with: fmpy compile FILE" if has_sources else "Export it for that.")
            )


def _read(path: Path) -> tuple[Any, list[str]]:
    if not path.is_file():
        beside = map(str, path.parent.glob("*.fmu"))
        raise TenonError(f"There is no file {path}.{nearest(path, beside)}")
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {x.filename: x.file_size for x in archive.infolist()}
        is_large = sizes["modelDescription.xml"] > _MAX_DESCRIPTION_BYTES
        if is_large or sum(sizes.values()) > MAX_BYTES:
            raise ValueError(f"it unpacks to over {MAX_BYTES >> 30} GiB, or describes too much")
        # Many tools write files that work, and depart from the schema in some small way.
        return fmpy.read_model_description(path, validate=False), list(sizes)
    except Exception as error:
        raise TenonError(
            f"Can't read {path} as an FMU: {fault(error)}. Export it again."
        ) from error


def _elements(name: str, shape: Sequence[int] | None) -> Iterator[str]:
    """Yields the names of an array's elements, which count from 1 as in Modelica."""
    for index in product(*(range(1, size + 1) for size in shape or ())):
        yield f"{name}[{','.join(map(str, index))}]" if index else name
