"""What a JAX environment is, and telling one without importing JAX."""

import inspect
from typing import Any, Protocol

import gymnasium


class JaxEnvironment(Protocol):
    """One copy of an environment, as pure functions that JAX can compile and map.

    The state is any tree of arrays, with the same shapes and dtypes from `reset` and `step`. Tenon
    resets a copy whose episode has ended, so `step` must not. Masks may come in
    `observation["action_mask"]`, or from a method `action_masks(state)`. An attribute
    `max_episode_steps` tells Tenon of the time limit that `step` applies.
    """

    @property
    def observation_space(self) -> gymnasium.Space[Any]: ...

    @property
    def action_space(self) -> gymnasium.Space[Any]: ...

    def reset(self, key: Any) -> tuple[Any, Any]:
        """`(state, observation)`"""

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """`(state, observation, reward, terminated, truncated)`, and perhaps `info`, a mapping."""


def is_gymnax(candidate: Any) -> bool:
    """Also true of the pair `(env, params)` that `gymnax.make` returns."""
    env = candidate[0] if type(candidate) is tuple and len(candidate) == 2 else candidate
    members = "step_env", "reset_env", "default_params"
    return not isinstance(env, type | gymnasium.Env) and all(hasattr(env, x) for x in members)


def is_pure(candidate: Any) -> bool:
    """Whether it has a JAX environment's `step`, where Python's take an action alone."""
    if is_gymnax(candidate):
        return True
    if isinstance(candidate, type | gymnasium.Env):
        return False
    try:
        parameters = inspect.signature(candidate.step).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return False
    return sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters) == 3
