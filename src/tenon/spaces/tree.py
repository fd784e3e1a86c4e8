"""Walks nested Dict and Tuple spaces, to list their leaves and to split and join their values."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief

Space = spaces.Space[Any]

MAX_DEPTH = 64
MAX_ELEMENTS = 2**25

_LEAF_KINDS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_COMPOUND_KINDS = (spaces.Sequence, spaces.Graph, spaces.OneOf)


class Strings(spaces.Space[str]):
    """A stand-in for any custom space of strings, whose class a checkpoint can't store."""

    def __init__(self) -> None:
        super().__init__(dtype=str)

    def __repr__(self) -> str:
        return "a space of strings"


def children(space: Space) -> Mapping[Any, Space] | None:
    """Returns a Dict's or Tuple's spaces by key or position, or None for a leaf."""
    if isinstance(space, spaces.Dict):
        return space.spaces
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaves(space: Space, name: str, depth: int = 0) -> Iterator[tuple[str, Space]]:
    """Yields each leaf's name, like `observation['arm'][0]`, and its space, in declared order."""
    if depth > MAX_DEPTH:
        raise TenonError(f"A space is nested more than {MAX_DEPTH} deep. Flatten some of it.")
    if (inner := children(space)) is not None:
        for key, child in inner.items():
            if not isinstance(key, str | int):
                raise TenonError(f"{name} has the key {brief(key)}. Use a string or an integer.")
            yield from leaves(child, f"{name}[{key!r}]", depth + 1)
    elif isinstance(space, _LEAF_KINDS):
        check_size(name, space.shape or ())
        yield name, space
    elif type(space).__module__.startswith("gym."):
        raise TenonError(f"{name} is a space of the old Gym. Import spaces from gymnasium instead.")
    elif varies(space):
        for suffix, member in members(space).items():
            list(leaves(member, name + suffix, depth + 1))
        yield name, space
    else:
        raise TenonError(
            f"{name} is declared as {brief(space)}, which Tenon can't use. Declare it with "
            "Gymnasium's own spaces, or as a space whose members are strings."
        )


def paths(space: Space, root: str) -> Iterator[str]:
    """Yields each leaf's keys joined like a file path, such as `observation/arm/0`."""
    if (inner := children(space)) is None:
        yield root
    for key, child in (inner or {}).items():
        yield from paths(child, f"{root}/{key}")


def varies(space: Space) -> bool:
    """Returns whether a leaf's members can differ in size."""
    return isinstance(space, _COMPOUND_KINDS) or is_text(space)


def is_text(space: Space) -> bool:
    if isinstance(space, (*_LEAF_KINDS, *_COMPOUND_KINDS)) or not isinstance(space, spaces.Space):
        return False
    try:
        return np.dtype(space.dtype).kind == "U" or isinstance(copy.deepcopy(space).sample(), str)
    except NotImplementedError:
        return False


def members(space: Space) -> dict[str, Space]:
    """Returns the spaces inside a Sequence, Graph or OneOf, keyed by the suffix for their names."""
    if isinstance(space, spaces.Sequence):
        return {"[...]": space.feature_space}
    if isinstance(space, spaces.Graph):
        edges = {} if space.edge_space is None else {".edges": space.edge_space}
        return {".nodes": space.node_space, **edges}
    if isinstance(space, spaces.OneOf):
        return {f" as alternative {index}": each for index, each in enumerate(space.spaces)}
    return {}


def all_leaves(space: Space, name: str) -> Iterator[tuple[str, Space]]:
    """Yields every leaf, including those inside a Sequence, Graph or OneOf."""
    for own_name, leaf in leaves(space, name):
        yield own_name, leaf
        for suffix, member in members(leaf).items():
            yield from all_leaves(member, own_name + suffix)


def alternative(space: Space, value: Any, name: str) -> tuple[int, Any]:
    """Checks a OneOf's value, and returns its index and its member."""
    count = len(members(space))
    index: Any = value[0] if length_of(value) == 2 else None
    if not (isinstance(index, int | float | np.number) and index in range(count)):
        raise TenonError(
            f"{name} is declared as a OneOf of {count}, but {brief(value)} came. Give it as "
            "(index, value)."
        )
    return int(index), value[1]


def length_of(value: Any) -> int | None:
    """Returns the length of a tuple, list or array, or None for any other value."""
    is_listed = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
    return len(value) if is_listed else None


def check_size(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise TenonError(
            f"{name} has {math.prod(shape):,} elements, past the limit of {MAX_ELEMENTS:,}. "
            "Make it smaller."
        )


def split(space: Space, value: Any, name: str) -> list[Any]:
    """Returns each leaf's value in the order of `leaves`, regardless of a mapping's key order."""
    inner = children(space)
    if inner is None:
        return [value]
    check_container(space, value, name)
    return [
        part
        for key, child in inner.items()
        for part in split(child, value[key], f"{name}[{key!r}]")
    ]


def check_container(space: Space, value: Any, name: str) -> None:
    if isinstance(space, spaces.Tuple):
        if length_of(value) != len(space):
            raise TenonError(
                f"{name} is declared as a Tuple of {len(space)}, but {brief(value)} came."
            )
    elif isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping):
            raise TenonError(
                f"{name} is declared as a Dict of {list(space)}, but {brief(value)} came."
            )
        for key in space.keys() ^ value.keys():
            fault = "is declared but missing" if key in space.spaces else "came but isn't declared"
            raise TenonError(
                f"{name}[{key!r}] {fault}: the declared keys are {list(space)}, "
                f"and {list(value)} came."
            )


def join(space: Space, values: Iterator[Any]) -> Any:
    """Builds a nested value from one value per leaf. It inverts `split`."""
    if isinstance(space, spaces.Dict):
        return {key: join(child, values) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(join(child, values) for child in space.spaces)
    return next(values)


def with_leaves(space: Space, new: Iterator[Space]) -> Space:
    """Returns a space with the same nesting, whose leaves are taken from `new`."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_leaves(child, new)) for key, child in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([with_leaves(child, new) for child in space.spaces])
    return next(new)


def bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lowest and highest value of each of a leaf's elements, in its shape and dtype."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, space.dtype), np.ones(space.shape, space.dtype)
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.asarray(space.start), np.asarray(space.start + (sizes - 1))


def blank(space: Space) -> np.ndarray:
    """Returns the member of a leaf that is nearest to zero."""
    return np.asarray(np.clip(0, *bounds(space)))


def is_limit(bound: np.ndarray) -> np.ndarray:
    """Returns which bounds are real. Infinity, or a dtype's largest value, stands for no bound."""
    largest = min(1e18, float(np.finfo(bound.dtype).max)) if bound.dtype.kind == "f" else 2**31 - 1
    return np.abs(bound.astype(np.float64)) < largest


def is_binary(space: Space) -> bool:
    return isinstance(space, spaces.MultiBinary) or space.dtype == np.bool_


def is_whole_numbers(space: Space) -> bool:
    """Returns whether the space is an integer Box, whose values are quantities, not categories."""
    return isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iu"


def is_discrete(space: Space) -> bool:
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
