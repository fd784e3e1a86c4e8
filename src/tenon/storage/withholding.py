"""Removes secrets and bulk data from an environment's arguments, for files that are shared."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.redaction import WITHHELD, texts_in, without_secrets
from tenon.storage.packing import pack

MOST_BYTES = 2**15
"""The size above which an argument counts as data, such as a year of prices, not a setting."""

_MARK = WITHHELD.removesuffix(">")


def shareable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments with a placeholder for each secret and each large value."""
    return {key: _unless_large(each) for key, each in without_secrets(dict(arguments)).items()}


def withheld_from(arguments: Mapping[str, Any]) -> list[str]:
    """Returns the names of the arguments that have a placeholder in them."""
    return [key for key, each in arguments.items() if any(_MARK in x for x in texts_in(each))]


def checksum(value: Any) -> tuple[int, int]:
    """Returns the size in bytes and the CRC of plain data. Equal values give equal results."""
    arrays: dict[str, np.ndarray] = {}
    packed = json.loads(json.dumps(pack(value, "", arrays)), parse_int=float)
    parts: list[Any] = [json.dumps(packed, sort_keys=True).encode()]
    for _, array in sorted(arrays.items()):
        parts += [f"{array.dtype}{array.shape}".encode(), array.reshape(-1).view(np.uint8).data]
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)
    return sum(map(len, parts)), crc


def _unless_large(value: Any) -> Any:
    try:
        size, crc = checksum(value)
    except (TypeError, RecursionError):
        # A config file can hold values that can't be packed, such as dates.
        return value
    return f"{_MARK}: {size:,} bytes, checksum {crc:08x}>" if size > MOST_BYTES else value
