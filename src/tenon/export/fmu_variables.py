"""Names the variables of an exported FMU, and describes them in FMI 2.0's XML."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from tenon.errors import TenonError, one_line
from tenon.export.controller import BASELINE, STATE, STATUS, Controller
from tenon.export.graph import Tensor
from tenon.spaces import tree
from tenon.spaces.table_record import TableRecord

INPUT, OUTPUT, PARAMETER = "input", "output", "parameter"
STARTS, HAS_STARTS = "starts", "has_starts"
"""The ports of the parameters that say where the actuators are at first."""
_MAX_VARIABLES = 100_000
_STATUS = "0 is sound, 1 is an unfamiliar observation, and 2 is an invalid input"


class Variable(NamedTuple):
    name: str
    port: str
    """The graph's input or output that it is an element of."""
    causality: str
    type: str
    start: float = 0
    unit: str | None = None
    description: str | None = None


def variables_of(controller: Controller, tensors: Mapping[str, Tensor]) -> list[Variable]:
    """Returns the variables, each port's in order. The state stays inside the FMU."""
    if sum(math.prod(x.shape) for x in tensors.values()) > _MAX_VARIABLES:
        raise TenonError(
            f"An FMU of this policy would have over {_MAX_VARIABLES:,} variables. Export it as C."
        )
    interface, outputs, inputs = controller.interface, list[Variable](), list[Variable]()
    table = interface.table or TableRecord({}, {}, {})
    units, types = table.units or {}, table.types or {}
    spaces = {port: leaf.space for leaf, port in controller.inputs.items()}
    spaces |= zip(controller.outputs, (x.space for x in interface.actions.leaves), strict=True)
    for port, tensor in tensors.items():
        size, kind = math.prod(tensor.shape), {"b": "Boolean", "f": "Real"}.get(tensor.dtype.kind)
        names = controller.columns.get(port) or _names(port, size)
        # Zero may be no member of the space.
        starts = np.clip(0.0, *tree.bounds(spaces[port])) if port in spaces else 0.0
        is_written = port in controller.outputs or port in controller.further_outputs
        own, side = (outputs, OUTPUT) if is_written else (inputs, INPUT)
        for name, start in zip(names, np.resize(starts, size).tolist(), strict=True):
            its_type = types.get(name, kind or "Integer")
            own.append(Variable(name, port, side, its_type, start, units.get(name)))
    moved = [x for x in outputs if x.port in controller.outputs and x.type == "Real"]
    advice = (x._replace(name=f"baseline_{x.name}", port=BASELINE, causality=INPUT) for x in moved)
    if len(moved) == controller.baseline_size:
        inputs = [x for x in inputs if x.port != BASELINE] + list(advice)
    outputs.append(Variable(STATUS, STATUS, OUTPUT, "Integer", description=_STATUS))
    parameters = (
        _starts(moved)
        if interface.signals and len(moved) == interface.signals.actuators.size
        else []
    )
    return list(_distinct([x for x in (*outputs, *inputs, *parameters) if x.port != STATE]))


def _names(port: str, size: int) -> list[str]:
    """Names a port's elements after its key in a Dict, or else after the port."""
    key = port.partition("/")[2].replace("/", "_")
    stem = key if key and not key[0].isdigit() else port.replace("/", "_")
    return [stem] if size == 1 else [f"{stem}_{n}" for n in range(size)]


def _starts(moved: Sequence[Variable]) -> list[Variable]:
    text = "whether the first action moves from the _start parameters, even if none was changed"
    return [
        Variable(HAS_STARTS, HAS_STARTS, PARAMETER, "Boolean", description=text),
        *(x._replace(name=f"{x.name}_start", port=STARTS, causality=PARAMETER) for x in moved),
    ]


def _distinct(variables: Sequence[Variable]) -> Iterator[Variable]:
    """Renames a variable whose name an earlier one has, such as an actuator that is observed."""
    taken: set[str] = set()
    for variable in variables:
        name = one_line(variable.name)
        while name in taken:
            name += "_in" if variable.causality == INPUT else "_2"
        taken.add(name)
        yield variable._replace(name=name)


def model_description(
    variables: Sequence[Variable],
    identifier: str,
    guid: str,
    period: float,
    notes: Mapping[str, Any],
    is_reentrant: bool,
) -> bytes:
    def add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
        given = {key: x for key, x in attributes.items() if x is not None}
        return ElementTree.SubElement(parent, tag, {key: _text(x) for key, x in given.items()})

    root = add(
        ElementTree.Element("document"),
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=identifier,
        guid=guid,
        description=f"A policy that samples every {period:g} s. {json.dumps(notes)}",
        generationTool=f"Tenon {notes['tenon']}",
    )
    interface = add(
        root,
        "CoSimulation",
        modelIdentifier=identifier,
        canHandleVariableCommunicationStepSize=True,
        canBeInstantiatedOnlyOncePerProcess=not is_reentrant,
        canNotUseMemoryManagementFunctions=True,
        canGetAndSetFMUstate=True,
    )
    add(add(interface, "SourceFiles"), "File", name=f"{identifier}.c")
    if units := dict.fromkeys(x.unit for x in variables if x.unit):
        definitions = add(root, "UnitDefinitions")
        for name in units:
            add(definitions, "Unit", name=name)
    add(root, "DefaultExperiment", startTime=0.0, stepSize=period)
    listed = add(root, "ModelVariables")
    for reference, each in enumerate(variables):
        start = {"Real": float, "Integer": int, "Boolean": bool}[each.type](each.start)
        scalar = add(
            listed,
            "ScalarVariable",
            name=each.name,
            valueReference=reference,
            description=each.description,
            causality=each.causality,
            variability="fixed" if each.causality == PARAMETER else "discrete",
        )
        unit = each.unit if each.type == "Real" else None
        add(scalar, each.type, unit=unit, start=None if each.causality == OUTPUT else start)
    structure = add(root, "ModelStructure")
    for group in (add(structure, "Outputs"), add(structure, "InitialUnknowns")):
        for index in (n for n, each in enumerate(variables, 1) if each.causality == OUTPUT):
            add(group, "Unknown", index=index)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else one_line(value)
