"""The options of evaluation during training."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tenon.errors import TenonError
from tenon.settings.players import RandomPlayer, key_text
from tenon.settings.values import NUMBER, OFF, TEXT, Kind, count

DEFAULT_EPISODES = 10
EPISODES_OF_A_MIXED_STRATEGY = 400
"""A mixed strategy's return in one game is mostly luck, and such games are usually short."""

_HARMLESS = "evaluate_episodes", DEFAULT_EPISODES


def _assignments(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={TEXT.parse(player)}" for key, player in value.items()]
    return list(map(TEXT.parse, value if isinstance(value, list) else [value]))


EVALUATION_OPTIONS = {
    "evaluate_every": OFF | count(),
    "evaluate_episodes": count(),
    "evaluate_env": OFF | TEXT,
    "evaluate_opponents": OFF | Kind("AGENT=PLAYER, or a list or table of them", _assignments),
    "stop_at": OFF | NUMBER,
}


class EvaluationSchedule(NamedTuple):
    evaluate_every: int
    evaluate_episodes: Any = None
    evaluate_env: Any = None
    evaluate_opponents: Any = None
    stop_at: float | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self | None:
        """Returns the schedule that `options` describe, or None if evaluation is off."""
        given = {name: x for name in cls._fields if (x := options.get(name)) is not None}
        for name in given.keys() - {"evaluate_env", "evaluate_opponents"}:
            given[name] = EVALUATION_OPTIONS[name].read(name, given[name])
        if given.get("evaluate_every"):
            return cls(**given)
        for name in (name for name, x in given.items() if (name, x) != _HARMLESS):
            raise TenonError(f"{name} belongs to evaluate_every, which is off. Set that too.")
        return None

    def stops_at(self, value: float, excess: float) -> bool:
        """Returns whether the return `value` reaches `stop_at` without exceeding any limit."""
        return self.stop_at is not None and value >= self.stop_at and not excess

    def config(self) -> dict[str, Any]:
        """Returns the options for a config file.

        An object, such as an environment, is written as a placeholder, which the user must replace.
        """
        config = {name: x for name, x in self._asdict().items() if x is not None}
        if "evaluate_env" in config:
            config["evaluate_env"] = _named(self.evaluate_env)
        if isinstance(opponents := self.evaluate_opponents, Mapping):
            config["evaluate_opponents"] = [
                f"{key_text(k)}={_named(x)}" for k, x in opponents.items()
            ]
        return config


def _named(given: Any) -> str:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    if isinstance(given, RandomPlayer):
        return "random"
    return getattr(given, "written_as", f"<{getattr(given, '__name__', type(given).__name__)}>")
