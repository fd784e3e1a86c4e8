"""Converts spaces to and from plain data, so that a checkpoint can act without its environment."""

from collections.abc import Callable, Sequence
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
    if isinstance(space, spaces.Text):
        lengths = [space.min_length, space.max_length]
        return {"kind": "Text", "lengths": lengths, "characters": space.characters}
    if tree.varies(space):
        members = [describe(each) for each in tree.members(space).values()]
        return {"kind": _varying_kind(space), "members": members}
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
        case {"kind": "Text", "lengths": [least, most], "characters": characters}:
            return spaces.Text(most, min_length=least, charset=characters)
        case {"kind": "Strings"}:
            return tree.Strings()
        case {"kind": "Sequence" | "stacked Sequence" as kind, "members": [member]}:
            return spaces.Sequence(rebuild(member), stack=kind != "Sequence")
        case {"kind": "Graph", "members": [nodes, *edges]}:
            return spaces.Graph(rebuild(nodes), rebuild(edges[0]) if edges else None)
        case {"kind": "OneOf", "members": members}:
            return spaces.OneOf(rebuild(each) for each in members)
    raise ValueError("a space of an unknown kind")


def _varying_kind(space: tree.Space) -> str:
    if isinstance(space, spaces.Sequence):
        return "stacked Sequence" if space.stack else "Sequence"
    if isinstance(space, spaces.Graph):
        return "Graph"
    return "OneOf" if isinstance(space, spaces.OneOf) else "Strings"


def is_same(ours: tree.Space, theirs: tree.Space) -> bool:
    try:
        require_same("space", ours, theirs)
    except TenonError:
        return False
    return True


def require_same(
    name: str,
    known: tree.Space,
    other: tree.Space,
    also: Sequence[Callable[[tree.Space, tree.Space], bool]] = (),
) -> None:
    """Raises if `other` differs from `known`, so that the agent's numbers would change meaning.

    Each function in `also` can accept a pair of leaves that differ.
    """
    ours, theirs = dict(tree.all_leaves(known, name)), dict(tree.all_leaves(other, name))
    for leaf in ours | theirs:
        tests = (_same_leaf, *also) if leaf in ours and leaf in theirs else ()
        if not any(test(ours[leaf], theirs[leaf]) for test in tests):
            raise TenonError(
                f"The agent knows {leaf} as {ours.get(leaf, 'absent')}, but in this environment "
                f"it is {theirs.get(leaf, 'absent')}. Pass an environment with the agent's spaces, "
                "or carry its policy over to a new agent with start_from."
            )


def _same_leaf(ours: tree.Space, theirs: tree.Space) -> bool:
    if tree.varies(ours) or tree.varies(theirs):
        both = tree.varies(ours) and tree.varies(theirs)
        return both and _varying_kind(ours) == _varying_kind(theirs)
    return (
        tree.is_discrete(ours) == tree.is_discrete(theirs)
        and ours.dtype == theirs.dtype
        and np.array_equal(tree.bounds(ours), tree.bounds(theirs))
    )
