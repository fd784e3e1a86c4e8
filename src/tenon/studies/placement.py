"""Chooses each runner's Ray resources: one CPU, and its node's share of a GPU per CPU."""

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
    """Spreads runners over kinds of node. Nodes of one kind have the same GPU share per CPU."""

    def __init__(self, nodes: Callable[[], list[dict[str, Any]]]) -> None:
        """Takes `ray.nodes`, which is called again on every use, since nodes come and go."""
        self._list_nodes = nodes
        self._taken: Counter[float] = Counter()

    def take(self) -> dict[str, Any]:
        """Returns actor options for the kind with the largest GPU share that has a free CPU."""
        nodes, cpus = self._nodes(), Counter[float]()
        for node in nodes:
            cpus[node.share] += node.cpus
        # With more runners than CPUs, the extra runners queue in proportion to the CPUs.
        share = min(cpus, key=lambda x: (self._taken[x] // cpus[x], -x), default=0.0)
        self._taken[share] += 1
        options: dict[str, Any] = {"num_cpus": 1, "num_gpus": share}
        # Exclude other kinds of node, or a runner could take a CPU that goes with a larger share.
        if others := [node.id for node in nodes if node.share != share]:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(others)})"}
        return options

    def give_back(self, options: dict[str, Any]) -> None:
        self._taken[options["num_gpus"]] -= 1

    def is_stranded(self, options: dict[str, Any]) -> bool:
        """Returns whether only other kinds of node are left, so the actor would wait forever."""
        shares = {node.share for node in self._nodes()}
        return bool(shares) and options["num_gpus"] not in shares

    def _nodes(self) -> list[_Node]:
        return [
            _Node(node["NodeID"], cpus, _share(node["Resources"].get("GPU", 0), cpus))
            for node in self._list_nodes()
            if node["Alive"] and (cpus := int(node["Resources"].get("CPU", 0)))
        ]


def _share(gpus: float, cpus: int) -> float:
    """Returns the GPU share per CPU. Each GPU is split evenly, since a share can't span two."""
    return _PARTS // math.ceil(cpus / gpus) / _PARTS if gpus else 0.0
