"""This module turns what a library raises on a damaged file into an error that names the part."""

from collections.abc import Iterator
from contextlib import contextmanager

from tenon.errors import TenonError, fault

_DAMAGE = (
    *(OSError, ValueError, TypeError, LookupError, AssertionError, AttributeError, RuntimeError),
    # h5py raises a SystemError for some damage that it meets while listing links.
    *(MemoryError, OverflowError, SystemError),
)


@contextmanager
def reading(part: str, *others: type[Exception]) -> Iterator[None]:
    """Reports a failure as damage to `part`. `others` are a library's own kinds of exception."""
    kinds: tuple[type[Exception], ...] = (*_DAMAGE, *others)
    try:
        yield
    except kinds as error:
        raise TenonError(f"Its {part} is damaged ({fault(error)}). Use another copy.") from error
