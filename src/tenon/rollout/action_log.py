"""Restores environments to their state at a checkpoint, by replaying logged actions.

A simulator can't be saved: copying a MuJoCo environment silently loses its state. A deterministic
one reaches that state again from the same seed and actions. The log keeps the actions and a
fingerprint of each observation, so a replay detects the first step that differs.
"""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from tenon.errors import TenonError

MAX_STEPS = 20_000
"""The most steps logged since a seeded reset. It bounds memory use and the time to resume."""

Repeat = Callable[[Mapping[int, np.ndarray]], Mapping[int, int]]
"""A function that replays one step in each given environment.

It reads from the start of each environment's logged numbers, and returns how many it used.
"""


class ActionLog:
    """A log per environment. Each step is a fingerprint, then the numbers needed to replay it."""

    def __init__(self, copies: int) -> None:
        self._pieces: list[list[Any]] = [[] for _ in range(copies)]
        self._steps = [0] * copies

    def clear(self, copy: int) -> None:
        self._pieces[copy], self._steps[copy] = [], 0

    def add(self, copy: int, numbers: Any, steps: int = 1) -> None:
        self._steps[copy] += steps
        if self._steps[copy] > MAX_STEPS:
            self._pieces[copy] = []
        elif steps:
            self._pieces[copy].append(numbers)

    def snapshot(self, last_fingerprints: Any) -> dict[str, Any]:
        numbers = [np.concatenate([np.zeros(0, "f"), *pieces]) for pieces in self._pieces]
        return {
            "steps": np.array(self._steps),
            "sizes": np.array(list(map(len, numbers))),
            "numbers": np.concatenate(numbers),
            "last": np.array(last_fingerprints),
        }

    @classmethod
    def replay(cls, saved: dict[str, Any], fingerprints: Callable[[], Any], repeat: Repeat) -> Self:
        """Replays a saved log after a reset with the same seeds. Raises a TenonError on failure."""
        if saved["steps"].max() > MAX_STEPS:
            raise TenonError(f"their last seeded reset is more than {MAX_STEPS:,} steps back")
        left = dict(enumerate(np.split(saved["numbers"], np.cumsum(saved["sizes"])[:-1])))
        log = cls(len(left))
        for copy, numbers in left.items():
            log.add(copy, numbers, int(saved["steps"][copy]))
        while left := {copy: numbers for copy, numbers in left.items() if len(numbers)}:
            now = fingerprints()
            require_match([now[copy] == numbers[0] for copy, numbers in left.items()])
            used = repeat({copy: numbers[1:] for copy, numbers in left.items()})
            left = {copy: numbers[1 + used[copy] :] for copy, numbers in left.items()}
        require_match(saved["last"] == fingerprints())
        return log


def require_match(matches: Any) -> None:
    if not np.all(matches):
        raise TenonError("the same seed and actions led somewhere else")
