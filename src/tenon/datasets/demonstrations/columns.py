"""Stores a series of values as *columns*: nested like one value, with an array for each leaf.

Demonstrations are read before any space is known, so the nesting comes from the values. Values
whose size varies, such as text and graphs, are kept unchanged in an object array: a *loose* column.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from tenon.errors import TenonError, brief
from tenon.spaces import tree
from tenon.spaces.leaves import MisfitError
from tenon.spaces.varying import loose

Columns = Any
"""An array `[step, ...]`, or a dict or tuple of columns."""


def children(columns: Columns) -> Mapping[Any, Columns] | None:
    if isinstance(columns, tuple):
        return dict(enumerate(columns))
    return columns if isinstance(columns, dict) else None


def leaves(columns: Columns, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    if (inner := children(columns)) is None:
        yield name, columns
    for key, child in (inner or {}).items():
        yield from leaves(child, f"{name}[{key!r}]")


def apply(function: Callable[..., Any], first: Columns, *others: Columns) -> Any:
    """Applies `function` to each leaf of `first`, with the matching leaves of `others`."""
    if (inner := children(first)) is None:
        return function(first, *others)
    results = {key: apply(function, inner[key], *(x[key] for x in others)) for key in inner}
    return results if isinstance(first, dict) else tuple(results.values())


def cut(columns: Columns, rows: slice | int) -> Columns:
    return apply(lambda array: array[rows], columns)


def joined(series: Sequence[Columns]) -> Columns:
    return apply(lambda *arrays: np.concatenate(arrays), *series)


def length(columns: Columns, name: str) -> int:
    """Returns the number of steps, after checking that all leaves are arrays of that length."""
    lengths = {}
    for leaf, array in leaves(columns, name):
        if not (isinstance(array, np.ndarray) and array.dtype.kind in "biufO" and array.ndim):
            raise TenonError(f"{leaf} is {brief(array)}. It needs numbers for each step.")
        lengths[leaf] = len(array)
    if len(set(lengths.values())) != 1:
        raise TenonError(f"{name} needs one length for all its parts, and has {brief(lengths)}.")
    return next(iter(lengths.values()))


def shapes(columns: Columns, name: str) -> dict[str, tuple[int, ...]]:
    return {leaf: array.shape[1:] for leaf, array in leaves(columns, name)}


def steps(columns: Columns) -> Sequence[Any]:
    """Returns a value for each step. This is the inverse of `of`."""
    if children(columns) is None:
        return columns
    return [cut(columns, row) for row in range(length(columns, ""))]


def is_loose(columns: Columns) -> bool:
    return any(array.dtype == object for _, array in leaves(columns))


def alike(series: Sequence[Columns], name: str) -> list[Columns]:
    """Gives episodes' columns one form, making them loose where the values' sizes may vary."""
    forms = [(shapes(each, name), is_loose(each)) for each in series]
    if forms.count(forms[0]) == len(forms):
        return list(series)
    if all(isinstance(each, dict) and each.keys() == series[0].keys() for each in series):
        by_key = {key: alike([each[key] for each in series], name) for key in series[0]}
        return [dict(zip(by_key, row, strict=True)) for row in zip(*by_key.values(), strict=True)]
    values = [list(steps(each)) for each in series]
    if _may_vary([value for each in values for value in each], name):
        return list(map(loose, values))
    return list(series)


def of(series: Any, name: str, depth: int = 0) -> Columns:
    """Copies a sequence of values, or a mapping of such sequences, into columns."""
    if depth > tree.MAX_DEPTH:
        raise TenonError(f"A value is nested more than {tree.MAX_DEPTH} deep. Flatten some of it.")
    if isinstance(series, Mapping):
        return {key: of(each, f"{name}[{key!r}]", depth + 1) for key, each in series.items()}
    if isinstance(series, str | bytes) or not hasattr(series, "__len__") or _is_scalar(series):
        raise TenonError(f"{name} needs a value for each step, but {brief(series)} came.")
    if hasattr(series, "__array__") and np.asarray(series).dtype.kind not in "OU":
        return np.asarray(series).copy()
    values = list(series)
    try:
        return _regular(values, name, depth)
    except MisfitError:
        if not _may_vary(values, name):
            raise
        return loose(copy.deepcopy(values))


def _may_vary(values: list[Any], name: str) -> bool:
    """Returns whether the values could come from a space whose size varies.

    Flat lists of numbers with unequal lengths are more likely a mistake than a `Sequence` space.
    """

    def is_sized_freely(value: Any) -> bool:
        if isinstance(value, np.ndarray):
            return value.ndim > 1 or (value.ndim == 1 and value.dtype.kind != "f")
        if isinstance(value, list):
            return not any(isinstance(each, int | float | np.number) for each in value)
        return isinstance(value, str | tuple)

    if name.startswith("action"):
        return all(isinstance(value, tuple) for value in values)
    return name.startswith("observation") and all(map(is_sized_freely, values))


def _regular(values: list[Any], name: str, depth: int) -> Columns:
    first = values[0] if values else None
    if isinstance(first, GraphInstance) or (isinstance(first, tuple) and not first):
        raise MisfitError(0, f"{name} is {brief(first)}. It needs numbers.")
    if values and all(value is None for value in values):
        # The mask of a continuous action component is None, for example.
        return np.zeros((len(values), 0), bool)
    if isinstance(first, Mapping):
        _require_alike(values, lambda x: isinstance(x, Mapping) and x.keys(), name, "keys")
        return of({key: [each[key] for each in values] for key in first}, name, depth)
    if isinstance(first, tuple | list) and (type(first) is tuple or _shape(first) is None):
        _require_alike(values, lambda x: isinstance(x, tuple | list) and len(x), name, "length")
        parts = enumerate(zip(*values, strict=True))
        return tuple(of(part, f"{name}[{index}]", depth + 1) for index, part in parts)
    if _shape(values) is None:
        _require_alike(values, _shape, name, "shape")
        raise MisfitError(0, f"{name} is {brief(first)}. It needs numbers.")
    return np.array(values)


def for_space(columns: Columns, space: tree.Space) -> Columns:
    """Nests columns as `space` does, since a value like `[0, 1]` could be an array or a tuple."""
    wanted, inner = tree.children(space), children(columns)
    if wanted is None:
        parts = [for_space(each, space) for each in columns] if type(columns) is tuple else []
        return np.stack(parts, axis=1) if parts and _shape(parts) else columns
    if inner is None and columns.ndim > 1 and list(wanted) == list(range(columns.shape[1])):
        columns = tuple(np.moveaxis(columns, 1, 0))
    if (inner := children(columns)) is None or inner.keys() != wanted.keys():
        return columns
    fitted = {key: for_space(inner[key], child) for key, child in wanted.items()}
    return fitted if isinstance(space, Mapping) else tuple(fitted.values())


def _is_scalar(value: Any) -> bool:
    return getattr(value, "ndim", 1) == 0


def _shape(value: Any) -> tuple[int, ...] | None:
    """Returns the value's shape as a numeric array, or None if it can't be converted to one."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        return None
    return array.shape if array.dtype.kind in "biuf" else None


def _require_alike(values: list[Any], trait: Callable[[Any], Any], name: str, what: str) -> None:
    first = trait(values[0])
    for row, value in enumerate(values):
        if trait(value) != first:
            raise MisfitError(
                row,
                f"{name} is {brief(value)}, and was {brief(values[0])} in row 0. Give it the same "
                f"{what} in every row.",
            )
