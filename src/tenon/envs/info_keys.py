"""Lets a key be absent from some steps' `info`, and notices one that never comes."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenon.errors import TenonError, nearest, warn
from tenon.settings.players import Name, listed

_MOST_EPISODES = 20
_MOST_STEPS = 10_000


class Absent(float):
    """The 0 that a key counts as in a step that lacks it. It carries the keys that were there."""

    among: list[str]

    @classmethod
    def of(cls, info: Any) -> "Absent":
        zero = cls()
        zero.among = list(map(str, info or ()))
        return zero


class InfoWatch:
    """Waits for each key that a learner asks for to come once, from any agent in any copy."""

    def __init__(self, keys: Mapping[Name, Sequence[str]]) -> None:
        self._keys = keys
        self._wanted = {key for own in keys.values() for key in own}
        self.awaited = set(self._wanted)
        self._others: dict[str, None] = {}
        self._steps = self._episodes = 0

    @property
    def seen(self) -> set[str]:
        return self._wanted - self.awaited

    def see(self, steps: Iterable[tuple[Name, Any, Any]]) -> None:
        """Takes each moving agent's name, its extras, and whether its episode has ended."""
        self._steps += 1
        for name, extras, has_ended in steps:
            self._episodes += bool(has_ended)
            for key, value in zip(self._keys.get(name, ()), extras, strict=False):
                if isinstance(value, Absent):
                    self._others |= dict.fromkeys(value.among)
                else:
                    self.awaited.discard(key)
        spare = self._others.keys() - self._wanted
        is_late = self._episodes >= _MOST_EPISODES or self._steps >= _MOST_STEPS
        for key in sorted(self.awaited):
            if is_late or difflib.get_close_matches(key, spare, cutoff=0.75):
                raise TenonError(self._never_came(key))

    def conclude(self) -> None:
        """Ends the wait, since training or checking has ended."""
        for key in sorted(self.awaited) if self._steps else ():
            if self._episodes:
                raise TenonError(self._never_came(key))
            warn(f"No episode has ended yet, and {self._never_came(key)}")

    def _never_came(self, key: str) -> str:
        return (
            f"info has no {key!r} in any step so far, and the algorithm asks for it."
            f"{nearest(key, self._others)} Its keys are: {listed(self._others) or 'none'}. If it "
            "comes only at rare events, return it as 0 in the other steps."
        )
