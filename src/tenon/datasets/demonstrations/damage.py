"""Turns a library's exception on a damaged file into an error that names the damaged part."""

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
    """Reports an exception as damage to `part`. `others` adds a library's own exception types."""
    kinds: tuple[type[Exception], ...] = (*_DAMAGE, *others)
    try:
        yield
    except kinds as error:
        raise TenonError(f"Its {part} is damaged ({fault(error)}). Use another copy.") from error
