"""Stores loose (variable-size) columns in a file, each as a list of one array of JSON bytes."""

import json
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from tenon.spaces import tree
from tenon.spaces.varying import loose


def stored(column: np.ndarray) -> Any:
    if column.dtype != object:
        return column
    return [np.frombuffer(json.dumps([_plain(value) for value in column]).encode(), np.uint8)]


def restored(column: Any) -> Any:
    if not isinstance(column, list):
        return column
    return loose(json.loads(column[0].tobytes(), object_hook=_value))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        form = "array" if isinstance(value, np.ndarray) else "scalar"
        return {form: value.ravel().tolist(), "dtype": value.dtype.name, "shape": value.shape}
    if isinstance(value, dict):
        return {"items": [[_plain(key), _plain(each)] for key, each in value.items()]}
    if isinstance(value, tuple):
        return {"graph" if isinstance(value, GraphInstance) else "tuple": list(map(_plain, value))}
    return value if tree.length_of(value) is None else list(map(_plain, value))


def _value(plain: dict[str, Any]) -> Any:
    match plain:
        case {"dtype": str(dtype), "shape": shape} if np.dtype(dtype).kind in "biuf":
            array = np.array(plain.get("array", plain.get("scalar")), dtype).reshape(shape)
            return array if "array" in plain else array[()]
        case {"items": items}:
            return dict(items)
        case {"graph": parts}:
            return GraphInstance(*parts)
        case {"tuple": items}:
            return tuple(items)
    raise ValueError("a value of an unknown kind")
