"""Converts the old Gym's spaces, and the specs of dm_env and TF-Agents, to Gymnasium spaces."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief
from tenon.spaces.tree import Space, Strings

MOST_CHOICES = 1024
"""The most values that a bounded integer spec can have and still become a `Discrete`.

TF-Agents declares choices and counts in the same way, so a wider range is taken to be a count.
"""

_FROM_GYM: dict[str, Callable[[Any], Space]] = {
    "Box": lambda x: spaces.Box(x.low, x.high, x.shape, x.dtype),
    "Discrete": lambda x: spaces.Discrete(x.n, start=getattr(x, "start", 0)),
    "MultiDiscrete": lambda x: spaces.MultiDiscrete(x.nvec, x.dtype),
    "MultiBinary": lambda x: spaces.MultiBinary(x.n),
    "Tuple": lambda x: spaces.Tuple(map(from_gym, x.spaces)),
    # Passed as pairs, so that the keys keep their order.
    "Dict": lambda x: spaces.Dict([(key, from_gym(each)) for key, each in x.spaces.items()]),
    "Text": lambda x: spaces.Text(x.max_length, min_length=x.min_length, charset=_characters(x)),
    "Sequence": lambda x: spaces.Sequence(from_gym(x.feature_space)),
    "Graph": lambda x: spaces.Graph(*map(from_gym, (x.node_space, x.edge_space))),
}


def from_gym(space: Any) -> Any:
    """Converts a space of the old Gym. Any other value is returned unchanged."""
    for kind in type(space).__mro__:
        if kind.__module__.startswith("gym.spaces.") and kind.__name__ in _FROM_GYM:
            return _FROM_GYM[kind.__name__](space)
    return space


def _characters(text: Any) -> frozenset[str]:
    """Returns a Text space's characters. Gym 0.26 renamed the attribute that holds them."""
    return frozenset(text.character_set if hasattr(text, "character_set") else text.charset)


def from_spec(spec: Any, name: str) -> Space:
    if isinstance(spec, Mapping):
        return spaces.Dict({key: from_spec(x, f"{name}[{key!r}]") for key, x in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple(from_spec(x, f"{name}[{index}]") for index, x in enumerate(spec))
    if hasattr(spec, "string_type") and not spec.shape:
        return Strings()
    dtype = getattr(spec, "dtype", None)
    if not (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
        raise TenonError(
            f"{name} is {brief(spec)}, which Tenon can't use. Declare an array of NumPy's numbers "
            "or booleans, a single string, or a dictionary or tuple of those."
        )
    least, most = _range_of(dtype)
    low, high = (
        np.broadcast_to(getattr(spec, bound, default), spec.shape).astype(dtype)
        for bound, default in (("minimum", least), ("maximum", most))
    )
    if dtype.kind in "iu" and not spec.shape and hasattr(spec, "minimum"):
        count = int(high) - int(low) + 1
        if count <= MOST_CHOICES or type(spec).__name__ == "DiscreteArray":
            return spaces.Discrete(count, start=int(low))
    return spaces.Box(low, high, tuple(spec.shape), dtype.type)


def _range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def as_specified(spec: Any, member: Any) -> Any:
    """Converts a member of the spec's space to the spec's own containers and dtypes."""
    if isinstance(spec, Mapping):
        return {key: as_specified(each, member[key]) for key, each in spec.items()}
    if isinstance(spec, tuple | list):
        return getattr(spec, "_make", type(spec))(map(as_specified, spec, member))
    return np.asarray(member, spec.dtype)
