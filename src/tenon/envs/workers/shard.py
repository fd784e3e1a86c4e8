"""Defines a shard: the part of a batch of environments that one process holds."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tenon.envs.failures import Failure, is_failure
from tenon.envs.faults import blame
from tenon.errors import TenonError

R = TypeVar("R")

Remake = Callable[[Any], Any]
"""A function that closes a failed environment and returns its replacement."""


class CopyError(Exception):
    """An error in one environment. The batch prepends the environment's name to `text`."""

    def __init__(self, copy: int, text: str, is_failure: bool) -> None:
        super().__init__(copy, text, is_failure)
        self.copy, self.text, self.is_failure = copy, text, is_failure


def trace_of(error: BaseException) -> str:
    """Returns a traceback as text, for an exception that can't be sent or isn't raised."""
    origin = error.__cause__ or error
    if isinstance(origin, TenonError):
        return ""
    return "\n" + "".join(traceback.format_exception(origin)).rstrip()


class Answer(NamedTuple, Generic[R]):
    reply: R | None
    """The shard's reply, invalid for any failed environment. A failed reset may give None."""
    failures: Sequence[Failure] = ()


class Shard(ABC, Generic[R]):
    """The environments in one process, indexed by position in the whole batch. Replies are `R`."""

    call_log: Any = None
    """The log for recreating environments. None if they use the log that the agent maintains."""

    def __init__(self, envs: Sequence[Any], copies: range, remake: Remake | None) -> None:
        """Takes the environments. If `remake` is None, any failure raises an error."""
        self.envs = dict(zip(copies, envs, strict=True))
        self._remake = remake
        self._failures: list[Failure] = []
        self._broken: set[int] = set()

    def call(self, method: str, arguments: Mapping[int, Any]) -> Answer[R]:
        self._failures = []
        return Answer(getattr(self, method)(arguments), self._failures)

    def invoke(self, calls: Mapping[int, Any]) -> list[Any]:
        """Makes one `Call` in every environment. A failed one gets it when it is recreated."""
        call = next(iter(calls.values()))
        outcome = call.make([None if x in self._broken else self.envs[x] for x in calls])
        if self.call_log is not None:
            self.call_log.add(call, outcome)
        return [outcome]

    @abstractmethod
    def reset(self, seeds: Mapping[int, int]) -> R | None: ...

    @abstractmethod
    def step(self, actions: Mapping[int, Any]) -> R: ...

    @staticmethod
    @abstractmethod
    def merged(replies: Sequence[R]) -> R:
        """Merges several shards' replies into the reply that a single shard would give."""

    @staticmethod
    @abstractmethod
    def digest(reply: R) -> object:
        """Returns a small value that is equal for equal replies."""

    def _fail(self, copy: int, error: Exception) -> None:
        """Records a failure that can be tolerated, and raises for any other error."""
        text = str(blame("", error))
        if not (self._remake and is_failure(error)):
            raise CopyError(copy, text, is_failure(error)) from error
        self._broken.add(copy)
        self._failures.append(Failure([copy], text + trace_of(error)))

    def _working(self, copy: int) -> Any:
        """Returns the environment at this index, after replacing it if it has failed."""
        if self._remake and copy in self._broken:
            self.envs[copy] = self._remake(self.envs[copy])
            self._broken.remove(copy)
        return self.envs[copy]


def close_all(envs: Sequence[Any]) -> None:
    for env in envs:
        if hasattr(env, "close"):
            env.close()


Build = Callable[[range], Shard[R]]
"""A function that builds a shard for a range of environment indices."""
