"""Allows a key to be missing from some steps' `info`, and reports one that never appears."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenon.errors import TenonError, nearest, warn
from tenon.settings.players import Name, listed

_MOST_EPISODES = 20
_MOST_STEPS = 10_000


class Absent(float):
    """A 0 that stands for a key missing from `info`. It records the keys that were present."""

    among: list[str]

    @classmethod
    def of(cls, info: Any) -> "Absent":
        zero = cls()
        zero.among = list(map(str, info or ()))
        return zero


class InfoWatch:
    """Checks that each `info` key that a learner needs appears at least once, for any agent."""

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
        """Records a step, given as `(name, extras, episode_ended)` for each acting agent."""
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
        """Reports keys that never appeared. It is called when training or checking ends."""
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
