"""Turning a failure in a user's code into a message that says where it happened."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenon.errors import TenonError

OLD_GYM = (
    "That is the old Gym interface. Subclass gymnasium.Env, accept seed and options in reset, and "
    "return (observation, info) from reset and (observation, reward, terminated, truncated, info) "
    "from step. A PettingZoo game needs only those arguments of reset."
)

# How the old interface fails inside Gymnasium's wrappers, before Tenon sees a result.
_OLD_GYM_SYMPTOMS = ("(expected 5, got 4)", "reset() got an unexpected keyword argument")


def blame(who: str, error: Exception) -> TenonError:
    if isinstance(error, TenonError):
        return TenonError(f"{who}: {error}")
    message = f"{who} raised {type(error).__name__}{_place(error)}: {error}"
    if any(symptom in str(error) for symptom in _OLD_GYM_SYMPTOMS):
        message += f". {OLD_GYM}"
    return TenonError(message)


@contextmanager
def blaming(who: str) -> Iterator[None]:
    try:
        yield
    except TenonError:
        raise
    except Exception as error:
        raise blame(who, error) from error


def _place(error: BaseException) -> str:
    """The last line of the user's own code on the way to the error."""
    libraries = (str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"), "<")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename
    ]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
