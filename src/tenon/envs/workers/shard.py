"""Some of an environment's copies, in whichever process they live."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tenon.envs.failures import Failure, is_failure
from tenon.envs.faults import blame
from tenon.errors import TenonError

R = TypeVar("R")

Remake = Callable[[Any], Any]
"""Closes an environment that has failed, and gives one to take its place."""


class CopyError(Exception):
    """A fault of one copy. Its text goes on from a subject, which only the batch can supply."""

    def __init__(self, copy: int, text: str, is_failure: bool) -> None:
        super().__init__(copy, text, is_failure)
        self.copy, self.text, self.is_failure = copy, text, is_failure


def trace_of(error: BaseException) -> str:
    """To append to a message, where an exception can't travel or isn't raised."""
    origin = error.__cause__ or error
    if isinstance(origin, TenonError):
        return ""
    return "\n" + "".join(traceback.format_exception(origin)).rstrip()


class Answer(NamedTuple, Generic[R]):
    reply: R | None
    """It says nothing true of a copy that has failed. A reset with a failure has none."""
    failures: Sequence[Failure] = ()


class Shard(ABC, Generic[R]):
    """Its methods take and name copies by their number in the whole batch, and reply with an R."""

    call_log: Any = None
    """What it makes a copy again from, unless that is the agent's own, which the agent keeps."""

    def __init__(self, envs: Sequence[Any], copies: range, remake: Remake | None) -> None:
        """Without `remake`, a failure is an error."""
        self.envs = dict(zip(copies, envs, strict=True))
        self._remake = remake
        self._failures: list[Failure] = []
        self._broken: set[int] = set()

    def call(self, method: str, arguments: Mapping[int, Any]) -> Answer[R]:
        self._failures = []
        return Answer(getattr(self, method)(arguments), self._failures)

    def invoke(self, calls: Mapping[int, Any]) -> list[Any]:
        """Makes one `Call` in every copy. One that has failed gets it when it is made again."""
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
        """The reply that one shard would give in the place of several."""

    @staticmethod
    @abstractmethod
    def digest(reply: R) -> object:
        """Something small that is equal for equal replies."""

    def _fail(self, copy: int, error: Exception) -> None:
        """Notes a failure that may be survived, and raises for any other fault."""
        text = str(blame("", error))
        if not (self._remake and is_failure(error)):
            raise CopyError(copy, text, is_failure(error)) from error
        self._broken.add(copy)
        self._failures.append(Failure([copy], text + trace_of(error)))

    def _working(self, copy: int) -> Any:
        """The copy's environment, which is a new one if the last has failed."""
        if self._remake and copy in self._broken:
            self.envs[copy] = self._remake(self.envs[copy])
            self._broken.remove(copy)
        return self.envs[copy]


def close_all(envs: Sequence[Any]) -> None:
    for env in envs:
        if hasattr(env, "close"):
            env.close()


Build = Callable[[range], Shard[R]]
"""Makes new environments for these copies."""
