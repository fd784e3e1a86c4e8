"""Hashes and copies the part of an environment's state that Python can see."""

import copy
import enum
import logging
import pickle
import random
import types
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
# Objects of these types are identified by `id`, so they are never copied.
_UNIQUE = (
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.ModuleType,
    enum.Enum,
    logging.Logger,
)
# A larger array counts as a data set: `digest` samples it, and `detached` shares it.
_LARGE_ARRAY = 2**16
_NO_FINALIZER = {"__del__": lambda self: None}


def digest(value: Any) -> int:
    """Returns a hash that changes when the object's attributes change, at any depth.

    The hash is valid only within one process. It ignores random generators and the contents of
    handles such as sockets. An object that can't be read gets a new hash each time.
    """
    sink = _Checksum()
    try:
        _Reader(sink, pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception:
        return random.SystemRandom().getrandbits(64)
    return sink.crc


class _Checksum:
    crc = 0

    def write(self, data: Any) -> None:
        self.crc = zlib.crc32(pickle.PickleBuffer(data).raw(), self.crc)


class _Reader(pickle.Pickler):
    """A pickler used only to walk an object graph quickly. Its output is never loaded."""

    def reducer_override(self, value: Any) -> Any:
        if value is str or value is object:
            return NotImplemented
        if isinstance(value, _GENERATORS):
            return str, ()
        if isinstance(value, _UNIQUE):
            return str, (id(value),)
        if isinstance(value, np.ndarray):
            sample = value.flat[:: 1 + value.size // _LARGE_ARRAY]
            return str, (
                value.shape,
                sample.tolist() if value.dtype.hasobject else sample.tobytes(),
            )
        # Bypass the object's own pickling, which for a MuJoCo environment keeps only arguments.
        if getattr(value, "__dict__", None) and not isinstance(value, dict | list | tuple | set):
            return object, (), vars(value)
        try:
            return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            return str, (id(value),)


def detached(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """Returns a copy whose methods can be called with no effect on the original.

    Unlike `copy.deepcopy`, it never constructs a simulator, and shares what can't be copied.
    """
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is dict:
        copies[id(value)] = mapping = dict[Any, Any]()
        mapping.update(detached(item, copies) for item in list(value.items()))
        return mapping
    if type(value) is list and len(value) < _LARGE_ARRAY:
        copies[id(value)] = items = list[Any]()
        items.extend(detached(each, copies) for each in value)
        return items
    if type(value) is tuple and len(value) < _LARGE_ARRAY:
        return tuple(detached(each, copies) for each in value)
    if isinstance(value, types.MethodType):
        return types.MethodType(value.__func__, detached(value.__self__, copies))
    if isinstance(value, (*_GENERATORS, set, np.ndarray)):
        return value if getattr(value, "size", 0) > _LARGE_ARRAY else copy.deepcopy(value)
    kind = type(value)
    if isinstance(value, _UNIQUE) or not getattr(value, "__dict__", None):
        return value
    try:
        # The copy must not close the handles that it shares.
        quiet = type(kind.__name__, (kind,), _NO_FINALIZER) if hasattr(kind, "__del__") else kind
        twin: Any = object.__new__(quiet)
    except TypeError:
        return value
    copies[id(value)] = twin
    vars(twin).update({key: detached(each, copies) for key, each in vars(value).items()})
    for slot in (x for base in kind.__mro__ for x in vars(base).values()):
        if isinstance(slot, types.MemberDescriptorType):
            with suppress(AttributeError):
                slot.__set__(twin, detached(slot.__get__(value), copies))
    return twin
