"""The size limits for a file of demonstrations."""

from tenon.errors import TenonError
from tenon.processes import memory_limit

MAX_BYTES = 2**32


def require_room(unpacked_bytes: int) -> None:
    if unpacked_bytes > MAX_BYTES:
        raise TenonError(
            f"Unpacked, the demonstrations take {unpacked_bytes / 2**30:,.1f} GiB, past the limit "
            f"of {MAX_BYTES // 2**30} GiB for a file. Keep fewer episodes in it."
        )
    if unpacked_bytes > (memory := memory_limit()):
        raise TenonError(
            f"Unpacked, the demonstrations take {unpacked_bytes / 2**20:,.0f} MiB, and this "
            f"process may use {memory / 2**20:,.0f} MiB. Keep fewer episodes, or allow it more."
        )
