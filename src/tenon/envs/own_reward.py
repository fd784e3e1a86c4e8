"""Keeps wrappers around an environment, and undoes whatever they do to its rewards."""

from functools import partial
from typing import Any, SupportsFloat

import gymnasium

from tenon.envs.layers import wrappers_around
from tenon.envs.wrapping import Wrapper
from tenon.errors import warn


class _Meter(gymnasium.RewardWrapper[Any, Any]):
    """Lies inside the wrappers. It adds up, as one of their steps may take several of its own."""

    total = 0.0

    def reward(self, reward: SupportsFloat) -> SupportsFloat:
        self.total += float(reward)
        return reward


class _Metered(gymnasium.RewardWrapper[Any, Any]):
    def __init__(self, env: Any, meter: _Meter) -> None:
        super().__init__(env)
        self._meter = meter

    def reset(self, **options: Any) -> Any:
        first = super().reset(**options)
        self._meter.total = 0.0
        return first

    def reward(self, reward: SupportsFloat) -> float:
        total, self._meter.total = self._meter.total, 0.0
        return total


def leaving_the_reward(wrappers: list[Wrapper]) -> list[Wrapper]:
    """Returns these wrappers under the same names, but paying the environment's own reward."""
    own = list(wrappers)
    for index, around in ((0, _after_a_meter), (-1, _before_its_reading)) if own else ():
        name, apply, recipe = own[index]
        own[index] = Wrapper(name, partial(around, apply), partial(around, recipe))
    return own


def _after_a_meter(wrapper: Any, env: Any) -> Any:
    return Wrapper.of(wrapper).apply(_Meter(env) if isinstance(env, gymnasium.Env) else env)


def _before_its_reading(wrapper: Any, env: Any) -> Any:
    env = Wrapper.of(wrapper).apply(env)
    for meter in (x for x in wrappers_around(env) if isinstance(x, _Meter)):
        return _Metered(env, meter)
    warn(
        "Tenon can't see the reward beneath this kind of environment's wrappers. If one of them "
        "changes rewards, these scores can't be compared with the others."
    )
    return env
