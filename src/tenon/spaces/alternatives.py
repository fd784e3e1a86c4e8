"""Support for OneOf action spaces.

Inside Tenon a OneOf is *spread* into a Dict, which holds a choice named `index` and a value for
every alternative. The environment gets only the chosen alternative.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.spaces import tree

INDEX = "index"

Condition = tuple[tuple[int, int], ...]
"""Pairs of a column of the action row and the option that this column must hold."""


def in_use(condition: Condition, rows: Any) -> Any:
    """Returns whether each action row meets the condition. The rows may be NumPy or JAX arrays."""
    met: Any = True
    for column, option in condition:
        met = met & (rows[..., column] == option)
    return met


def spread(space: tree.Space) -> tree.Space:
    if isinstance(space, spaces.OneOf):
        index = INDEX, spaces.Discrete(len(space))
        return spaces.Dict([index, *enumerate(map(spread, space.spaces))])  # type: ignore[list-item]
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, spread(each)) for key, each in space.items()])
    return spaces.Tuple(map(spread, space.spaces)) if isinstance(space, spaces.Tuple) else space


def choices_above(
    space: tree.Space, name: str, above: tuple[tuple[str, int], ...] = ()
) -> Iterator[tuple[tuple[str, int], ...]]:
    """Yields, for each leaf of the spread space, the `index` leaves and values that select it."""
    if isinstance(space, spaces.OneOf):
        yield above
        for option, each in enumerate(space.spaces):
            own = f"{name}[{INDEX!r}]", option
            yield from choices_above(each, f"{name}[{option}]", (*above, own))
    elif (inner := tree.children(space)) is None:
        yield above
    else:
        for key, each in inner.items():
            yield from choices_above(each, f"{name}[{key!r}]", above)


def chosen(space: tree.Space, value: Any) -> Any:
    """Converts a member of the spread space to a member of `space`."""
    if isinstance(space, spaces.OneOf):
        return value[INDEX], chosen(space.spaces[value[INDEX]], value[int(value[INDEX])])
    if (inner := tree.children(space)) is None:
        return value
    return _like(space, {key: chosen(each, value[key]) for key, each in inner.items()})


def spread_member(space: tree.Space, value: Any, name: str) -> Any:
    """Converts a member of `space` to the spread space, with blanks for the other alternatives."""
    if isinstance(space, spaces.OneOf):
        index, member = tree.alternative(space, value, name)
        whole = spread(space)
        blanks = tree.join(whole, (tree.blank(leaf) for _, leaf in tree.leaves(whole, name)))
        own = spread_member(space.spaces[index], member, f"{name}[{index}]")
        return blanks | {INDEX: np.int64(index), index: own}
    if (inner := tree.children(space)) is None:
        return value
    tree.check_container(space, value, name)
    parts = {
        key: spread_member(each, value[key], f"{name}[{key!r}]") for key, each in inner.items()
    }
    return _like(space, parts)


def spread_mask(space: tree.Space, mask: Any) -> Any:
    """Converts an action mask to the spread space.

    Gymnasium's mask for a OneOf lists one mask per alternative, and allows every index.
    """
    is_one_of = isinstance(space, spaces.OneOf)
    inner = dict(enumerate(tree.members(space).values())) if is_one_of else tree.children(space)
    if inner is None:
        return mask
    if isinstance(mask, Mapping):
        return {key: spread_mask(inner[key], x) if key in inner else x for key, x in mask.items()}
    if not isinstance(mask, tuple | list) or len(mask) != len(inner) or np.isscalar(mask[0]):
        return mask
    masks = [spread_mask(*pair) for pair in zip(inner.values(), mask, strict=True)]
    return {INDEX: None, **dict(enumerate(masks))} if is_one_of else tuple(masks)


def batched(space: tree.Space, members: list[Any]) -> Any:
    """Batches members for a vector environment, with an array per leaf and a tuple per OneOf."""
    if isinstance(space, spaces.OneOf):
        return tuple(members)
    if (inner := tree.children(space)) is None:
        return np.array(members)
    return _like(
        space, {key: batched(x, [each[key] for each in members]) for key, x in inner.items()}
    )


def _like(space: tree.Space, parts: dict[Any, Any]) -> Any:
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
