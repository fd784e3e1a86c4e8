"""Turns an exception in the user's code into an error that says where it happened."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenon.errors import TenonError
from tenon.redaction import scrub_exception


def blame(who: str, error: Exception) -> TenonError:
    """Returns a TenonError that says what `who` raised, and in which file and line."""
    if isinstance(error, TenonError):
        return TenonError(f"{who}: {error}")
    scrub_exception(error)
    said, place = str(error).strip(), ""
    if frame := _users_frame(error):
        said, place = (
            said or frame.line or "",
            f" ({Path(frame.filename).name}, line {frame.lineno})",
        )
    return TenonError(f"{who} raised {type(error).__name__}{place}{': ' * bool(said)}{said}")


@contextmanager
def blaming(who: str) -> Iterator[None]:
    """Passes any exception in the block, except a TenonError, through `blame`."""
    try:
        yield
    except TenonError:
        raise
    except Exception as error:
        raise blame(who, error) from error


def _users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """Returns the last frame in the user's files, or else the last in a third-party package."""
    ours, standard = str(Path(__file__).parents[1]), sysconfig.get_path("stdlib")
    frames = traceback.extract_tb(error.__traceback__)
    outside = [x for x in frames if not x.filename.startswith((ours, "<"))]
    installed = [x for x in outside if "-packages" in x.filename]
    own = [x for x in outside if x not in installed and not x.filename.startswith(standard)]
    return next(reversed(own or installed), None)
