"""Defines Tenon's errors and warnings, and escapes users' text in everything it prints."""

import difflib
import io
import os
import re
import reprlib
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tenon.redaction import scrubbed, without_secrets

# Control characters, those that reorder or break a line, and those that XML or UTF-8 can't hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class TenonError(Exception):
    """An error that the user can fix. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable(scrubbed(super().__str__()))


class TenonWarning(UserWarning):
    """A warning that the run continues, but perhaps not as the user expects."""


def warn(message: str) -> None:
    warnings.warn(printable(scrubbed(message)), TenonWarning, stacklevel=2)


def printable(text: object) -> str:
    """Returns the text with its control characters escaped, except for newlines and tabs."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def one_line(text: object) -> str:
    """Returns a name or a label as `printable` does, with newlines and tabs escaped too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def aligned(rows: Iterable[Iterable[object]]) -> str:
    """Returns rows of cells as a table, with each cell on one line."""
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def show(*lines: object) -> None:
    """Prints each line through `printable`. All output that may hold a user's text uses this."""
    with escaping_output():
        print(*map(printable, lines), sep="\n", flush=True)


def missing_extra(what: str, extra: str) -> TenonError:
    return TenonError(
        f"{what} needs Tenon's {extra} extra. In Tenon's folder, run: pip install \".[{extra}]\""
    )


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Turns an ImportError in the block into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise missing_extra(what, extra) from error


def nearest(name: object, known: Iterable[str]) -> str:
    """Returns a "Did you mean ...?" sentence with the closest known name, or "" if none is."""
    by_lower_case = {option.lower(): option for option in known}
    matches = difflib.get_close_matches(str(name)[:200].lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]}?" if matches else ""


def brief(value: object) -> str:
    """Returns a short, one-line repr of a value for a message, without secrets."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 120
    return " ".join(shortener.repr(without_secrets(value)).split())


def fault(error: BaseException) -> str:
    """Describes an exception from reading a file. A bare KeyError becomes "it lacks KEY"."""
    if isinstance(error, KeyError) and len(str(error).split()) == 1:
        return f"it lacks {error}"
    return str(error) or type(error).__name__


def quoted(argument: str | os.PathLike[str]) -> str:
    """Quotes a path or a name as one word of a command that the user can paste into a shell."""
    text = os.fspath(argument)
    if not isinstance(argument, str) and text.startswith("-"):
        # A leading "-" would be read as a flag.
        text = os.curdir + os.sep + text
    if sys.platform == "win32":
        return text if re.fullmatch(r"[\w.:/\\+-]+", text) else f'"{text}"'
    return shlex.quote(text)


@contextmanager
def escaping_output() -> Iterator[None]:
    """Makes `print` escape characters that stdout can't encode, as Python does for stderr."""
    if not isinstance(stream := sys.stdout, io.TextIOWrapper):
        yield
        return
    previous = stream.errors
    stream.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        stream.reconfigure(errors=previous)
