"""Names a script's function, class or FMU after what it is, and alike in every process."""

import inspect
import re
import zlib
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from tenon.envs.fmus.environment import FMU
from tenon.storage.packing import can_be_packed
from tenon.storage.withholding import checksum

_LONGEST_ARGUMENTS = 40
_DEEPEST = 6


def name_for(value: Any, chosen: str | None = None) -> str:
    """Returns an identifier that changes with the object's arguments, such as `make_g_9p8`.

    A study's folders have these names, so two objects that swap places must not swap names.
    """
    stem, arguments = _taken_apart(value)
    crc = f"{zlib.crc32(repr(_described(value)).encode()):08x}"
    if chosen is not None:
        return f"{_identifier(chosen)}__{crc}"
    spelt = "".join(f"_{key}_{each}" for key, each in arguments.items())
    is_plain = all(isinstance(x, int | float | None) for x in arguments.values())
    is_whole = stem != "<lambda>" and is_plain and len(spelt) <= _LONGEST_ARGUMENTS
    spelt = spelt.replace(".", "p").replace("-", "m") if is_whole else f"_{crc}"
    return _identifier(stem.strip("<>") + spelt)


def are_alike(first: Any, second: Any) -> bool:
    return bool(_described(first, by_identity=True) == _described(second, by_identity=True))


def _identifier(text: str) -> str:
    return re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", text))


def _taken_apart(value: Any) -> tuple[str, dict[Any, Any]]:
    """Returns the object's own name, and the values that it was given."""
    if isinstance(value, partial):
        stem, inner = _taken_apart(value.func)
        return stem, inner | dict(enumerate(value.args)) | dict(sorted(value.keywords.items()))
    if isinstance(value, FMU):
        return value.path.stem, {
            x.name: getattr(value.options, x.name) for x in fields(value.options)
        }
    if inspect.isfunction(value):
        # `lambda g=g: ...` is how a loop binds its variable.
        defaults = dict(enumerate(value.__defaults__ or ())) if value.__name__ == "<lambda>" else {}
        return value.__name__, defaults | dict(inspect.getclosurevars(value).nonlocals)
    if hasattr(value, "__name__"):
        return value.__name__, {}
    return type(value).__name__, getattr(value, "__dict__", {})


def _described(value: Any, by_identity: bool = False, depth: int = 0) -> Any:
    inner = partial(_described, by_identity=by_identity, depth=depth + 1)
    if can_be_packed(value):
        return checksum(value)
    if depth > _DEEPEST:
        return id(value) * by_identity
    if isinstance(value, Mapping):
        return [(str(key), inner(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if not (callable(value) or isinstance(value, FMU)):
        return str(value) if hasattr(value, "__fspath__") else id(value) * by_identity
    stem, arguments = _taken_apart(value)
    maker = value.func if isinstance(value, partial) else value
    code = getattr(maker, "__code__", None)
    if by_identity:
        return id(code or getattr(maker, "path", maker)), inner(arguments)
    text = (code.co_names, inner(code.co_consts)) if code and stem == "<lambda>" else ()
    return stem, text, inner(arguments)
