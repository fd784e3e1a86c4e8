"""Computes short hashes of observations, to detect whether an environment repeats itself."""

import functools
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from tenon.envs.batch import Turn
from tenon.replay.trajectory import View


def fingerprint_of_turns(turns: Iterable[Turn]) -> int:
    crc = 0
    for turn in turns:
        crc = zlib.crc32(f"{turn.name}{turn.reward.hex()}".encode(), crc)
        for leaf in (*turn.view.observation, turn.view.mask):
            crc = crc if leaf is None else zlib.crc32(_rounded(leaf).tobytes(), crc)
    return crc


def fingerprint(view: View, batch_axes: int) -> np.ndarray:
    """Returns a 24-bit hash of each view in a batch, which a float32 can hold exactly."""
    total: Any = 0
    for array in (*view.observation, *([] if view.mask is None else [view.mask])):
        words = np.ascontiguousarray(_rounded(array)).reshape(*array.shape[:batch_axes], -1)
        words = words.view(np.uint8 if words.shape[-1] * words.itemsize % 4 else np.uint32)
        total = 31 * total + np.einsum("...i,i->...", words, _multipliers(words.shape[-1]))
    return ((total ^ (total >> 24)) & 0xFFFFFF).astype(np.float32)


def _rounded(array: np.ndarray) -> np.ndarray:
    """Casts float64 to float32, because checkpoints hold fingerprints of float32 values."""
    return array.astype(np.float32) if array.dtype == np.float64 else array


@functools.cache
def _multipliers(count: int) -> np.ndarray:
    return np.cumprod(np.full(count, 0x9E3779B1, np.uint32), dtype=np.uint32)
