"""What each of a study's runners asks of a Ray cluster: a CPU, and its node's GPUs for each CPU."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

# Ray counts a resource in ten-thousandths.
_PARTS = 10_000


class _Node(NamedTuple):
    id: str
    cpus: int
    share: float


class Placement:
    """Nodes with the same share of a GPU for each CPU are of one kind, which that share names."""

    def __init__(self, nodes: Callable[[], list[dict[str, Any]]]) -> None:
        """`nodes` is `ray.nodes`. It is asked anew each time, since nodes come and go."""
        self._list_nodes = nodes
        self._taken: Counter[float] = Counter()

    def take(self) -> dict[str, Any]:
        """An actor's options, for the kind with most GPU that has a CPU to spare."""
        nodes, cpus = self._nodes(), Counter[float]()
        for node in nodes:
            cpus[node.share] += node.cpus
        # With more runners than CPUs, the rest wait in even queues.
        share = min(cpus, key=lambda x: (self._taken[x] // cpus[x], -x), default=0.0)
        self._taken[share] += 1
        options: dict[str, Any] = {"num_cpus": 1, "num_gpus": share}
        # Or a runner that asks for less could take the CPU that goes with a larger share.
        if others := [node.id for node in nodes if node.share != share]:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(others)})"}
        return options

    def give_back(self, options: dict[str, Any]) -> None:
        self._taken[options["num_gpus"]] -= 1

    def is_stranded(self, options: dict[str, Any]) -> bool:
        """Whether only other kinds of node are left, so that its actor would wait for ever."""
        shares = {node.share for node in self._nodes()}
        return bool(shares) and options["num_gpus"] not in shares

    def _nodes(self) -> list[_Node]:
        return [
            _Node(node["NodeID"], cpus, _share(node["Resources"].get("GPU", 0), cpus))
            for node in self._list_nodes()
            if node["Alive"] and (cpus := int(node["Resources"].get("CPU", 0)))
        ]


def _share(gpus: float, cpus: int) -> float:
    """A share can't span two GPUs, so each GPU is divided among a whole number of runners."""
    return _PARTS // math.ceil(cpus / gpus) / _PARTS if gpus else 0.0
