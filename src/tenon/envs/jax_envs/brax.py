"""Adapts the environments of Brax and MuJoCo Playground, which share an interface."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError

_USUAL_LENGTH = 1000
# These wrappers are removed, because Tenon resets, truncates and batches environments itself.
_FOR_TRAINING = ("AutoResetWrapper", "BraxAutoResetWrapper", "EpisodeWrapper", "VmapWrapper")


def from_brax(name: str, **kwargs: Any) -> Any:
    return import_module("brax.envs").create(name, auto_reset=False, **kwargs)


def from_playground(name: str, **overrides: Any) -> Any:
    registry = import_module("mujoco_playground").registry
    return registry.load(name, config_overrides={"impl": "jax", **overrides})


class Brax:
    def __init__(self, env: Any) -> None:
        # Playground's `_config` is a ConfigDict. Other environments may use the name differently.
        config = env._config if hasattr(getattr(env, "_config", None), "get") else {}
        if config.get("impl") == "warp":
            raise TenonError(
                "Warp shares one state among environments, and Tenon resets them one by one. Load "
                "the environment with config_overrides={'impl': 'jax'}."
            )
        length, repeat = config.get("episode_length", _USUAL_LENGTH), config.get("action_repeat", 1)
        while (name := type(env).__name__) in _FOR_TRAINING:
            if name == "EpisodeWrapper":
                length, repeat = env.episode_length, env.action_repeat
            env = env.env
        _require_one_copy(env)
        self._env, self._repeat = env, int(repeat)
        self.max_episode_steps = -(-int(length) // self._repeat)
        self.action_space = spaces.Box(-1, 1, (env.action_size,), np.float32)
        _, observation = jax.eval_shape(lambda: self.reset(jax.random.key(0)))
        self.observation_space = _space(observation)

    def reset(self, key: Any) -> tuple[Any, Any]:
        state = self._env.reset(jax.random.key_data(key))
        return (state, jnp.int32(0)), state.obs

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        def once(before: Any, _: None) -> tuple[Any, Any]:
            after = self._env.step(before, action)
            return after, (after.reward, after.done)

        inner, time = state
        inner, (rewards, ends) = jax.lax.scan(once, inner, length=self._repeat)
        is_late = time + 1 >= self.max_episode_steps
        return (inner, time + 1), inner.obs, rewards.sum(), ends.any(), is_late, inner.metrics


def _require_one_copy(env: Any) -> None:
    while env is not None:
        if (name := type(env).__name__).endswith(_FOR_TRAINING):
            raise TenonError(
                f"{name} resets, times or copies the environment, which Tenon does for itself. "
                "Leave it out, and put your own wrappers around the environment inside it."
            )
        env = getattr(env, "env", None)


def _space(observation: Any) -> spaces.Space[Any]:
    if isinstance(observation, Mapping):
        return spaces.Dict({key: _space(each) for key, each in observation.items()})
    return spaces.Box(-np.inf, np.inf, observation.shape, np.float32)
