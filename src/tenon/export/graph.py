"""An ONNX graph under construction, in which every tensor has a first axis for the batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """Without the batch's axis."""
    dtype: np.dtype[Any]


Value = Any
"""A tensor, or an array that is the same for the whole batch."""


def _carrier(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Runtimes have few operators for narrow integers, so all are held as int64."""
    return np.dtype(np.int64) if dtype.kind in "iu" else dtype


class Graph:
    def __init__(self) -> None:
        self._inputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def input(self, name: str, shape: Sequence[int], dtype: Any) -> Tensor:
        given = Tensor(name, tuple(shape), np.dtype(dtype))
        self._inputs.append(_port(name, given))
        return self.cast(given, given.dtype)

    def node(self, operator: str, inputs: Sequence[Value], like: Any, **attributes: Any) -> Tensor:
        """Its result has the shape and dtype of `like`."""
        names, name = list(map(self._name, inputs)), f"{operator}:{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        return Tensor(name, tuple(like.shape), np.dtype(like.dtype))

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        to = helper.np_dtype_to_tensor_dtype(_carrier(dtype))
        return self.node("Cast", [x], Tensor("", x.shape, dtype), to=to)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if not isinstance(x, Tensor):
            return np.reshape(x, shape)
        if x.shape == tuple(shape):
            return x
        return self.node("Reshape", [x, [-1, *shape]], Tensor("", tuple(shape), x.dtype))

    def batched(self, x: Value) -> Tensor:
        """A constant gets a copy for each row of the batch."""
        if isinstance(x, Tensor):
            return x
        first = Tensor(self._inputs[0].name, (), np.dtype(np.int64))
        rows = self.node("Shape", [first], first, end=1)
        shape = self.node("Concat", [rows, np.int64(x.shape)], rows, axis=0) if x.shape else rows
        return self.node("Expand", [x[None], shape], x)

    def model(self, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        for name, x in outputs.items():
            to = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
            self._nodes.append(helper.make_node("Cast", [self.batched(x).name], [name], to=to))
        ports = [_port(name, x) for name, x in outputs.items()]
        return helper.make_model_gen_version(
            helper.make_graph(self._nodes, "policy", self._inputs, ports, self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="tenon",
            producer_version=version("tenon-rl"),
        )

    def _name(self, x: Value) -> str:
        if isinstance(x, Tensor):
            return x.name
        array, name = np.asarray(x), f"constant:{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array.astype(_carrier(array.dtype)), name))
        return name


def _port(name: str, like: Any) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(like.dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *like.shape])


def described(port: Any) -> str:
    kind = port.type.tensor_type
    sizes = ", ".join(str(axis.dim_param or axis.dim_value) for axis in kind.shape.dim)
    return f"{port.name}: {helper.tensor_dtype_to_np_dtype(kind.elem_type)} [{sizes}]"
