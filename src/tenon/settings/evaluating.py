"""The options of evaluation during training."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tenon.errors import TenonError
from tenon.settings.values import NUMBER, OFF, TEXT, count

DEFAULT_EPISODES = 10

EVALUATION_OPTIONS = {
    "evaluate_every": OFF | count(),
    "evaluate_episodes": count(),
    "evaluate_env": OFF | TEXT,
    "stop_at": OFF | NUMBER,
}


class EvaluationSchedule(NamedTuple):
    evaluate_every: int
    evaluate_episodes: int = DEFAULT_EPISODES
    evaluate_env: Any = None
    stop_at: float | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self | None:
        """Returns the schedule that `options` describe, or None if evaluation is off."""
        given = {name: x for name in cls._fields if (x := options.get(name)) is not None}
        for name in given.keys() - {"evaluate_env"}:
            given[name] = EVALUATION_OPTIONS[name].read(name, given[name])
        if given.get("evaluate_every"):
            return cls(**given)
        for name in (name for name, x in given.items() if x != cls._field_defaults.get(name)):
            raise TenonError(f"{name} belongs to evaluate_every, which is off. Set that too.")
        return None

    def stops_at(self, value: float, excess: float) -> bool:
        """Returns whether the return `value` reaches `stop_at` without exceeding any limit."""
        return self.stop_at is not None and value >= self.stop_at and not excess

    def config(self) -> dict[str, Any]:
        """Returns the options for a config file.

        An environment object is written as a placeholder, which the user must replace.
        """
        config = {name: x for name, x in self._asdict().items() if x is not None}
        if not isinstance(env := config.get("evaluate_env", ""), str):
            config["evaluate_env"] = f"<{getattr(env, '__name__', type(env).__name__)}>"
        return config
