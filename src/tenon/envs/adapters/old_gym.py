"""Adapts the interface of any Gym release from 0.21 to 0.26.

Those releases changed `seed`, `reset`, `step` and `render` one at a time, and an environment may
have adopted any of the changes. So the form of each method is detected separately.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from tenon.envs.adapters.base import EnvAdapter, own_attributes
from tenon.envs.adapters.spaces import from_gym
from tenon.errors import TenonError
from tenon.spaces.tree import Space

TIME_LIMIT_KEY = "TimeLimit.truncated"


def modernized(env: Any) -> gymnasium.Env[Any, Any]:
    """Returns the environment if it follows Gymnasium's interface, and otherwise an adapter."""
    if not isinstance(env, gymnasium.Env) or _has_old_reset(env):
        return OldGym(env)
    if _needs_gymnasium_inside(env):
        env.env = modernized(env.env)  # type: ignore[attr-defined]
    declared = env.observation_space, env.action_space
    return env if all(from_gym(space) is space for space in declared) else OldGym(env)


def _has_old_reset(env: Any) -> bool:
    return "return_info" in _parameters(env.reset) or not all(
        _takes(env.reset, keyword) for keyword in ("seed", "options")
    )


def _needs_gymnasium_inside(env: Any) -> bool:
    """Returns whether `env` is one of Gymnasium's wrappers, which need its interface inside.

    A user's wrapper doesn't count, because it may itself be adapting an old environment.
    """
    methods = type(env).reset, type(env).step
    return (
        isinstance(env, gymnasium.Wrapper)
        and all(method.__module__.startswith("gymnasium.") for method in methods)
        and all(hasattr(env.env, space) for space in ("observation_space", "action_space"))
    )


def _parameters(method: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(method).parameters
    except ValueError:
        # A compiled method may have no signature. It then gets no keyword arguments.
        return {}


def _takes(method: Any, keyword: str) -> bool:
    parameters = _parameters(method)
    return keyword in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())


class OldGym(EnvAdapter):
    def __init__(self, adapted: Any) -> None:
        super().__init__(adapted)
        layers = self._layers
        named = _parameters(layers[-1].reset).keys()
        self._keywords = {
            keyword
            for keyword in {"seed", "options"} | ({"return_info"} & named)
            if all(_takes(layer.reset, keyword) for layer in layers)
        }
        """The keywords that every layer's `reset` accepts."""
        self._reset_seeds = "seed" in self._keywords & named
        self._spaces: dict[str, tuple[Any, Space]] = {}
        for layer in layers:
            if type(layer).__name__ == "PassiveEnvChecker":
                # Gym's checker fails on NumPy 2, and Tenon checks every step itself.
                layer.checked_reset = layer.checked_step = layer.checked_render = True
        metadata = getattr(adapted, "metadata", None) or {}
        self.metadata = {
            "render_modes": metadata.get("render.modes", []),
            "render_fps": metadata.get("video.frames_per_second"),
            **{key: value for key, value in metadata.items() if value},
        }

    @staticmethod
    def _inside(layer: Any) -> Any:
        is_wrapper = getattr(layer, "unwrapped", layer) is not layer
        return own_attributes(layer).get("env") if is_wrapper else None

    @property
    def observation_space(self) -> Space:  # type: ignore[override]
        return self._space("observation_space")

    @property
    def action_space(self) -> Space:  # type: ignore[override]
        return self._space("action_space")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        given = {"seed": seed, "options": options, "return_info": True}
        keywords = {key: given[key] for key in self._keywords if given[key] is not None}
        if options and "options" not in keywords:
            raise TenonError("The environment's reset takes no options. Leave them out.")
        if seed is not None and not self._reset_seeds:
            self._seed(seed)
        result = self.adapted.reset(**keywords)
        return result if self._has_info(result) else (result, {})

    def step(self, action: Any) -> Any:
        result = self.adapted.step(action)
        is_old = isinstance(result, tuple | list) and len(result) == 4
        if not is_old or isinstance(result[3], bool | np.bool_):
            # The result has five values, or is malformed, which the caller reports.
            return result
        observation, reward, done, info = result
        info = info if isinstance(info, Mapping) else {}
        truncated = bool(done and info.get(TIME_LIMIT_KEY))
        return observation, reward, bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        if "mode" in _parameters(self.core.render):
            return self.adapted.render(mode=self.render_mode)
        return self.adapted.render()

    def _space(self, name: str) -> Space:
        """Returns the converted space, which is cached until the environment replaces it."""
        declared = getattr(self.adapted, name)
        if name not in self._spaces or self._spaces[name][0] is not declared:
            self._spaces[name] = declared, from_gym(declared)
        return self._spaces[name][1]

    def _seed(self, seed: int) -> None:
        if callable(getattr(self, "seed", None)):
            self.seed(seed)
        elif isinstance(getattr(type(self.core), "np_random", None), property):
            # The generator that Gym 0.26 and Gymnasium give every environment.
            self.core.np_random, _ = seeding.np_random(seed)

    def _has_info(self, result: Any) -> bool:
        """Returns whether `result` is `(observation, info)` and not just a tuple observation."""
        if not (isinstance(result, tuple | list) and len(result) == 2):
            return False
        space, last = self.observation_space, result[1]
        declared = space[-1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
        return isinstance(last, Mapping) and not (
            isinstance(declared, spaces.Dict) and last.keys() == declared.keys()
        )
