"""Records `call_env` calls, so that a new environment can be made to match the others."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from copy import copy
from typing import Any, NamedTuple, Self

from tenon.envs.calls import Call, Outcome
from tenon.envs.state import digest
from tenon.errors import TenonError
from tenon.storage.packing import can_be_packed
from tenon.storage.withholding import checksum, shareable, withheld_from

# Shortening the log needs a spare environment, so it waits for this many calls.
_CALLS_BETWEEN_TRIALS = 32


class _Entry(NamedTuple):
    call: Call
    is_a_query: bool
    """True if the call returned a value and changed no attribute. It may have remote effects."""
    has_a_secret: bool = False

    def again_on(self, env: Any) -> None:
        # A query may fail because it asks about an episode that a new environment hasn't run.
        with suppress(*[TenonError] * self.is_a_query):
            self.call.again_on(env)


class CallLog:
    """A log of the method calls to replay on each new environment.

    It omits calls that only read, and drops calls that later ones overwrite.
    """

    def __init__(self) -> None:
        self._settled: list[_Entry] = []
        """The calls that a trial showed to be needed, such as calls that add to a value."""
        self._recent: list[_Entry] = []
        self._next_trial = _CALLS_BETWEEN_TRIALS
        self._visible: set[str] = set()
        """The methods that have been seen to change an attribute."""
        self.terms: dict[str, Any] = {}
        """A hash of the latest call on each `Call.subject`, used to tell tasks apart."""

    def __bool__(self) -> bool:
        return bool(self._settled or self._recent)

    def copy(self) -> Self:
        other = copy(self)
        vars(other).update({name: copy(each) for name, each in vars(self).items()})
        return other

    @property
    def names(self) -> list[str]:
        """The names of the called methods that may have changed the task."""
        return list(dict.fromkeys(x.call.name for x in self._entries if not x.is_a_query))

    def add(self, call: Call, outcome: Outcome) -> bool:
        """Logs the call if it may be needed later, and returns whether it was logged."""
        is_a_query = not outcome.has_changed and any(x is not None for x in outcome.results)
        if is_a_query and not (call.arguments or call.keywords):
            return False
        self._keep(_Entry(call, is_a_query, outcome.has_a_secret), outcome.has_changed)
        return True

    def replay(self, env: Any) -> None:
        for entry in self._entries:
            entry.again_on(env)

    def shorten(self, spare: Callable[[], AbstractContextManager[Any]]) -> None:
        """Keeps only the latest recent call on each subject, if the result is the same.

        Only a trial shows whether a method sets a value or adds to it. The trial runs in a spare
        environment.
        """
        if len(recent := self._recent) < self._next_trial:
            return
        latest = {entry.call.subject: entry for entry in recent}
        shorter = [
            x for x in recent if latest[x.call.subject] is x or x.call.name not in self._visible
        ]
        if len(shorter) < len(recent) and not self._are_alike(shorter, recent, spare):
            self._settled, shorter = self._settled + recent, []
        self._recent = shorter
        # The trials get rarer as the log gets longer, so that their total cost stays linear.
        self._next_trial = 2 * len(shorter) + len(self._settled) + _CALLS_BETWEEN_TRIALS

    def snapshot(self, policy_only: bool) -> tuple[list[Any], list[str]]:
        """Returns the calls as plain data, or only method names if a call can't be saved."""

        def can_be_saved(entry: _Entry) -> bool:
            values = {"": _values(entry.call)}
            if entry.has_a_secret or entry.call.name.startswith("_") or not can_be_packed(values):
                return False
            return not (policy_only and withheld_from(shareable(values)))

        entries = [x for x in self._entries if not x.is_a_query or can_be_saved(x)]
        # Save all or none: replaying only some calls would give a task that never existed.
        if not all(map(can_be_saved, entries)):
            return [], self.names
        return [
            [x.call.name, *_values(x.call), x.is_a_query, x.call.name in self._visible]
            for x in entries
        ], []

    @classmethod
    def restore(cls, saved: list[Any]) -> Self:
        log = cls()
        for name, arguments, keywords, is_a_query, is_visible in saved:
            if name.startswith("_"):
                raise ValueError("it names a private method")
            log._keep(_Entry(Call(name, tuple(arguments), dict(keywords)), is_a_query), is_visible)
        return log

    @property
    def _entries(self) -> list[_Entry]:
        return self._settled + self._recent

    def _keep(self, entry: _Entry, is_visible: bool) -> None:
        subject, values = entry.call.subject, _values(entry.call)
        if entry.is_a_query:
            self._recent = [
                x for x in self._recent if not (x.is_a_query and x.call.subject == subject)
            ]
        else:
            own = checksum(values) if can_be_packed(values) else digest(values)
            self.terms = self.terms | {subject: own}
        self._recent.append(entry)
        self._visible |= {entry.call.name} if is_visible else set()

    def _are_alike(
        self,
        shorter: list[_Entry],
        recent: list[_Entry],
        spare: Callable[[], AbstractContextManager[Any]],
    ) -> bool:
        """Returns whether `shorter` and `recent` leave a spare environment in the same state.

        `shorter` is replayed twice. Otherwise 32 toggles of a switch would look the same as one.
        """
        states = set()
        with suppress(TenonError), spare() as env:
            for entries in (self._settled + shorter, shorter, recent):
                for entry in entries:
                    entry.again_on(env)
                states.add(digest(env))
            return len(states) == 1
        return False


def _values(call: Call) -> list[Any]:
    return [list(call.arguments), dict(call.keywords)]
