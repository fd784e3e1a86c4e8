"""Converts a graph to an ONNX model, and runs the model with onnxruntime."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tenon.errors import printable
from tenon.export.comparison import Runtime
from tenon.export.graph import BATCHED, Graph, Node, Tensor, Value, carrier

OPSET = 18


def model_of(
    graph: Graph, outputs: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None
) -> onnx.ModelProto:
    """Returns the ONNX model of a graph, with each of `notes` in its metadata as JSON."""
    nodes: list[Any] = []
    constants: list[Any] = []

    def name_of(x: Value) -> str:
        if isinstance(x, Tensor | str):
            return getattr(x, "name", x)  # type: ignore[arg-type]
        array, name = np.asarray(x), f"constant:{len(constants)}"
        constants.append(numpy_helper.from_array(array.astype(carrier(array.dtype)), name))
        return name

    def add(operator: str, inputs: Any, name: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, list(map(name_of, inputs)), [name], **attributes))
        return name

    def translate(node: Node) -> None:
        name = node.output.name
        if node.operator == BATCHED:
            (x,), shape = node.inputs, add("Shape", graph.inputs[:1], f"{name}:rows", end=1)
            if x.shape:
                shape = add("Concat", [shape, np.int64(x.shape)], f"{name}:shape", axis=0)
            add("Expand", [x[None], shape], name)
        elif node.operator == "Cast":
            add("Cast", node.inputs, name, to=_kind(carrier(node.output.dtype)))
        else:
            add(node.operator, node.inputs, name, **node.attributes)

    for node in graph.leading_to(outputs.values()):
        translate(node)
    for name, x in outputs.items():
        add("Cast", [x], name, to=_kind(x.dtype))
    ports = [_port(x.name, x) for x in graph.inputs], [_port(*each) for each in outputs.items()]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "policy", *ports, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="tenon",
        producer_version=version("tenon-rl"),
    )
    helper.set_model_props(model, {key: _as_json(x) for key, x in (notes or {}).items()})
    return model


def runtime_of(content: bytes) -> Runtime:
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return Runtime("onnxruntime", lambda x: dict(zip(names, session.run(None, x), strict=True)))


def described(port: Any) -> str:
    kind = port.type.tensor_type
    sizes = ", ".join(str(axis.dim_param or axis.dim_value) for axis in kind.shape.dim)
    return f"{port.name}: {helper.tensor_dtype_to_np_dtype(kind.elem_type)} [{sizes}]"


def _as_json(value: Any) -> str:
    """Returns JSON that leaves non-ASCII text unescaped, unless it has a control character."""
    text = json.dumps(value, ensure_ascii=False)
    return text if printable(text) == text else json.dumps(value)


def _kind(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _port(name: str, like: Tensor) -> Any:
    return helper.make_tensor_value_info(name, _kind(like.dtype), ["batch", *like.shape])
