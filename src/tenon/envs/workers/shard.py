"""Some of an environment's copies, in whichever process they live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from tenon.envs.faults import blame

R = TypeVar("R")


class CopyError(Exception):
    """A fault of one copy. Its text goes on from a subject, which only the batch can supply."""

    def __init__(self, copy: int, text: str) -> None:
        super().__init__(copy, text)
        self.copy, self.text = copy, text


def fault_of(copy: int, error: Exception) -> CopyError:
    return CopyError(copy, str(blame("", error)))


class Shard(ABC, Generic[R]):
    """Its methods take and name copies by their number in the whole batch, and reply with an R."""

    def __init__(self, envs: Sequence[Any], copies: range) -> None:
        self.envs = dict(zip(copies, envs, strict=True))

    @abstractmethod
    def reset(self, seeds: Mapping[int, int]) -> R: ...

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


def close_all(envs: Sequence[Any]) -> None:
    for env in envs:
        if hasattr(env, "close"):
            env.close()


Build = Callable[[range], Shard[R]]
"""Makes new environments for these copies."""
