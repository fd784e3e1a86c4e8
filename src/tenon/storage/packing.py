"""Converts nested dictionaries, lists and tuples to JSON values, with arrays stored apart."""

from typing import Any

import numpy as np


def pack(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Returns `value` in a form that JSON can hold, and moves its arrays into `arrays`.

    A value that JSON has no form for becomes an object with one key, which begins with `$`.
    """
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays[name] = np.asarray(value, order="C")
        return {"$array" if isinstance(value, np.ndarray) else "$scalar": name}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is dict:
        if all(type(key) is str and "$" not in key and "/" not in key for key in value):
            prefix = f"{name}/" if name else ""
            return {key: pack(each, prefix + key, arrays) for key, each in value.items()}
        return {"$items": pack([list(item) for item in value.items()], name, arrays)}
    if type(value) in (list, tuple):
        items = [pack(each, f"{name}/{index}", arrays) for index, each in enumerate(value)]
        return items if type(value) is list else {"$tuple": items}
    raise TypeError(f"a file can't hold a {type(value).__name__}")


def can_be_packed(value: Any) -> bool:
    try:
        pack(value, "", {})
    except (TypeError, RecursionError):
        return False
    return True


def unpack(packed: Any, arrays: Any) -> Any:
    match packed:
        case {"$array": name}:
            return arrays[name]
        case {"$scalar": name}:
            return arrays[name][()]
        case {"$tuple": items}:
            return tuple(unpack(items, arrays))
        case {"$items": items}:
            return dict(unpack(items, arrays))
        case dict():
            return {key: unpack(each, arrays) for key, each in packed.items()}
        case list():
            return [unpack(each, arrays) for each in packed]
    return packed
