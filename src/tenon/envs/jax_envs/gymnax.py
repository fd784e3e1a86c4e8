"""Adapts gymnax's environments, without importing gymnax."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief


class Gymnax:
    """An adapter for gymnax. It calls `step_env`, because `step` resets at an episode's end."""

    def __init__(self, given: Any) -> None:
        self._env, self._params = given if type(given) is tuple else (given, given.default_params)
        if hasattr(self._env, "_env"):
            raise TenonError(
                f"{type(self._env).__name__} is a gymnax wrapper, which Tenon would step past. "
                "Pass the environment inside it: Tenon logs, flattens and normalizes for itself."
            )
        self.observation_space = _space(self._env.observation_space(self._params))
        self.action_space = _space(self._env.action_space(self._params))
        limit = getattr(self._params, "max_steps_in_episode", None)
        self.max_episode_steps = None if limit is None else int(limit)

    def reset(self, key: Any) -> tuple[Any, Any]:
        observation, state = self._env.reset_env(key, self._params)
        return state, observation

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        seen, state, reward, ended, info = self._env.step_env(key, state, action, self._params)
        if hasattr(self._env, "is_truncated"):
            return state, seen, reward, ended, self._env.is_truncated(state, self._params), info
        # Before version 1, gymnax has one flag for both termination and truncation.
        is_late = state.time >= (self.max_episode_steps or np.inf)
        return state, seen, reward, ended & ~is_late, ended & is_late, info


def _space(space: Any) -> spaces.Space[Any]:
    match type(space).__name__:
        case "Discrete":
            return spaces.Discrete(int(space.n))
        case "Box":
            shape = tuple(np.ravel(space.shape).astype(int).tolist())
            low, high = (np.broadcast_to(x, shape) for x in (space.low, space.high))
            return spaces.Box(low.astype(space.dtype), high.astype(space.dtype), shape, space.dtype)
        case "Dict":
            return spaces.Dict([(key, _space(each)) for key, each in space.spaces.items()])
        case "Tuple":
            return spaces.Tuple(map(_space, space.spaces))
    raise TenonError(f"{brief(space)} is none of gymnax's Box, Discrete, Dict and Tuple. Use one.")
