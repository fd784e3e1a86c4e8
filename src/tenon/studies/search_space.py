"""The settings that `tenon tune` varies, and their ranges."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tenon.errors import TenonError, brief
from tenon.settings import ALGORITHMS
from tenon.settings.schedules import Linear
from tenon.settings.values import NUMBER, count, one_of

_SCALES = one_of("linear", "log", "horizon")
_OF_THE_PACE = {
    "rollout_steps": (0.0, 1.0),
    "tau": (0.75, 0.25),
    "learning_rate": (0.75, 0.5, 0.25),
}
"""The settings that decide how fast a run learns, and places in their ranges, fastest first."""


class Range(NamedTuple):
    low: float
    high: float
    scale: str = "log"
    """One of "linear", "log" and "horizon".

    "horizon" is logarithmic in 1 / (1 - x), so 0.99 lies halfway between 0.9 and 0.999.
    """

    @property
    def distribution(self) -> Any:
        if self.scale == "horizon":
            return FloatDistribution(1 - self.high, 1 - self.low, log=True)
        is_whole = isinstance(self.low, int) and isinstance(self.high, int)
        kind: Any = IntDistribution if is_whole else FloatDistribution
        return kind(self.low, self.high, log=self.scale == "log")

    @property
    def examples(self) -> list[Any]:
        return [self.low, self.high]

    def drawn_at(self, place: float) -> Any:
        """Returns the draw that lies this share of the way through the distribution."""
        own = self.distribution
        if own.log:
            drawn = own.low * (own.high / own.low) ** place
        else:
            drawn = own.low + (own.high - own.low) * place
        drawn = min(max(drawn, own.low), own.high)
        return round(drawn) if isinstance(own, IntDistribution) else drawn

    def value(self, drawn: Any) -> Any:
        """Returns the setting for a draw, rounded to the three digits that a search can resolve."""
        short = drawn if isinstance(drawn, int) else float(f"{drawn:.3g}")
        value = round(1 - short, 12) if self.scale == "horizon" else short
        return min(max(value, self.low), self.high)


class Choices(NamedTuple):
    examples: list[Any]

    @property
    def distribution(self) -> Any:
        return CategoricalDistribution(range(len(self.examples)))

    def drawn_at(self, place: float) -> int:
        return round(place * (len(self.examples) - 1))

    def value(self, drawn: int) -> Any:
        return self.examples[drawn]


Space = dict[str, Range | Choices]


def _usual(steps: int) -> dict[str, Space]:
    """Returns each algorithm's default search space.

    The settings are mostly numbers, since trials that differ only in those share compiled code.
    """
    rate: Space = {"learning_rate": Range(1e-4, 1e-2)}
    rl = rate | {"gamma": Range(0.8, 0.999, "horizon")}
    on_policy = rl | {"gae_lambda": Range(0.7, 0.99, "horizon")}
    long: Space = {"rollout_steps": Choices([32, 128, 256])}
    bonus: Space = {"entropy_bonus": Range(1e-5, 3e-2)}
    replay: Space = rl | {"tau": Range(2e-3, 0.1), "n_step": Choices([1, 3, 6])}
    ends = [str(Linear(1.0, 0.02, max(steps // parts, 1))) for parts in (16, 6, 2)]
    return {
        "ppo": on_policy | long | bonus | {"clip": Range(0.1, 0.4), "epochs": Choices([4, 10, 20])},
        "trpo": on_policy | long | {"max_kl": Range(3e-3, 0.1)},
        "a2c": on_policy | bonus | {"rollout_steps": Choices([4, 16, 32])},
        "apg": on_policy | {"rollout_steps": Choices([16, 32, 64, 128])},
        "sac": replay | {"temperature": Range(2e-3, 0.3)},
        "td3": replay,
        "dqn": replay | {"epsilon": Choices(ends), "updates_per_step": Choices([0.25, 0.5, 1.0])},
        "iql": rl
        | {"expectile": Range(0.6, 0.95, "horizon"), "inverse_temperature": Range(0.3, 10.0)},
        "bc": rate | {"batch_size": Choices([32, 64, 256])},
        "gail": {"discriminator_learning_rate": Range(1e-4, 3e-3)},
    }


def space_for(algorithms: Collection[str], steps: int, fixed: Collection[str], asked: Any) -> Space:
    """Returns the default search space, without `fixed` and with a config's `[search]` applied."""
    if not isinstance(asked, Mapping):
        raise TenonError("search takes a table, with lines such as gamma = [0.9, 0.99].")
    usual = _usual(steps)
    space = {x: each for name in algorithms for x, each in usual[name].items() if x not in fixed}
    for key, given in asked.items():
        if (name := key.replace("-", "_")) in fixed:
            raise TenonError(f"{name} is in the search, and is also set. Leave one of them out.")
        space.pop(name, None)
        if given is not False and str(given).lower() != "none":
            space[name] = _dimension(name, given)
    if not space:
        raise TenonError("Nothing is left to search. Set fewer settings, or add some to [search].")
    return space


def _dimension(name: str, given: Any) -> Range | Choices:
    if isinstance(given, list) and given:
        return Choices(given)
    if not (isinstance(given, Mapping) and {"low", "high"} <= given.keys() <= {*Range._fields}):
        raise TenonError(
            f"search.{name} is {brief(given)}. Write a list of values, a range such as "
            '{low = 1e-4, high = 1e-2, scale = "log"}, or false to leave it at its default.'
        )
    declared = (x for kind in ALGORITHMS.values() for x in fields(kind) if x.name == name)
    ends = count(0) if any("whole" in x.metadata["kind"].expected for x in declared) else NUMBER
    low, high = (ends.read(f"search.{name}.{x}", given[x]) for x in ("low", "high"))
    scale = _SCALES.read(f"search.{name}.scale", given.get("scale", "linear"))
    if low >= high or (scale == "log" and low <= 0) or (scale == "horizon" and high >= 1):
        raise TenonError(
            f"search.{name} can't go from {low} to {high} on a {scale} scale. Put low below high, "
            "above 0 for log, and below 1 for horizon."
        )
    return Range(low, high, scale)


def paces(space: Space) -> list[dict[str, Any]]:
    """Returns a coarse grid of draws that vary only how fast a run learns.

    That matters most, and a random draw of every setting seldom gets it right without spoiling
    something else.
    """
    draws = {
        name: dict.fromkeys(map(space[name].drawn_at, places))
        for name, places in _OF_THE_PACE.items()
        if name in space
    }
    return [dict(zip(draws, x, strict=True)) for x in itertools.product(*draws.values()) if x]


def settings_at(
    space: Space, drawn: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the settings for a draw. A value from a range rescales a default linear schedule."""
    settings = {name: space[name].value(x) for name, x in drawn.items()}
    for name, x in settings.items():
        if isinstance(usual := defaults.get(name), Linear) and isinstance(space[name], Range):
            settings[name] = str(
                Linear(x, float(f"{x * usual.end / usual.start:.3g}"), usual.steps)
            )
    return settings
