"""Adapts Stable-Baselines3's VecEnv to Gymnasium's VectorEnv."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from tenon.envs.adapters.base import Adapter, own_attributes
from tenon.envs.adapters.old_gym import TIME_LIMIT_KEY
from tenon.envs.adapters.spaces import from_gym
from tenon.spaces import tree

_FINAL_KEY = "terminal_observation"
_LIMIT = "_max_episode_steps"


class VecEnv(Adapter, VectorEnv[Any, Any, Any]):
    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, adapted: Any) -> None:
        super().__init__(adapted)
        self.num_envs = adapted.num_envs
        self.single_observation_space = from_gym(adapted.observation_space)
        self.single_action_space = from_gym(adapted.action_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.render_mode = getattr(adapted, "render_mode", None)
        if self._copies_have(_LIMIT):
            limit = adapted.get_attr(_LIMIT)[0]
            self.spec = EnvSpec(type(self.core).__name__, max_episode_steps=limit)

    @staticmethod
    def _inside(layer: Any) -> Any:
        return own_attributes(layer).get("venv")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None and hasattr(self.adapted, "seed"):
            self.adapted.seed(seed)
        if options:
            self.adapted.set_options(options)
        return self.adapted.reset(), _batched(self._reset_infos())

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if tree.children(self.single_action_space) is not None:
            actions = list(iterate(self.action_space, actions))
        observations, rewards, dones, infos = self.adapted.step(actions)
        ended = np.array(dones, bool)
        truncated = ended & [bool(info.get(TIME_LIMIT_KEY)) for info in infos]
        # After an episode ends, the observation belongs to the next one, so the info must too.
        rows = list(zip(ended, infos, self._reset_infos(), strict=True))
        batched = _batched([first if has_ended else info for has_ended, info, first in rows])
        if ended.any():
            finals = [{**info} if has_ended else {} for has_ended, info, _ in rows]
            batched |= {
                "final_obs": _objects([final.pop(_FINAL_KEY, None) for final in finals]),
                "_final_obs": ended,
                "final_info": _batched(finals),
                "_final_info": ended,
            }
        return observations, rewards, ended & ~truncated, truncated, batched

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """Returns each environment's method result or attribute value, as Gymnasium does."""
        if name == "has_wrapper_attr":
            return (self._copies_have(*arguments),) * self.num_envs
        # In a subprocess, telling a method from an attribute would pickle the environment.
        if hasattr(self.core, "envs") and not callable(self.adapted.get_attr(name)[0]):
            return tuple(self.adapted.get_attr(name))
        return tuple(self.adapted.env_method(name, *arguments, **keywords))

    def render(self) -> Any:
        return self.adapted.render()

    def close_extras(self, **keywords: Any) -> None:
        self.adapted.close()

    def _reset_infos(self) -> Sequence[Mapping[str, Any]]:
        """Returns the innermost VecEnv's `reset_infos`. A wrapper's own list stays empty."""
        return getattr(self.core, "reset_infos", [{}] * self.num_envs)

    def _copies_have(self, name: str) -> bool:
        if not (hasattr(self.adapted, "has_attr") and self.adapted.has_attr(name)):
            return False
        # A VecEnv that is a single simulator often returns None for any attribute name.
        has_copies = hasattr(self.core, "envs") or hasattr(self.core, "remotes")
        return has_copies or self.adapted.get_attr(name)[0] is not None


def _batched(infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Batches infos as object arrays. Gymnasium would cast all values to the first's type."""
    batched = {}
    for key in {key: None for info in infos for key in info}:
        batched[key] = _objects([info.get(key) for info in infos])
        batched[f"_{key}"] = np.array([key in info for info in infos])
    return batched


def _objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))
