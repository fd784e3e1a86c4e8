"""Defines the interface of a JAX environment, and recognizes one without importing JAX."""

import inspect
import sys
from typing import Any, Protocol

import gymnasium


class JaxEnvironment(Protocol):
    """A single environment, written as pure functions that JAX can compile and vectorize.

    The state is any tree of arrays, with the same shapes and dtypes from `reset` and `step`. Tenon
    resets an environment whose episode has ended, so `step` must not. Masks may come in
    `observation["action_mask"]`, or from a method `action_masks(state)`. An attribute
    `max_episode_steps` tells Tenon the time limit that `step` applies.
    """

    @property
    def observation_space(self) -> gymnasium.Space[Any]: ...

    @property
    def action_space(self) -> gymnasium.Space[Any]: ...

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Returns `(state, observation)`."""

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """Returns `(state, observation, reward, terminated, truncated)`.

        A mapping `info` may follow as a sixth value.
        """


def is_gymnax(candidate: Any) -> bool:
    """Returns whether this is a gymnax environment, or the `(env, params)` of `gymnax.make`."""
    env = candidate[0] if type(candidate) is tuple and len(candidate) == 2 else candidate
    members = "step_env", "reset_env", "default_params"
    return not isinstance(env, type | gymnasium.Env) and all(hasattr(env, x) for x in members)


def is_brax(candidate: Any) -> bool:
    """Returns whether this is an environment of Brax or MuJoCo Playground.

    It checks the class, because reading `observation_size` runs a reset.
    """
    has_sizes = all(hasattr(type(candidate), x) for x in ("observation_size", "action_size"))
    return has_sizes and _arguments_of_step(candidate) == 2


def is_a_model(candidate: Any) -> bool:
    """Returns whether this is a `DynamicsModel`, which can't exist before its module is loaded."""
    module = sys.modules.get("tenon.dynamics.model")
    return module is not None and isinstance(candidate, module.DynamicsModel)


def is_pure(candidate: Any) -> bool:
    """Returns whether this is a JAX environment, whose `step` takes more than an action."""
    is_known = is_a_model(candidate) or is_gymnax(candidate) or is_brax(candidate)
    return is_known or _arguments_of_step(candidate) == 3


def _arguments_of_step(candidate: Any) -> int:
    if isinstance(candidate, type | gymnasium.Env):
        return 0
    try:
        parameters = inspect.signature(candidate.step).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return 0
    return sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters)
