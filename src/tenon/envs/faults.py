"""Turning a failure in a user's code into a message that says where it happened."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenon.errors import TenonError
from tenon.redaction import scrub_exception


def blame(who: str, error: Exception) -> TenonError:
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
    try:
        yield
    except TenonError:
        raise
    except Exception as error:
        raise blame(who, error) from error


def _users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The last in the user's own files or, if their code is installed, the last outside Tenon."""
    ours, standard = str(Path(__file__).parents[1]), sysconfig.get_path("stdlib")
    frames = traceback.extract_tb(error.__traceback__)
    outside = [x for x in frames if not x.filename.startswith((ours, "<"))]
    installed = [x for x in outside if "-packages" in x.filename]
    own = [x for x in outside if x not in installed and not x.filename.startswith(standard)]
    return next(reversed(own or installed), None)
