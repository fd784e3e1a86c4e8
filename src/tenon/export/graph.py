"""A graph of ONNX's operators, in which every tensor has a first axis for the batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

BATCHED = "Batched"
"""The graph's only non-ONNX operator. It repeats a constant for each row of the batch."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """The shape without the batch axis."""
    dtype: np.dtype[Any]


Value = Any
"""A tensor, or an array that is the same for the whole batch."""


class Node(NamedTuple):
    operator: str
    inputs: Sequence[Value]
    output: Tensor
    attributes: dict[str, Any]


def carrier(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the dtype used in the graph: int64 for all integers, as few operators take others."""
    return np.dtype(np.int64) if dtype.kind in "iu" else dtype


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self._nodes: list[Node] = []

    def input(self, name: str, shape: Sequence[int], dtype: Any) -> Tensor:
        self.inputs.append(given := Tensor(name, tuple(shape), np.dtype(dtype)))
        return self.cast(given, given.dtype)

    def node(self, operator: str, inputs: Sequence[Value], like: Any, **attributes: Any) -> Tensor:
        """Adds a node and returns its output, which has the shape and dtype of `like`."""
        output = Tensor(f"{operator}:{len(self._nodes)}", tuple(like.shape), np.dtype(like.dtype))
        self._nodes.append(Node(operator, inputs, output, attributes))
        return output

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        return self.node("Cast", [x], Tensor("", x.shape, dtype))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if not isinstance(x, Tensor):
            return np.reshape(x, shape)
        if x.shape == tuple(shape):
            return x
        return self.node("Reshape", [x, [-1, *shape]], Tensor("", tuple(shape), x.dtype))

    def batched(self, x: Value) -> Tensor:
        return x if isinstance(x, Tensor) else self.node(BATCHED, [x], x)

    def leading_to(self, outputs: Iterable[Tensor]) -> list[Node]:
        wanted, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if node.output in wanted:
                wanted.update(x for x in node.inputs if isinstance(x, Tensor))
                nodes.append(node)
        return nodes[::-1]
