"""Spaces as plain data, so that a checkpoint can act without its environment."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError
from tenon.spaces import tree


def describe(space: tree.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "items": [[key, describe(each)] for key, each in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "items": [describe(each) for each in space.spaces]}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": np.asarray(space.n), "start": np.asarray(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    assert isinstance(space, spaces.Box)
    return {"kind": "Box", "low": space.low, "high": space.high}


def rebuild(description: dict[str, Any]) -> tree.Space:
    match description:
        case {"kind": "Dict", "items": items}:
            return spaces.Dict([(key, rebuild(each)) for key, each in items])
        case {"kind": "Tuple", "items": items}:
            return spaces.Tuple(rebuild(each) for each in items)
        case {"kind": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"kind": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(int(n), start=int(start), dtype=n.dtype)
        case {"kind": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, start=start, dtype=nvec.dtype)
        case {"kind": "Box", "low": low, "high": high}:
            return spaces.Box(low, high, low.shape, low.dtype)
    raise ValueError("a space of an unknown kind")


def is_same(ours: tree.Space, theirs: tree.Space) -> bool:
    try:
        require_same("space", ours, theirs)
    except TenonError:
        return False
    return True


def require_same(name: str, known: tree.Space, other: tree.Space) -> None:
    """Refuses a space in which the agent's numbers would mean something else."""
    ours, theirs = dict(tree.leaves(known, name)), dict(tree.leaves(other, name))
    for leaf in ours | theirs:
        if leaf not in ours or leaf not in theirs or not _same_leaf(ours[leaf], theirs[leaf]):
            raise TenonError(
                f"The agent knows {leaf} as {ours.get(leaf, 'absent')}, but in this environment "
                f"it is {theirs.get(leaf, 'absent')}. Pass an environment with the agent's spaces."
            )


def _same_leaf(ours: tree.Space, theirs: tree.Space) -> bool:
    return (
        tree.is_discrete(ours) == tree.is_discrete(theirs)
        and ours.dtype == theirs.dtype
        and np.array_equal(tree.bounds(ours), tree.bounds(theirs))
    )
