"""Adapts dm_env's interface, and TF-Agents' PyEnvironment, which extends it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from tenon.envs.adapters.base import EnvAdapter, own_attributes
from tenon.envs.adapters.spaces import as_specified, from_spec
from tenon.errors import TenonError, brief, warn
from tenon.spaces import tree

_FIRST, _LAST = 0, 2
_WRAPPED = "_env", "_environment"
"""The attributes in which TF-Agents, dm_control and Acme wrappers keep the inner environment."""


def has_specs(env: Any) -> bool:
    """Returns whether `env` has dm_env's spec methods.

    It checks the class, because an adapter to Gym may forward these methods.
    """
    methods = (getattr(type(env), name, None) for name in ("observation_spec", "action_spec"))
    return all(map(callable, methods)) and not isinstance(env, gymnasium.Env)


class TimeStepEnv(EnvAdapter):
    def __init__(self, adapted: Any) -> None:
        super().__init__(adapted)
        self._action_spec = adapted.action_spec()
        self.observation_space = from_spec(adapted.observation_spec(), "observation_spec()")
        self.action_space = from_spec(self._action_spec, "action_spec()")
        self.metadata = {"render_modes": ["rgb_array"] if hasattr(adapted, "render") else []}
        self._is_text = [tree.is_text(x) for _, x in tree.leaves(self.observation_space, "")]
        self._has_warned = False

    @staticmethod
    def _inside(layer: Any) -> Any:
        return next(filter(has_specs, map(own_attributes(layer).get, _WRAPPED)), None)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._seed(seed)
        return self._observation(_time_step(self.adapted.reset(), "reset")), self._info()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        step = _time_step(self.adapted.step(as_specified(self._action_spec, action)), "step")
        if step.step_type == _FIRST:
            raise TenonError(
                "step began a new episode, though the last had not ended. End each episode with "
                "a termination or a truncation."
            )
        is_last, has_no_future = bool(step.step_type == _LAST), bool(np.all(step.discount == 0))
        if has_no_future and not (is_last or self._has_warned):
            self._has_warned = True
            warn(
                "A time step has a discount of 0 in the middle of an episode. Tenon discounts by "
                "gamma there. If nothing later should count, end the episode."
            )
        terminated, truncated = is_last and has_no_future, is_last and not has_no_future
        return self._observation(step), step.reward, terminated, truncated, self._info()

    def render(self) -> Any:
        with suppress(NotImplementedError):
            return self.adapted.render()

    def _seed(self, seed: int) -> None:
        """Seeds through TF-Agents' `seed` or dm_control's generator. dm_env has no seeding."""
        if callable(getattr(self, "seed", None)):
            with suppress(NotImplementedError):
                self.seed(seed)
            return
        task = getattr(self, "task", None)
        for generator in (getattr(task, "random", None), getattr(self, "random_state", None)):
            if isinstance(generator, np.random.RandomState):
                generator.seed(seed)

    def _observation(self, step: Any) -> Any:
        """Returns the observation with strings taken out of their arrays, as in Gymnasium."""
        if step.observation is None or not any(self._is_text):
            return step.observation
        values = tree.split(self.observation_space, step.observation, "observation")
        pairs = zip(values, self._is_text, strict=True)
        bare = (np.asarray(value).item() if is_text else value for value, is_text in pairs)
        return tree.join(self.observation_space, bare)

    def _info(self) -> dict[str, Any]:
        with suppress(NotImplementedError):
            if hasattr(self.adapted, "get_info"):
                info = self.adapted.get_info()
                return dict(info) if isinstance(info, Mapping) else {}
        return {}


def _time_step(result: Any, method: str) -> Any:
    if not hasattr(result, "step_type"):
        raise TenonError(
            f"{method} returned {brief(result)}. An environment with an observation_spec returns "
            "a TimeStep."
        )
    return result
